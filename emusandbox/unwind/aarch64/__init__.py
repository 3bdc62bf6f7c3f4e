"""What the walker needs for AArch64."""

import re
from collections.abc import Iterator
from struct import pack

from emusandbox.cpus import ARCHITECTURES
from emusandbox.unwind.aarch64.effects import effect_of
from emusandbox.unwind.rules import Value
from emusandbox.unwind.target import CloneStub, Target, Trampoline, frame_record, saved_context

__all__ = ["TARGET"]

_AARCH64 = ARCHITECTURES["aarch64"]
_REGISTERS_IN_FRAME = 312  # after the siginfo, the head of the ucontext and the fault address
_SAVED = [_AARCH64.register(name) for name in (*(f"x{number}" for number in range(31)), "sp", "pc")]
_SVC = 0xD4000001

# sub sp, sp, #N; and stp or str with [sp, #-N]!
_ALLOCATIONS = ((0xFF8003FF, 0xD10003FF), (0xFFE003E0, 0xA9A003E0), (0xFFE003E0, 0x6DA003E0), (0xFFF00FE0, 0xF8100FE0))


def _prologues(code: bytes, address: int, state: str) -> Iterator[int]:
    words = memoryview(code)[-address % 4 :][: len(code) & -4].cast("I")

    def allocates(index: int) -> bool:
        return index >= 0 and any(words[index] & mask == value for mask, value in _ALLOCATIONS)

    for index in reversed(range(len(words))):
        if allocates(index) and not allocates(index - 1):
            yield address + -address % 4 + 4 * index


def _load_call_number(number: int) -> bytes:
    return pack("<I", 0xD2800008 | number << 5)  # mov x8, #number


TARGET = Target(
    effect_of=effect_of,
    prologues=_prologues,
    return_address=Value(_AARCH64.link),
    return_slot_depth=1 << 24,  # it may be at the bottom of the frame
    frame_record=frame_record(_AARCH64),
    trampolines=(
        Trampoline(
            _AARCH64.states[0],
            (_load_call_number(139), pack("<I", _SVC)),
            saved_context(_AARCH64, _REGISTERS_IN_FRAME, _SAVED),
        ),
    ),
    clone_stubs=(
        CloneStub(_AARCH64.states[0], *(re.escape(_load_call_number(each) + pack("<I", _SVC)) for each in (220, 93))),
    ),
)
