"""ARM and Thumb instructions as effects. The disassembler's text gives both instruction sets one syntax."""

import re
from collections.abc import Iterator

from emusandbox.cpus import Instruction
from emusandbox.cpus.arm import ARM
from emusandbox.unwind.analysis.effects import ALWAYS, SCRATCH, UNTRACKED, Effect, Flow, Operand, Step, forget, move
from emusandbox.unwind.arm.conditions import CONDITIONS, guards_of

__all__ = ["effect_of"]

_REGISTERS = {name: ARM.register(name) for name in (*ARM.dwarf.values(), *ARM.register_aliases)}
_CONDITION = f"(?P<condition>{'|'.join(CONDITIONS)})?"
# An instruction outside this list is taken to write its first operand and nothing else.
_MNEMONIC = re.compile(
    "(?:(?P<plain>blx|bl|bx|b|cbn?z|tb[bh]|v?push|v?pop|v?(?:ldm|stm)(?:ia|ib|da|db)?|(?:ldr|str)(?:d|s?[bh])?|ldrexd"
    "|movw|movt|addw|subw|adr|cmp|cmn|tst|teq|svc|udf|trap|bkpt|pl[di]w?|mcrr?|mrc|mrrc|vmov|vmrs|msr)"
    f"|(?P<flagged>mov|mvn|add|sub|rsb|adc|sbc|rsc|and|orr|orn|eor|bic|lsl|lsr|asr|ror|rrx|mul|[su]m(?:ull|lal))"
    f"(?P<flags>s)?){_CONDITION}"
)
_OPERAND = re.compile(r"-?\w+|#-?\w+")
_ADDRESS = re.compile(r"\[(?P<base>\w+)(?:, (?P<inner>[^\]]+))?\](?:(?P<back>!)|, (?P<outer>.+))?$")
_COMPARISONS = {"cmp", "cmn", "tst", "teq", "vmrs", "msr"}
_WRITE_NOTHING = {"cmp", "cmn", "tst", "teq", "msr", "pld", "pldw", "pli", "mcr", "mcrr"}
_WRITE_ALL = {"mrc", "mrrc"}
_WRITE_TWO = {"smull", "umull", "smlal", "umlal", "ldrexd"}


def effect_of(instruction: Instruction) -> Effect:
    mnemonic = instruction.mnemonic.partition(".")[0]
    if not mnemonic:  # undecodable
        return Effect(flow="stop")
    if re.fullmatch("it[te]*", mnemonic):
        return Effect(guards=guards_of(instruction.bytes[0]))
    match = _MNEMONIC.fullmatch(mnemonic)
    name = match["plain"] or match["flagged"] if match else mnemonic
    condition = CONDITIONS.get(match["condition"], ALWAYS) if match else ALWAYS
    steps = tuple(_Translation(instruction, name).steps())
    flow: Flow = "jump" if any(step.register == "pc" and step.operation != "store" for step in steps) else "next"
    if name in ("bl", "blx"):
        flow = "call"
    elif name in ("udf", "trap", "bkpt"):
        flow = "stop"
    sets_flags = name in _COMPARISONS or bool(match and match["flags"])
    return Effect(steps, flow, UNTRACKED if name in ("cbz", "cbnz") else condition, sets_flags)


class _Translation:
    def __init__(self, instruction: Instruction, name: str) -> None:
        self._name = name
        self._text = instruction.operands
        self._state = instruction.state
        self._pc = instruction.address + (8 if instruction.state == "arm" else 4)
        self._words: list[str] = _OPERAND.findall(instruction.operands)

    def steps(self) -> Iterator[Step]:
        name, words = self._name, self._words
        if name in ("b", "cbz", "cbnz"):
            yield move("pc", ARM.join(int(words[-1][1:], 0), self._state))
        elif name == "bx":
            yield move("pc", self._operand(words[0]))
        elif name in ("tbb", "tbh"):
            yield forget("pc")
        elif name == "svc":
            yield forget("r0")
        elif name.removeprefix("v").startswith(("push", "pop", "ldm", "stm")):
            yield from self._multiple()
        elif re.fullmatch("(ldr|str)(d|s?[bh])?", name) and (address := _ADDRESS.search(self._text)):
            yield from self._single(address)
        elif name not in _WRITE_NOTHING and name not in ("bl", "blx") and words:
            yield from self._arithmetic()

    def _arithmetic(self) -> Iterator[Step]:
        name, words = self._name.removesuffix("w"), self._words
        if (register := _REGISTERS.get(words[0])) is None:
            if name in _WRITE_ALL:
                yield from (forget(_REGISTERS[word]) for word in words if word in _REGISTERS)
            elif (address := re.search(r"\[(\w+)[^\]]*\](!|,)", self._text)) and address[1] in _REGISTERS:
                yield forget(_REGISTERS[address[1]])  # a vector or coprocessor access that moves its base
            return
        operands = [self._operand(word) for word in words]
        if name in ("add", "sub") and len(words) == 4 and all(word[0] == "#" for word in words[2:]):
            operands[2:] = [_rotated(int(words[2][1:], 0), int(words[3][1:], 0))]
        left, right = operands[-2:] if len(operands) in (2, 3) else (None, None)
        if name in ("add", "sub") and words[1] == "pc" and words[-1][0] == "#":
            left = self._pc & ~3
        match name:
            case "mov" if len(words) == 2:
                yield move(register, right)
            case "mvn" if len(words) == 2:
                yield Step("subtract", register, -1, right)
            case "adr":
                yield Step("add", register, self._pc & ~3, right)
            case "add":
                yield Step("add", register, left, right)
            case "sub":
                yield Step("subtract", register, left, right)
            case "rsb":
                yield Step("subtract", register, right, left)
            case "lsl" if isinstance(right, int) and right < 32:
                yield Step("shift", register, left, right)
            case "movt":
                yield Step("set-top-half", register, left, right)
            case _:
                both = name in _WRITE_TWO or (name == "vmov" and len(words) > 2)
                yield from (forget(_REGISTERS[word]) for word in words[: 1 + both] if word in _REGISTERS)

    def _single(self, address: re.Match[str]) -> Iterator[Step]:
        registers = [_REGISTERS[word] for word in _OPERAND.findall(self._text[: address.start()])]
        base = self._pc & ~3 if address["base"] == "pc" else _REGISTERS[address["base"]]
        yield Step("add", SCRATCH, base, self._operand(address["inner"] or "#0"))
        if isinstance(base, str) and (address["back"] or address["outer"]):
            yield Step("add", base, SCRATCH, self._operand(address["outer"] or "#0"))
        whole = self._name[3:] in ("", "d")
        for index, register in enumerate(registers):
            if self._name.startswith("ldr"):
                yield Step("load", register, SCRATCH, 4 * index) if whole else forget(register)
            else:
                yield Step("store", register if whole else None, SCRATCH, 4 * index)

    def _multiple(self) -> Iterator[Step]:
        name, words = self._name.removeprefix("v"), self._words
        if name in ("push", "pop"):
            name, words = "stmdb" if name == "push" else "ldmia", ["sp", *words]
        base, *registers = (_REGISTERS.get(word, word) for word in words)
        size = sum(8 if register[0] == "d" else 4 for register in registers)
        lowest = {"ib": 4, "da": 4 - size, "db": -size}.get(name[3:], 0)
        yield Step("add", SCRATCH, base, lowest)
        if "!" in self._text or self._name.endswith(("push", "pop")):
            yield Step("add", base, base, -size if name[3:4] == "d" else size)
        if self._name[0] != "v":
            for index, register in enumerate(registers):
                yield Step("load" if name.startswith("ldm") else "store", register, SCRATCH, 4 * index)

    def _operand(self, text: str) -> Operand:
        if text == "pc":
            return self._pc
        return int(text[1:], 0) if re.fullmatch(r"#-?(0x[0-9a-f]+|\d+)", text) else _REGISTERS.get(text)


def _rotated(byte: int, count: int) -> int:
    return (byte >> count % 32 | byte << 32 - count % 32) & 0xFFFFFFFF
