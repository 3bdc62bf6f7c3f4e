"""Listings from objdump and gdb, as people paste them."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from emusandbox.cpus import Core
from emusandbox.errors import InputError
from emusandbox.loaders.assembly.encoder import Encoder, Place, encoder_for
from emusandbox.loaders.assembly.expressions import Refused, evaluate
from emusandbox.loaders.assembly.statements import Statement, refusal

__all__ = ["Listing", "is_listing", "read_listing"]

_QUOTE = r"^[\s>|]*(?:=>)?\s*"
_LINE = re.compile(_QUOTE + r"(?P<address>0x[\da-f]+|[\da-f]+)\s*(?:<(?P<symbol>.*?)>\s*)?:(?!:)\s*(?P<rest>.*)", re.I)
_HEADER = re.compile(_QUOTE + r"Dump of assembler code for function (.*):")
_DUMP = re.compile(r"(?:0x(?:[\da-f]{2}){1,8}(?:\s+|$))+$", re.I)
_BYTES = r"[\da-f]{2}(?: [\da-f]{2}(?!\S))*"
_ENCODINGS = {
    "arm": re.compile(rf"([\da-f]{{8}}|[\da-f]{{4}}(?: [\da-f]{{4}})?|{_BYTES})(?!\S)", re.I),
    "aarch64": re.compile(r"([\da-f]{8}|[\da-f]{2}(?: [\da-f]{2}){3})(?!\S)", re.I),
    "x86-64": re.compile(rf"({_BYTES})(?!\S)", re.I),
}
_TARGET = re.compile(r"(?<![\w#$])(?:0x)?([\da-f]+) <(.*)>", re.I)
_UNDECODED = re.compile(r"(?i)(?:<UNDEFINED> instruction:|undefined instruction|\.inst(?:\.\w)?|\.word)\s+(0x[\da-f]+)")
_COMMENT = re.compile(r"\s*(?:;|(?<![\w@])@|//|# ).*")  # but not the @ of <puts@plt>
_ONLY_THUMB = re.compile(r"\w+\.[nw]\b|it[te]{0,3}\s|cbn?z")
_CALLS = ("bl", "blx", "b", "b.w", "call", "callq", "jmp", "jmpq")


class Listing(NamedTuple):
    pieces: list[tuple[int, bytes]]  # in address order
    entry: int  # a code pointer
    end: int  # of the last instruction
    last_state: str
    symbols: dict[str, int]  # also of what it only refers to


class _Line(NamedTuple):
    number: int
    address: int
    code: bytes | None
    text: str
    thumb: bool | None = None
    data: bool = False
    relocation: str | None = None  # the symbol that the linker has yet to fill in


def is_listing(text: str, core: Core) -> bool:
    """Assembly has labels that are numbers too, but no encodings or 0x addresses."""
    encoding = _ENCODINGS[core.architecture.name]
    lines = filter(None, map(_LINE.match, text.splitlines()))
    return any(each["address"][:2] == "0x" or each["symbol"] or encoding.match(each["rest"]) for each in lines)


def read_listing(text: str, core: Core, thumb: bool | None, name: str, external: Callable[[str], int]) -> Listing:
    """`external` gives an address for a function that an unlinked listing calls and lacks."""
    symbols: dict[str, int] = {}
    lines = _lines(text, core, symbols, name)
    if not lines:
        raise InputError(f"{name} has no line with an address and an instruction; paste the listing whole")
    can_thumb = "thumb" in core.architecture.states
    if thumb is None:
        steps = (after.address - line.address for line, after in itertools.pairwise(lines) if not line.code)
        thumb = 2 in steps or any(line.thumb or _ONLY_THUMB.match(line.text) for line in lines)
    states = [
        "thumb" if can_thumb and (thumb if line.thumb is None else line.thumb) else core.architecture.states[0]
        for line in lines
    ]
    encoder, pieces = encoder_for(core, states[0]), dict[int, bytes]()
    encoder.strict = False
    for index, line in enumerate(lines):
        encoder.state = states[index]
        step = lines[index + 1].address - line.address if index + 1 < len(lines) else 0
        try:
            code = _code_of(line, encoder, step, lambda symbol: symbols.get(symbol) or external(symbol))
        except Refused as reason:
            raise refusal(name, Statement(line.number, line.text, ""), reason) from None
        if pieces.setdefault(line.address, code) != code and len(pieces[line.address]) == len(code):
            raise InputError(
                f"{name}, line {line.number}: {line.address:#x} is listed twice with different code; keep one"
            )
    last = max((index for index, line in enumerate(lines) if not line.data), key=lambda i: lines[i].address, default=0)
    join, end = core.architecture.join, lines[last].address + len(pieces[lines[last].address])
    state_at = {line.address: state for line, state in zip(lines, states, strict=True)}
    symbols = {symbol: join(address, state_at.get(address, states[0])) for symbol, address in symbols.items()}
    return Listing(sorted(pieces.items()), join(lines[0].address, states[0]), end, states[last], symbols)


def _lines(text: str, core: Core, symbols: dict[str, int], name: str) -> list[_Line]:
    lines: list[_Line] = []
    function = None
    for number, raw in enumerate(text.splitlines(), start=1):
        if header := _HEADER.match(raw):
            function = header[1]
        if not (found := _LINE.match(raw)):
            continue
        address, rest = int(found["address"], 16), found["rest"].strip()
        odd = "thumb" in core.architecture.states and address & 1 and not _DUMP.match(rest)
        symbol, _, offset = (
            (found["symbol"] or "").rpartition("+") if "+" in (found["symbol"] or "") else (found["symbol"], "", "0")
        )
        if found["symbol"] and (symbol or function):
            with suppress(ValueError):
                symbols[symbol or function or ""] = address - int(offset, 0)
        if relocation := re.match(r"R_\w+\s+([^\s+-]+)", rest):
            if lines and lines[-1].text.split()[:1] and lines[-1].text.split()[0] in _CALLS:
                lines[-1] = lines[-1]._replace(relocation=relocation[1])
                continue
            raise InputError(f"{name}, line {number}: the code has yet to be linked; use `call` on the object file")
        if rest and not rest.startswith(("file format", "Cannot access")):
            line = _parsed(number, address - odd, rest, core)
            if line.code or found["address"][:2] == "0x" or symbols:
                lines.append(line._replace(thumb=True) if odd else line)
    for line in lines:
        if (
            (target := _TARGET.search(_COMMENT.sub("", line.text)))
            and "+" not in target[2]
            and not _is_unlinked(line, core)
        ):
            symbols.setdefault(target[2].removesuffix("@plt"), int(target[1], 16))
    return lines


def _parsed(number: int, address: int, rest: str, core: Core) -> _Line:
    if _DUMP.match(rest):
        return _Line(number, address, b"".join(bytes.fromhex(each[2:])[::-1] for each in rest.split()), "")
    if not (encoding := _ENCODINGS[core.architecture.name].match(rest)):
        return _Line(number, address, None, rest, data=rest.startswith((".word", ".short", ".byte")))
    units, text = encoding[1].split(), rest[encoding.end() :].strip()
    code, data = b"".join(bytes.fromhex(unit)[::-1] for unit in units), text.startswith((".word", ".short", ".byte"))
    thumb = None if data or (len(units[0]) == 2 and len(code) != 2) else len(units[0]) != 8
    return _Line(number, address, code, text, thumb, data)


def _is_unlinked(line: _Line, core: Core) -> bool:
    """In an object file, a call's encoding goes to the call itself, and only its text names the callee."""
    if line.relocation or not line.code or line.text.split()[:1] not in (["bl"], ["blx"]):
        return bool(line.relocation)
    state = "thumb" if line.thumb else core.architecture.states[0]
    call = core.architecture.isa.call_before(line.code, line.address + len(line.code), state)
    return call is not None and call.target is not None and call.target & ~1 == line.address


def _code_of(line: _Line, encoder: Encoder, step: int, resolve: Callable[[str], int]) -> bytes:
    def no_literal(expression: str, size: int) -> int:
        raise Refused("a listing has no room for a literal")

    if _is_unlinked(line, encoder.core) and line.code:
        callee = line.relocation or next((target[2] for target in _TARGET.finditer(line.text)), "")
        place = Place(line.address, resolve, no_literal, len(line.code))
        return encoder.encode(line.text.split()[0].replace("blx", "bl"), hex(resolve(callee) & ~1), place)
    if line.code:
        return line.code
    place = Place(line.address, _no_symbol, no_literal, step if step <= 4 or encoder.code_alignment() == 1 else 0)
    if undecoded := _UNDECODED.search(line.text):
        value = evaluate(undecoded[1], _no_symbol)
        return Encoder.instruction(encoder, value, "") if line.data else encoder.instruction(value, ".inst")
    mnemonic, *operands = [*_TARGET.sub(r"0x\1", _COMMENT.sub("", line.text)).split(None, 1), ""]
    try:
        code = encoder.encode(mnemonic.lower(), operands[0] if operands else "", place)
    except Refused:
        if encoder.state != "thumb" or place.size != 4:
            raise
        code = encoder.encode(mnemonic.lower(), operands[0] if operands else "", place._replace(size=0))
    if 0 < step < len(code) or (encoder.code_alignment() == 1 and len(code) < step <= 15):
        raise Refused(f"it takes {len(code)} bytes here and {step} in the listing; list the encodings too, with /r")
    return code


def _no_symbol(symbol: str) -> int:
    raise Refused(f"{symbol!r} is not a register or a number")
