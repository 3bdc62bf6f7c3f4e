"""Numbers in the bit fields of instructions, for assembling and for relocating."""

from emusandbox.cpus.instructions import signed

__all__ = ["OutOfRange", "Scattered", "fitting"]


class OutOfRange(Exception):
    """A value does not fit its field."""


def fitting(value: int, bits: int, multiple: int = 1) -> int:
    """A signed value, once it is known to fit."""
    if signed(value, bits) != value or value % multiple:
        raise OutOfRange
    return value


class Scattered:
    """A number whose bits are spread over a word. Each run is (bit in the number, width, bit in the word)."""

    def __init__(self, *runs: tuple[int, int, int]) -> None:
        self._runs = runs
        self.bits = max(low + width for low, width, _ in runs)
        self.multiple = 1 << min(low for low, _, _ in runs)

    def get(self, word: int) -> int:
        return signed(sum((word >> at & (1 << width) - 1) << low for low, width, at in self._runs), self.bits)

    def put(self, word: int, value: int) -> int:
        """The word with the value's low bits in it."""
        for low, width, at in self._runs:
            mask = (1 << width) - 1
            word = word & ~(mask << at) | (value >> low & mask) << at
        return word

    def put_exactly(self, word: int, value: int) -> int:
        return self.put(word, fitting(value, self.bits, self.multiple))
