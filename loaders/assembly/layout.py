"""Labels, data and literal pools: laying statements out until their sizes settle."""

import codecs
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from emusandbox.cpus import Core
from emusandbox.errors import InputError
from emusandbox.loaders.assembly.encoder import Place, encoder_for
from emusandbox.loaders.assembly.expressions import Refused, evaluate
from emusandbox.loaders.assembly.statements import Statement, refusal, split_operands, statements_of

__all__ = ["Assembled", "assemble"]

_LARGEST = 16 << 20
_MOST_PASSES = 20
_SIZES = {".byte": 1, ".short": 2, ".hword": 2, ".2byte": 2, ".value": 2, ".long": 4, ".int": 4, ".4byte": 4}
_SIZES |= {".quad": 8, ".xword": 8, ".dword": 8, ".8byte": 8}
_FLOATS = {".float": "<f", ".single": "<f", ".double": "<d"}
_SECTIONS = (".text", ".data", ".bss", ".rodata", ".section")
_IGNORED = re.compile(
    r"\.(globa?l|local|weak|hidden|protected|extern|type|size|file|loc|ident|arch\w*|cpu|fpu|eabi_attribute|cfi_\w+"
    r"|fnstart|fnend|cantunwind|save|vsave|pad|setfp|personality|func|endfunc|addrsig\w*|end|code64)"
)


class Assembled(NamedTuple):
    code: bytes  # with its pool and data
    entry: int  # a code pointer
    ends: list[int]  # the first is where `terminator` stands; another is where trailing data starts
    symbols: dict[str, int]
    functions: list[str]  # the labels that are called, or marked as functions


def assemble(
    source: str,
    core: Core,
    address: int,
    state: str,
    name: str,
    external: Callable[[str], int | None] = lambda _: None,
    terminator: Callable[[str], bytes] = lambda _: b"",
) -> Assembled:
    """`external` gives the symbols that the source lacks. `terminator` gives what follows the last instruction."""
    text, data = _by_section(statements_of(source, encoder_for(core, state).comment, name))
    known: dict[str, int] = {}
    sizes: dict[int, int] = {}
    for _ in range(_MOST_PASSES):
        attempt = _Pass(core, address, state, name, known, sizes, external, final=False)
        attempt.run(text, data, terminator)
        if attempt.symbols == known:
            return _Pass(core, address, state, name, known, sizes, external, final=True).run(text, data, terminator)
        known = attempt.symbols
    raise InputError(f"{name}: its labels depend on each other and never settle; simplify its expressions")


def _by_section(statements: list[Statement]) -> tuple[list[Statement], list[Statement]]:
    text: list[Statement] = []
    data: list[Statement] = []
    current = text
    for statement in statements:
        if statement.name in _SECTIONS:
            section = statement.operands if statement.name == ".section" else statement.name
            current = text if section.lstrip('"').startswith(".text") else data
        else:
            current.append(statement)
    return text, data


class _Pass:
    def __init__(
        self,
        core: Core,
        start: int,
        state: str,
        name: str,
        known: dict[str, int],
        sizes: dict[int, int],
        external: Callable[[str], int | None],
        final: bool,
    ) -> None:
        self._start, self._name, self._known, self._sizes, self._external = start, name, known, sizes, external
        self._final, self._join, self._encoder = final, core.architecture.join, encoder_for(core, state)
        self.symbols: dict[str, int] = {}
        self._code = bytearray()
        self._entry: int | None = None
        self._local_counts: dict[str, int] = {}
        self._pool: dict[tuple[str, int], tuple[str, int]] = {}  # by expression and size: its symbol and value
        self._literals = self._count = 0
        self._fresh: list[str] = []  # the labels at this address
        self._functions: list[str] = []
        self._called: set[str] = set()
        self._marks_function = False
        self._data_start: int | None = None  # of the labelled data since the last instruction

    @property
    def _here(self) -> int:
        return self._start + len(self._code)

    def run(self, text: list[Statement], data: list[Statement], terminator: Callable[[str], bytes]) -> Assembled:
        self._lay_out(text)
        ends = [self._here] if self._data_start is None else [self._here, self._data_start]
        self._code += terminator(self._encoder.state)
        self._place_pool()
        self._pad(16 if data else 1)
        self._lay_out(data)
        entry = self._join(self._start, self._encoder.state) if self._entry is None else self._entry
        symbols = {name: value for name, value in self.symbols.items() if " " not in name}
        symbols |= {name.removesuffix(" code"): value for name, value in self.symbols.items() if name.endswith(" code")}
        first = [name for name, value in symbols.items() if value == entry and name[:1] != "."][:1]
        functions = [name for name in symbols if name in (*first, *self._functions) or name in self._called]
        return Assembled(bytes(self._code), entry, ends, symbols, [name for name in functions if " " not in name])

    def _lay_out(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._count += 1
            try:
                if statement.name == ":":
                    self._define(statement.operands)
                elif statement.name.startswith(".") and not statement.name.startswith(".inst"):
                    self._directive(statement.name, statement.operands)
                else:
                    self._instruction(statement.name, statement.operands)
            except Refused as reason:
                if self._final:
                    raise refusal(self._name, statement, reason) from None
                self._code += bytes(self._sizes.get(self._count, 0))

    def _define(self, label: str) -> None:
        if label.isdigit():
            self._local_counts[label] = self._local_counts.get(label, 0) + 1
            label = f"{label} {self._local_counts[label]}"
        elif label in self.symbols:
            raise Refused("the label is defined twice")
        self.symbols[label] = self._here
        self._fresh.append(label)
        if self._marks_function:
            self._functions.append(label)
            self._marks_function = False

    def _resolve(self, symbol: str) -> int:
        name = symbol
        if symbol[0].isdigit() and " " not in symbol:
            name = f"{symbol[:-1]} {self._local_counts.get(symbol[:-1], 0) + (symbol[-1] == 'f')}"
        if name.endswith(" code"):  # asks for a label's instruction set too, which only a label of code has
            return self._known.get(name) or self._resolve(name.removesuffix(" code"))
        found = self._here if name == "." else self.symbols.get(name, self._known.get(name))
        found = self._external(name) if found is None else found
        if found is None and self._final:
            raise Refused(f"nothing defines {symbol!r}")
        return self._here if found is None else found

    def _value(self, expression: str) -> int:
        return evaluate(expression, self._resolve)

    def _instruction(self, mnemonic: str, operands: str) -> None:
        encoder = self._encoder
        if self._here % encoder.code_alignment():
            raise Refused("it is not aligned; put .align before it")
        if self._entry is None:
            self._entry = self._join(self._here, encoder.state)
        for label in self._fresh:
            self.symbols[label] = self._join(self._here, encoder.state) if label in self._functions else self._here
            self.symbols[f"{label} code"] = self._join(self._here, encoder.state)
        self._fresh, self._data_start = [], None
        if mnemonic.startswith(".inst"):
            self._code += b"".join(
                encoder.instruction(self._value(each), mnemonic) for each in split_operands(operands)
            )
            return
        if re.fullmatch("blx?|callq?", mnemonic):
            self._called.add(operands)
        place = Place(self._here, self._resolve, self._literal, self._sizes.get(self._count, 0), self._final)
        code = encoder.encode(mnemonic, operands, place)
        self._sizes[self._count] = len(code)
        self._code += code

    def _literal(self, expression: str, size: int) -> int:
        value = self._value(expression)
        if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
            raise Refused(f"its constant does not fit in {8 * size} bits")
        self._literals += 1
        symbol, _ = self._pool.setdefault((hex(value), size), (f"literal {self._literals}", value))
        return self._known.get(symbol, self._here + 8 & -4)

    def _place_pool(self) -> None:
        for (_, size), (symbol, value) in self._pool.items():
            self._code += bytes(-self._here % size)
            self.symbols[symbol] = self._here
            self._code += (value % (1 << 8 * size)).to_bytes(size, "little")
        self._pool = {}

    def _directive(self, name: str, operands: str) -> None:
        arguments, encoder = split_operands(operands), self._encoder
        if name in (".equ", ".set", ".equiv") and len(arguments) == 2:
            self.symbols[arguments[0]] = self._value(arguments[1])
        elif name in (".align", ".p2align", ".balign"):
            value = self._value(arguments[0]) if arguments else 2
            in_bytes = name == ".balign" or (name == ".align" and not encoder.powers_align)
            if not 0 <= value <= (1 << 16 if in_bytes else 16):
                raise Refused("the alignment is out of range")
            self._pad(max(value, 1) if in_bytes else 1 << value)
        elif name in (".ltorg", ".pool"):
            self._data_start = self._data_start or (self._here if self._pool else None)
            self._place_pool()
        elif name == ".thumb_func" or encoder.directive(name, operands):
            self._marks_function |= name == ".thumb_func"
            encoder.directive(name, operands)
            self._code += bytes(-self._here % encoder.code_alignment())
        elif name == ".type" and "function" in operands.lower():
            self._functions.append(arguments[0])
        elif not _IGNORED.fullmatch(name):
            if self._fresh and self._data_start is None and self._entry is not None:
                self._data_start = self._here
            self._fresh = []
            self._code += self._data(name, arguments)
            if len(self._code) > _LARGEST:
                raise InputError(f"{self._name} comes to over {_LARGEST >> 20} MiB; make it a program")

    def _pad(self, alignment: int) -> None:
        self._code += bytes(-self._here % min(alignment, self._encoder.code_alignment()))
        while self._here % alignment:
            self._code += self._encoder.encode("nop", "", Place(self._here, self._resolve, self._literal))

    def _data(self, name: str, arguments: list[str]) -> bytes:
        if size := self._encoder.word_size if name == ".word" else _SIZES.get(name):
            return b"".join(_sized(self._value(each), size) for each in arguments)
        if name in (".space", ".skip", ".zero") and 0 < len(arguments) <= 2:
            if not 0 <= (count := self._value(arguments[0])) <= _LARGEST:
                raise Refused("its size is out of range")
            return _sized(self._value(arguments[1]) if arguments[1:] else 0, 1) * count
        try:
            if name in _FLOATS:
                return b"".join(struct.pack(_FLOATS[name], float(each)) for each in arguments)
            if name in (".ascii", ".asciz", ".string") and all(re.fullmatch('".*"', each) for each in arguments):
                end = b"\0" * (name != ".ascii")
                return b"".join(codecs.escape_decode(each[1:-1].encode())[0] + end for each in arguments)
        except (ValueError, OverflowError):
            raise Refused("its value is malformed") from None
        raise Refused("the directive is not supported; assemble the file with GNU as, and use `call`")


def _sized(value: int, size: int) -> bytes:
    if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
        raise Refused(f"{value:#x} does not fit in {8 * size} bits")
    return (value % (1 << 8 * size)).to_bytes(size, "little")
