"""The x86-64 instruction set, as `InstructionSet` describes."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from emusandbox.cpus.core import Core
from emusandbox.cpus.disassembly import disassemble_with
from emusandbox.cpus.instructions import Call, Instruction, Verdict, signed
from emusandbox.cpus.x86_64.opcodes import demands, needs_alignment, opcode_of

__all__ = ["call_before", "describe", "disassemble", "length", "needs", "refuses", "verdict"]

_LONGEST = 15
# call rel32, and call through a register or memory in each addressing form
_CALL = re.compile(
    rb"(?s)(?:\xe8(....)|\xff(?:[\xd0-\xd7\x10-\x13\x16\x17]|[\x14\x50-\x53\x55-\x57].|\x54..|[\x15\x90-\x93\x95-\x97]....|[\x14\x94].....))\Z"
)


def length(code: bytes, state: str) -> int:
    return next((len(each.bytes) for each in disassemble(code[:_LONGEST], 0, state)), 1)


def needs(code: bytes, state: str) -> frozenset[str]:
    return demands(opcode_of(code)).features


def refuses(core: Core, code: bytes, state: str) -> bool:
    return demands(opcode_of(code)).refused_by(core.features)


def verdict(core: Core, code: bytes, state: str) -> Verdict:
    def decodes() -> bool:
        first = next(disassemble(code[:_LONGEST], 0, state), None)
        return first is not None and not first.mnemonic.startswith((".byte", "ud"))

    found = demands(opcode_of(code))
    return found.verdict(core.features, lambda: decodes() or bool(found.features & {"avx512f", "amx-tile", "avxvnni"}))


def describe(code: bytes, state: str, feature: str | None = None) -> str | None:
    return "needs its operand aligned to 16 bytes" if not feature and needs_alignment(opcode_of(code)) else None


def disassemble(code: bytes, address: int, state: str) -> Iterator[Instruction]:
    return disassemble_with(_decoders(), code, address, state, lambda rest: (1, ".byte", f"{rest[0]:#04x}"))


def call_before(code: bytes, return_address: int, state: str) -> Call | None:
    """Code cannot be read backwards for certain, so the likeliest length is tried first."""
    for size in (5, 6, 2, 3, 4, 7):
        if len(code) >= size and (found := _CALL.match(code, len(code) - size)):
            offset = None if found[1] is None else signed(int.from_bytes(found[1], "little"), 32)
            prefixed = offset is None and code[-size - 1 : -size] == b"\x41"
            return Call(
                return_address - size - prefixed, None if offset is None else (return_address + offset) % (1 << 64)
            )
    return None


@cache
def _decoders() -> list[Any]:
    import capstone

    return [capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)]
