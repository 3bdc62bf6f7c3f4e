"""Deep recursion, cut down to what a person can read."""

from collections.abc import Sequence

from emusandbox.unwind.frames import Fold

__all__ = ["fold"]

_LONGEST_CYCLE = 128
_FEWEST_FOLDED = 16  # frames: shallower recursion is shown in full
_FEWEST_REPEATS = 3
_INNERMOST, _OUTERMOST = 512, 256  # the frames kept at each end of a stack that folding leaves too long


def fold(addresses: Sequence[int]) -> tuple[list[int], list[Fold]]:
    """The indexes of the frames to show, and the folds that stand for the others."""
    kept: list[int] = []
    folds = []
    index, cut = 0, False
    while index < len(addresses):
        if len(kept) >= _INNERMOST and not cut:
            cut = True
            if (left_out := len(addresses) - _OUTERMOST - index) > 0:
                folds.append(Fold(len(kept), 0, left_out))
                index += left_out
        length, repeats = _cycle_at(addresses, index)
        if repeats > 1:
            folds.append(Fold(len(kept), length, repeats))
        kept.extend(range(index, index + length))
        index += length * repeats
    return kept, folds


def _cycle_at(addresses: Sequence[int], start: int) -> tuple[int, int]:
    """The length and the count of the shortest cycle worth folding that starts here, or (1, 1)."""
    following = addresses[start + 1 : start + 1 + _LONGEST_CYCLE]
    for length, address in enumerate(following, 1):
        if address == addresses[start]:
            repeats = _repeats(addresses, start, length)
            if repeats >= _FEWEST_REPEATS and repeats * length >= _FEWEST_FOLDED:
                return length, repeats
    return 1, 1


def _repeats(addresses: Sequence[int], start: int, length: int) -> int:
    """How often the cycle occurs in a row. Slices that double in size keep the comparing out of Python's loop."""
    repeats = stride = 1
    while stride:
        here = start + repeats * length
        if addresses[here : here + stride * length] == addresses[start : start + stride * length]:
            repeats += stride
            stride *= 2
        else:
            stride //= 2
    return repeats
