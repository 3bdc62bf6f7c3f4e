"""What an instruction does, as far as a stack frame goes. Each architecture translates its own into these terms."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

__all__ = ["ALWAYS", "SCRATCH", "UNTRACKED", "Effect", "Flow", "Operand", "Step", "forget", "move"]

# A condition is a small number whose opposite differs in the lowest bit.
ALWAYS = -1
UNTRACKED = -2  # may go either way, whatever other instructions did

SCRATCH = "scratch"  # a register that no architecture has

Operand = str | int | None  # a register, a constant, or something unknown
Flow = Literal["next", "jump", "call", "stop"]  # the steps of a jump write the pc


class Step(NamedTuple):
    """`register = left OPERATION right`. A load or a store moves the register to or from `left + right`."""

    operation: Literal["add", "subtract", "shift", "set-top-half", "load", "store"]
    register: str | None  # None stores something unknown
    left: Operand
    right: Operand


class Effect(NamedTuple):
    steps: Sequence[Step] = ()
    flow: Flow = "next"
    condition: int = ALWAYS
    sets_flags: bool = False
    guards: tuple[int, ...] = ()  # conditions that it puts on the instructions after it


def move(register: str, source: Operand) -> Step:
    return Step("add", register, source, 0)


def forget(register: str) -> Step:
    return move(register, None)
