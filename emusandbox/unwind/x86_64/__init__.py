"""What the walker needs for x86-64."""

import re
from collections.abc import Iterator

from emusandbox.cpus import ARCHITECTURES
from emusandbox.unwind.rules import Value, loaded
from emusandbox.unwind.target import CloneStub, Target, Trampoline, frame_record, saved_context
from emusandbox.unwind.x86_64.effects import effect_of

__all__ = ["TARGET"]

_X86_64 = ARCHITECTURES["x86-64"]
_STATE = _X86_64.states[0]
_REGISTERS_IN_UCONTEXT = 40
_SAVED = (*(f"r{number}" for number in range(8, 16)), "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip")
_SIGNAL_FRAME = saved_context(_X86_64, _REGISTERS_IN_UCONTEXT, _SAVED)
_SYSCALL = b"\x0f\x05"

# After a return, a jump or padding: endbr64, a push of a callee-saved register, or sub rsp.
_PROLOGUE = re.compile(
    rb"(?<=[\xc3\x90\x00\xcc\xff])(?:\xf3\x0f\x1e\xfa|[\x53\x55]|\x41[\x54-\x57]|\x48[\x81\x83]\xec)"
)


def _prologues(code: bytes, address: int, state: str) -> Iterator[int]:
    return reversed([address + match.start() for match in _PROLOGUE.finditer(code)])


TARGET = Target(
    effect_of=effect_of,
    prologues=_prologues,
    return_address=loaded(Value("rsp")),
    call_pushes=8,
    return_slot_depth=8,
    frame_record=frame_record(_X86_64),
    trampolines=[
        Trampoline(_STATE, (load, _SYSCALL), _SIGNAL_FRAME) for load in (b"\x48\xc7\xc0\x0f\0\0\0", b"\xb8\x0f\0\0\0")
    ],
    clone_stubs=(
        CloneStub(_STATE, rb"(?:\xb8\x38\0\0\0|\xb0\x38).{0,32}?\x0f\x05", rb"(?:\xb8\x3c\0\0\0|\xb0\x3c)\x0f\x05"),
    ),
)
