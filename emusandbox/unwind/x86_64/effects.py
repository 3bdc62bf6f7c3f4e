"""x86-64 instructions, in Intel's syntax, as effects."""

import re
from collections.abc import Iterator

from emusandbox.cpus import Instruction
from emusandbox.unwind.analysis.effects import ALWAYS, SCRATCH, UNTRACKED, Effect, Operand, Step, forget, move

__all__ = ["effect_of"]

_LEGACY = ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp")
_REGISTERS = {
    **{part: f"r{name}" for name in _LEGACY for part in (f"r{name}", f"e{name}", name, name.rstrip("x") + "l")},
    **{f"{letter}h": f"r{letter}x" for letter in "abcd"},
    **{f"r{number}{part}": f"r{number}" for number in range(8, 16) for part in ("", "d", "w", "b")},
}
_WHOLE = frozenset(_REGISTERS.values())
_NUMBER = r"0x[0-9a-f]+|\d+"
_ADDRESS = re.compile(rf"(?:qword ptr )?\[(?P<base>\w+)(?: (?P<offset>[+-] (?:{_NUMBER})))?\]")
_POP_PC = (Step("load", "rip", "rsp", 0), Step("add", "rsp", "rsp", 8))


def effect_of(instruction: Instruction) -> Effect:
    name = instruction.mnemonic.split()[-1]  # without prefixes such as `notrack`
    operands = instruction.operands.split(", ")
    following = instruction.address + len(instruction.bytes)
    if name == "ret":
        return Effect(_POP_PC, "jump")
    if name == "call":
        return Effect(flow="call")
    if name.startswith(("j", "loop")):
        return Effect((_fetch("rip", operands[0], following),), "jump", ALWAYS if name == "jmp" else UNTRACKED)
    if name in ("hlt", "ud2", "int3") or name.startswith("."):
        return Effect(flow="stop")
    return Effect(tuple(_steps(name, operands, following)))


def _steps(name: str, operands: list[str], following: int) -> Iterator[Step]:
    first, last = operands[0], operands[-1]
    if name == "leave":
        yield move("rsp", "rbp")
        name, first = "pop", "rbp"
    match name:
        case "push" | "pushfq":
            yield Step("store", first if first in _WHOLE else None, "rsp", -8)
            yield Step("add", "rsp", "rsp", -8)
        case "pop" | "popfq":
            yield Step("add", "rsp", "rsp", 8)
            yield Step("load", _REGISTERS.get(first, SCRATCH), "rsp", -8)
        case "mov" | "movabs" if first in _WHOLE:
            yield _fetch(first, last, following)
        case "mov" if _ADDRESS.fullmatch(first):
            yield Step("store", last if last in _WHOLE else None, *_address(first, following))
        case "lea" if first in _WHOLE:
            yield Step("add", first, *_address(last, following))
        case "add" | "sub" if first in _WHOLE:
            yield Step("add" if name == "add" else "subtract", first, first, _operand(last))
        case "cmp" | "test" | "bt":
            pass
        case _:
            written = operands if name in ("xchg", "xadd") else operands[:1]
            yield from (forget(_REGISTERS[each]) for each in written if each in _REGISTERS)


def _fetch(register: str, source: str, following: int) -> Step:
    return Step("load", register, *_address(source, following)) if "[" in source else move(register, _operand(source))


def _address(text: str, following: int) -> tuple[Operand, int]:
    if not (match := _ADDRESS.fullmatch(text)):
        return None, 0
    base = following if match["base"] == "rip" else _operand(match["base"])
    return base, int((match["offset"] or "0").replace(" ", ""), 0)


def _operand(text: str) -> Operand:
    if re.fullmatch(f"-?(?:{_NUMBER})", text):
        return int(text, 0)
    return text if text in _WHOLE else None
