"""Which features a file's instructions need, and whether it can do without them."""

import re
from bisect import bisect_right
from itertools import accumulate, compress

from emusandbox.cpus import Architecture, Instruction
from emusandbox.inspect.code import Run, runs_of
from emusandbox.inspect.dispatch import variants_of
from emusandbox.inspect.types import Use
from emusandbox.symbols.binary import Binary

__all__ = ["uses_of"]

_FUNCTIONS_KEPT, _WORDS_KEPT, _NEIGHBOURS = 100, 1 << 18, 4
# Runtime libraries test for a feature before they come here.
_GUARDED_FUNCTION = re.compile(
    r"__aarch64_\w+|__gnu_Unwind_(Save|Restore)_\w+|_*(sig)?(set|long)jmp(_chk)?|_dl_runtime_\w+|\w*_elision"
    r"|_*fe(get|set|clear|raise|test|hold|update|enable|disable)\w+|__libc_mtag\w+|\w*cpu_features\w*|__cpu_indicator_init"
)
# These probe for a unit or save its state, which only code that knows of it does.
_GUARDED_MNEMONIC = re.compile(
    r"x(save|rstor|getbv|begin|end|abort|test)\w*|(rd|wr)pkru|\w*ssp\w*|(ld|st)c2?l?|f(ld|st)m\w+"
)
_SAVES_FLOATS = re.compile(r"v(ld|st)mia|vm(rs|sr)")
_TAGS_MEMORY = re.compile(r"ldg|stz?2?g|irg|gmi|dc")

_needs: dict[str, dict[bytes, frozenset[str]]] = {}  # by instruction set: shared by all files


def uses_of(binary: Binary, architecture: Architecture, soft_float: bool) -> list[Use]:
    scan = _Scan(binary, architecture, soft_float)
    for section in binary.file.code:
        for run in runs_of(binary, architecture, section):
            scan.add(run)
    order = list(architecture.features)
    return sorted(scan.uses.values(), key=lambda use: (use.optional, order.index(use.feature)))


class _Scan:
    def __init__(self, binary: Binary, architecture: Architecture, soft_float: bool) -> None:
        self._binary, self._isa = binary, architecture.isa
        is_glibc = binary.lookup("__libc_malloc") is not None
        self._guarded = [_GUARDED_MNEMONIC, *[_SAVES_FLOATS] * soft_float, *[_TAGS_MEMORY] * is_glibc]
        self._variants = variants_of(binary, architecture)
        self._starts = [each.start for each in self._variants]
        self.uses: dict[tuple[str, bool], Use] = {}
        self._settled: set[str] = set()  # features of which enough is known

    def add(self, run: Run) -> None:
        known = _needs.setdefault(run.state, {})
        if len(known) > _WORDS_KEPT:
            known.clear()
        distinct = set(run.instructions)
        known.update({code: self._isa.needs(code, run.state) for code in distinct.difference(known)})
        wanted = {code for code in filter(known.__getitem__, distinct) if not known[code] <= self._settled}
        if not wanted:
            return
        addresses = list(accumulate(map(len, run.instructions), initial=run.address))
        covered: dict[frozenset[str], int] = {}  # how far each set of features has been accounted for
        for index in compress(range(len(addresses)), map(wanted.__contains__, run.instructions)):
            features, address = known[run.instructions[index]], addresses[index]
            if address >= covered.get(features, 0) and not features <= self._settled:
                covered[features] = self._note(run, index, address, features)

    def _note(self, run: Run, index: int, address: int, features: frozenset[str]) -> int:
        """Record one instruction, and return the address up to which others like it would add nothing."""
        before = b"".join(run.instructions[max(0, index - _NEIGHBOURS) : index])
        around = before + b"".join(run.instructions[index : index + _NEIGHBOURS + 1])
        listed = list(self._isa.disassemble(around, address - len(before), run.state))
        found = next((each for each in listed if each.address == address), None)
        if not found or found.mnemonic[0] == "." or not (run.certain or _is_plausible(listed, found)):
            return address
        function = self._binary.function_at(address)
        name = function.name if function else hex(address)
        variant = self._variants[place - 1] if (place := bisect_right(self._starts, address)) else range(0)
        by_mnemonic = any(pattern.fullmatch(found.mnemonic) for pattern in self._guarded)
        by_mnemonic |= bool(re.fullmatch(r"r0, \{d16, .*, d31\}", found.operands))  # libgcc's unwinder
        outlined = any(
            each.mnemonic == "cbz" and each.operands.startswith("w16") for each in listed
        )  # libgcc's atomics
        optional = bool(address in variant or by_mnemonic or outlined or _GUARDED_FUNCTION.fullmatch(name))
        for feature in features:
            example = f"{found.mnemonic} {found.operands}".strip()
            use = self.uses.setdefault(
                (feature, optional), Use(feature=feature, optional=optional, example=example, address=address)
            )
            if name not in use.functions and len(use.functions) < _FUNCTIONS_KEPT:
                use.functions.append(name)
            if not optional and len(use.functions) == _FUNCTIONS_KEPT:
                self._settled.add(feature)
        if address in variant:
            return variant.stop
        return address if by_mnemonic or outlined else function.start + function.size if function else address + 256


def _is_plausible(listed: list[Instruction], found: Instruction) -> bool:
    """Without the assembler's marks, a table in the code shows by what surrounds the instruction."""
    if any(each.mnemonic[0] == "." or _UNLIKELY.fullmatch(each.mnemonic) for each in listed):
        return False
    if found.state == "arm":
        offset_like = found.bytes[3] == 0 or found.bytes == _INTO_ARM
        return not offset_like and 3 * sum(each.bytes[3] >= 0xE0 for each in listed) >= len(listed)
    if found.state != "thumb" or not re.match("v|m(rr?c|cr)|(ld|st)c", found.mnemonic) or "p15" in found.operands:
        return True
    # A pool's offsets have small or negative high halves. Just after blanked data we may also be out of step.
    code, start = b"".join(each.bytes for each in listed), listed[0].address
    high_bytes = code[(3 - start) % 4 :: 4]
    follows_data = code[: found.address - start].endswith(b"\0\0")
    return not follows_data and high_bytes.count(0) + code.count(b"\xff\xff") < 2 and b"\x1e\xff\x2f" not in code


_INTO_ARM = b"\x78\x47\xc0\x46"  # Thumb's bx pc; nop
_UNLIKELY = re.compile(
    r"cdp2?\w*|(mcr|mrc|mcrr|mrrc)2|(in|out)s?[bwd]?|retf\w*|iret\w*|[cs][lt]i|f?wait|sal|xlatb|loopn?e|enter|int1?"
)
