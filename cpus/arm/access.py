"""What a load or store does, for the instructions whose unaligned forms some core does not perform as written."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

__all__ = ["FLOAT", "Transfer", "decode_transfer", "required_alignment"]

FLOAT = 16  # register numbers from here on are the words of the floating-point registers: s0, s1...
_SP, _PC = 13, 15

Kind = Literal["word", "half", "signed-half", "double", "multiple", "swap", "exclusive", "float"]


class Transfer(NamedTuple):
    kind: Kind
    load: bool
    address: int  # the lowest
    registers: Sequence[int]  # in address order; for a swap, the one loaded and the one stored
    base: int
    new_base: int | None = None  # after write-back


def decode_transfer(code: bytes, state: str, registers: Sequence[int], carry: bool) -> Transfer | None:
    """The transfer that an instruction makes. None for NEON, byte accesses, and Thumb-2's single loads and stores.

    `registers[15]` is the instruction's own address.
    """
    values = list(registers)
    first, second = int.from_bytes(code[:2], "little"), int.from_bytes(code[2:4], "little")
    if state == "arm":
        values[_PC] += 8
        transfer = _arm(second << 16 | first, values, carry)
    else:
        values[_PC] = values[_PC] + 4 & ~3
        transfer = _thumb(first, values) if first < 0xE800 else _thumb2(first << 16 | second, values)
    if transfer is None:
        return None
    new_base = None if transfer.new_base is None else transfer.new_base & 0xFFFFFFFF
    return transfer._replace(address=transfer.address & 0xFFFFFFFF, new_base=new_base)


def required_alignment(code: bytes, state: str) -> int | None:
    """The alignment that a NEON load or store asks for, such as 16 for `[r0:128]`. None for other instructions."""
    word = int.from_bytes(code[:4] if state == "arm" else code[2:4] + code[:2], "little")
    if word & 0xFF100000 != (0xF4000000 if state == "arm" else 0xF9000000):
        return None
    if not _bit(word, 23):  # whole registers
        return 4 << (word >> 4 & 3) if word & 0x30 else 1
    structures, size = (word >> 8 & 3) + 1, word >> 10 & 3
    if structures == 3:
        return 1
    if size == 3:  # to all lanes
        size = word >> 6 & 3
        return 1 if not _bit(word, 4) else (4, 8, 8, 16)[size] if structures == 4 else structures << size
    if structures == 4 and size == 2:
        return 4 << (word >> 4 & 3) if word & 0x30 else 1
    return structures << size if _bit(word, 4) else 1


def _bit(word: int, index: int) -> bool:
    return bool(word >> index & 1)


def _listed(mask: int) -> list[int]:
    return [number for number in range(16) if _bit(mask, number)]


def _indexed(kind: Kind, load: bool, word: int, moved: Sequence[int], offset: int, values: list[int]) -> Transfer:
    """An access whose P, U and W bits and base are where ARM's LDR has them."""
    base = word >> 16 & 15
    target = values[base] + (offset if _bit(word, 23) else -offset)
    if _bit(word, 24):
        return Transfer(kind, load, target, moved, base, target if _bit(word, 21) else None)
    return Transfer(kind, load, values[base], moved, base, target)


def _block(kind: Kind, word: int, moved: Sequence[int], size: int, values: list[int]) -> Transfer:
    """An access whose P, U, W and L bits and base are where ARM's LDM has them."""
    base, before, up = word >> 16 & 15, _bit(word, 24), _bit(word, 23)
    end = values[base] + (size if up else -size)
    lowest = min(values[base], end) + (4 if before == up else 0)
    return Transfer(kind, _bit(word, 20), lowest, moved, base, end if _bit(word, 21) else None)


def _shifted(word: int, values: list[int], carry: bool) -> int:
    value, amount = values[word & 15], word >> 7 & 31
    match word >> 5 & 3:
        case 0:
            return value << amount
        case 1:
            return value >> (amount or 32)
        case 2:
            return value - (value >> 31 << 32) >> (amount or 32)
    return (value << 32 | value) >> amount if amount else carry << 31 | value >> 1


def _arm(word: int, values: list[int], carry: bool) -> Transfer | None:
    base, target, load = word >> 16 & 15, word >> 12 & 15, _bit(word, 20)
    if word >> 28 == 15:
        return None
    if word & 0x0C400000 == 0x04000000 and word & 0x02000010 != 0x02000010:
        offset = _shifted(word, values, carry) if _bit(word, 25) else word & 0xFFF
        return _indexed("word", load, word, [target], offset, values)
    if word & 0x0FF00FF0 == 0x01000090:
        return Transfer("swap", True, values[base], [target, word & 15], base)
    if word & 0x0F8000F0 == 0x01800090:
        return Transfer("exclusive", load, values[base], [], base)
    if word & 0x0E000090 == 0x90 and word & 0x60:
        offset = word >> 4 & 0xF0 | word & 15 if _bit(word, 22) else values[word & 15]
        if not _bit(word, 6):
            return _indexed("half", load, word, [target], offset, values)
        if not load:
            return _indexed("double", not _bit(word, 5), word, [target, target + 1 & 15], offset, values)
        return _indexed("signed-half", True, word, [target], offset, values) if _bit(word, 5) else None
    if word & 0x0E000000 == 0x08000000:
        return _block("multiple", word, moved := _listed(word), 4 * len(moved), values)
    return _float(word, values)


def _float(word: int, values: list[int]) -> Transfer | None:
    if word & 0x0E000E00 != 0x0C000A00 or not word & 0x01800000:
        return None
    double, high, low, words = _bit(word, 8), word >> 22 & 1, word >> 12 & 15, word & 0xFF
    first = FLOAT + (2 * (high << 4 | low) if double else low << 1 | high)
    if _bit(word, 24) and not _bit(word, 21):
        return _indexed("float", _bit(word, 20), word, range(first, first + 1 + double), 4 * words, values)
    return _block("float", word, range(first, first + (words & ~1 if double else words)), 4 * words, values)


def _thumb(half: int, values: list[int]) -> Transfer | None:
    load, target, base, high = _bit(half, 11), half & 7, half >> 3 & 7, half >> 8 & 7
    match half >> 12:
        case 0x5:
            kinds: tuple[Kind | None, ...] = ("word", "half", None, None, "word", "half", None, "signed-half")
            kind = kinds[half >> 9 & 7]
            return kind and Transfer(kind, load, values[base] + values[half >> 6 & 7], [target], base)
        case 0x6:
            return Transfer("word", load, values[base] + 4 * (half >> 6 & 31), [target], base)
        case 0x8:
            return Transfer("half", load, values[base] + 2 * (half >> 6 & 31), [target], base)
        case 0x9:
            return Transfer("word", load, values[_SP] + 4 * (half & 0xFF), [high], _SP)
        case 0xB if half & 0x600 == 0x400:
            moved = _listed(half & 0xFF | (half & 0x100) << (7 if load else 6))
            end = values[_SP] + 4 * len(moved) * (1 if load else -1)
            return Transfer("multiple", load, min(values[_SP], end), moved, _SP, end)
        case 0xC:
            moved = _listed(half & 0xFF)
            return Transfer("multiple", load, values[high], moved, high, values[high] + 4 * len(moved))
    return None


def _thumb2(word: int, values: list[int]) -> Transfer | None:
    base, load = word >> 16 & 15, _bit(word, 20)
    if word & 0xFE400000 == 0xE8000000:
        return _block("multiple", word, moved := _listed(word), 4 * len(moved), values)
    if word & 0xFE400000 != 0xE8400000:
        return _float(word, values) if word >> 28 == 0xE else None
    if word & 0x01200000:
        return _indexed("double", load, word, [word >> 12 & 15, word >> 8 & 15], 4 * (word & 0xFF), values)
    if not _bit(word, 23):
        return Transfer("exclusive", load, values[base] + 4 * (word & 0xFF), [], base)
    return Transfer("exclusive", load, values[base], [], base) if word & 0xE0 else None  # else a table branch
