"""What the walker must be told about an architecture, beyond its registers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from emusandbox.cpus import Architecture, Instruction
from emusandbox.state import Module
from emusandbox.symbols import Symbols
from emusandbox.unwind.analysis.effects import Effect
from emusandbox.unwind.rules import Registers, Rule, Value, loaded

__all__ = ["CloneStub", "Entry", "Table", "Target", "Trampoline", "frame_record", "saved_context", "target_of"]


class Entry(NamedTuple):
    """What a table says about an address."""

    rule: Rule
    function_start: int | None  # as linked, if the format tells


class Table(Protocol):
    def entry_at(self, address: int) -> Entry | None:
        """The entry for a linked address, or None if it has no usable one."""


class Trampoline(NamedTuple):
    """The code that a signal handler returns to. It is known by its bytes, as the kernel's own has no tables."""

    state: str
    instructions: Sequence[bytes]
    rule: Rule


class CloneStub(NamedTuple):
    """The code in which a new thread begins: it makes the clone call, calls the thread's function and exits."""

    state: str
    clone: bytes  # regular expressions for the two system calls
    exit: bytes


@dataclass(frozen=True, kw_only=True)
class Target:
    effect_of: Callable[[Instruction], Effect]
    prologues: Callable[[bytes, int, str], Iterator[int]]  # where functions may start in some code, last first
    return_address: Value  # where a call leaves it
    call_pushes: int = 0  # bytes
    return_slot_depth: int  # how far below the caller's stack pointer a function may keep it
    frame_record: Rule | None = None  # where the ABI defines a chain of frame pointers
    trampolines: Sequence[Trampoline]
    clone_stubs: Sequence[CloneStub]
    # The conditions that hold, as a bit set, and those that guard the next instructions.
    conditions: Callable[[Registers], tuple[int, tuple[int, ...]]] = lambda registers: (0, ())
    own_table: Callable[[Module, Symbols], Table | None] = lambda module, symbols: None  # in a format other than CFI


@cache
def target_of(architecture: Architecture) -> Target:
    return cast(Target, import_module(f"emusandbox.unwind.{architecture.name.replace('-', '_')}").TARGET)


def saved_context(architecture: Architecture, offset: int, order: Sequence[str]) -> Rule:
    """The rule of a signal frame that holds these registers from `sp + offset` on."""
    first = Value(architecture.sp, offset)
    slots: Mapping[str, Value] = {
        name: loaded(first.plus(index * architecture.pointer_size)) for index, name in enumerate(order)
    }
    return Rule("signal", slots)


def frame_record(architecture: Architecture) -> Rule:
    """The rule of a frame pointer that points to its caller's, with the return address next to it."""
    (pointer,) = architecture.frame_pointers
    size = architecture.pointer_size
    rule = {pointer: loaded(Value(pointer)), architecture.pc: loaded(Value(pointer, size))}
    lost = dict.fromkeys(architecture.callee_saved)
    return Rule("guess", {**lost, **rule, architecture.sp: Value(pointer, 2 * size)})
