"""The code that is chosen at run time: the functions that an indirect function's resolver can return."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from struct import iter_unpack

from emusandbox.cpus import Architecture
from emusandbox.inspect.tables import described_ranges
from emusandbox.symbols.binary import Binary

__all__ = ["variants_of"]

_IRELATIVE = {40: 160, 183: 1032, 62: 37}  # by machine
_CALLS = ("call", "jmp", "bl", "b")
_LONGEST_RESOLVER = 1024
_LISTS_VARIANTS = "__libc_ifunc_impl_list"  # glibc names even those that no resolver picks


def variants_of(binary: Binary, architecture: Architecture) -> list[range]:
    """In address order, with the helpers that they call."""
    resolvers = {*(start for table in binary.tables for start in table.resolvers()), *_irelative(binary, architecture)}
    if not resolvers:
        return []
    if (lister := binary.lookup(_LISTS_VARIANTS)) is not None:
        resolvers.add(lister)
    ranges = described_ranges(binary, architecture)
    starts, exact = [each.start for each in ranges], len(architecture.states) == 1
    named = sorted(each.start for table in binary.tables for each in table.functions())

    def extent(address: int) -> range:
        """The function that starts here. One entry of ARM's table may cover many, so the next symbol bounds it too."""
        if (function := binary.function_at(address)) and function.sized:
            return range(address, address + function.size * (function.start == address))
        entry = ranges[index - 1] if (index := bisect_right(starts, address)) else range(0)
        if address not in entry or (exact and address != entry.start):
            return range(0)
        return range(address, min([entry.stop, *named[bisect_right(named, address) :][:1]]))

    found = set()
    for pointer in resolvers:
        address, state = architecture.split(pointer)
        if (function := binary.function_at(address)) and function.state:
            state = function.state
        code = binary.file.read(address, (extent(address).stop or address + _LONGEST_RESOLVER) - address)
        for constant in _constants(binary, architecture, code, address, state):
            start = architecture.split(constant % (1 << 8 * architecture.pointer_size))[0]
            if any(section.holds(start) for section in binary.file.code):
                found.add(extent(start))
    pending = list(found) if exact else []
    while pending:
        body = pending.pop()
        code = binary.file.read(body.start, len(body))
        for each in architecture.isa.disassemble(code, body.start, architecture.states[0]):
            target = each.mnemonic in _CALLS and re.fullmatch(r"#?(0x\w+)", each.operands)
            if target and (callee := extent(int(target[1], 0))) not in found:
                found.add(callee)
                pending.append(callee)
    return sorted(filter(None, found), key=lambda each: each.start)


def _irelative(binary: Binary, architecture: Architecture) -> Iterator[int]:
    file, wide = binary.file, architecture.pointer_size == 8
    for header in file.headers:
        if header.type == ("SHT_RELA" if wide else "SHT_REL"):
            data, layout = file.contents(header), "<QQq" if wide else "<II"
            for offset, info, *addend in iter_unpack(layout, data[: len(data) - len(data) % (24 if wide else 8)]):
                if info == _IRELATIVE[architecture.elf_machine]:
                    yield addend[0] if wide else int.from_bytes(file.read(offset, 4), "little")


def _constants(binary: Binary, architecture: Architecture, code: bytes, address: int, state: str) -> Iterator[int]:
    """The addresses that some code may compute. Too many do no harm, as they must also be functions."""
    pages: dict[str, int] = {}
    literals: list[tuple[str, int]] = []
    bases: dict[str, list[int]] = {}
    for each in architecture.isa.disassemble(code, address, state):
        following, operands = each.address + len(each.bytes), each.operands
        pc = each.address + (8 if state == "arm" else 4)
        if found := re.search(r"\[rip ([-+]) (\w+)\]", operands):
            yield following + int(found[1] + found[2], 0)
        elif each.mnemonic.startswith(("mov", "adr")) and (found := re.fullmatch(r"(\w+), #?(0x\w+)", operands)):
            pages[found[1]] = int(found[2], 0)
            yield pages[found[1]]
        elif (found := re.search(r", \[?(x\d+)(?:, #(\w+))?\]?$", operands)) and found[1] in pages:
            target = pages[found[1]] + int(found[2] or "0", 0)
            yield int.from_bytes(binary.file.read(target, 8), "little") if each.mnemonic == "ldr" else target
        elif found := re.search(r"\[pc(?:, #(-?\w+))?\]", operands):
            word = binary.file.read((pc & ~3) + int(found[1] or "0", 0), 4)
            literals.append((operands.partition(",")[0], int.from_bytes(word, "little")))
        elif each.mnemonic.startswith("add") and "pc" in operands:
            bases.setdefault(operands.replace(", pc", "").split(", ")[-1], []).append(pc)
    yield from (literal + base for register, literal in literals for base in bases.get(register, [0]))
