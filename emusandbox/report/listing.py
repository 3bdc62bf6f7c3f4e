"""Disassembly for reports."""

from itertools import islice

from emusandbox import cpus
from emusandbox.diagnose import Scene
from emusandbox.report.types import Instruction
from emusandbox.state import Hang

__all__ = ["code_around_pc", "code_of_loop", "describe"]

_BEFORE, _AFTER = 5, 2
_REACH = 32  # bytes decoded on either side of the pc
_LONGEST_FUNCTION = 4096  # that is worth stepping through from its start
_LOOP_INSTRUCTIONS = 200


def describe(instruction: cpus.Instruction, function: str | None = None) -> Instruction:
    return Instruction(
        address=instruction.address,
        bytes=bytes(instruction.bytes),
        mnemonic=instruction.mnemonic,
        operands=instruction.operands,
        state=instruction.state,
        function=function,
    )


def code_around_pc(scene: Scene) -> list[Instruction]:
    start = _start_before_pc(scene)
    code = scene.code_at(start, scene.pc - start) + scene.code_at(scene.pc, _REACH)
    decoded = list(scene.architecture.isa.disassemble(code, start, scene.state))
    index = next((index for index, each in enumerate(decoded) if each.address == scene.pc), None)
    if index is None:
        return [describe(scene.instruction)] if scene.instruction else []
    return [describe(each) for each in decoded[max(index - _BEFORE, 0) : index + _AFTER + 1]]


def code_of_loop(scene: Scene, hang: Hang) -> list[Instruction]:
    found: dict[int, Instruction] = {}  # blocks overlap where one branches into the middle of another
    for start, size, state in sorted(hang.loop):
        function = scene.symbols.function_at(start)
        for each in scene.architecture.isa.disassemble(scene.code_at(start, size), start, state):
            found.setdefault(each.address, describe(each, function.name if function else None))
        if len(found) >= _LOOP_INSTRUCTIONS:
            break
    return list(islice(found.values(), _LOOP_INSTRUCTIONS))


def _start_before_pc(scene: Scene) -> int:
    """An address a little before the pc, from which instructions of varying length lead exactly to it."""
    mapping = scene.snapshot.mapping_at(scene.pc)
    if not mapping:
        return scene.pc
    function = scene.symbols.function_at(scene.pc)
    floor = max(function.start if function else 0, mapping.start)
    known = [floor] if scene.pc - floor < _LONGEST_FUNCTION else []
    for start in [*known, *range(max(scene.pc - _REACH, floor), scene.pc, 2)]:
        code = scene.code_at(start, scene.pc - start + _REACH)
        offsets = [0]
        while offsets[-1] < min(scene.pc - start, len(code)):
            offsets.append(offsets[-1] + scene.architecture.isa.length(code[offsets[-1] :], scene.state))
        if start + offsets[-1] == scene.pc:
            return start + next(offset for offset in offsets if start + offset >= scene.pc - _REACH)
    return scene.pc
