"""A64 instructions."""

import re

from emusandbox.loaders.aarch64 import fields
from emusandbox.loaders.assembly.encoder import Encoder, Place, keystone
from emusandbox.loaders.assembly.expressions import Refused, evaluate
from emusandbox.loaders.assembly.statements import split_operands
from emusandbox.loaders.fields import OutOfRange, Scattered

__all__ = ["Syntax"]

_CONDITION = "eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le|al"
_RELATIVE: dict[str, Scattered] = {
    "bl?": fields.BRANCH26,
    rf"b\.?({_CONDITION})|cbn?z|ldr|ldrsw|prfm": fields.BRANCH19,
    "tbn?z": fields.BRANCH14,
    "adr": fields.ADR,
    "adrp": fields.ADRP,
}
_IMMEDIATE = re.compile(r"(?:#\s*|#?:(lo12):)((?:[^,\]}()]|\([^\]]*\))+)")
# Keystone predates these, and they are the instructions that most often fault on an older core.
_OPERATIONS = {
    name: code for code, name in enumerate(("add", "clr", "eor", "set", "smax", "smin", "umax", "umin", "swp"))
}
_ATOMIC = re.compile(rf"(?:(ld|st)({'|'.join(_OPERATIONS)})|(swp|cas))(a?)(l?)([bh]?)")
_HINTS = {"paciasp": 25, "autiasp": 29, "pacibsp": 27, "autibsp": 31, "xpaclri": 7, "csdb": 20, "bti": 32}
_BTI = {"": 0, "c": 2, "j": 4, "jc": 6}


class Syntax(Encoder):
    comment = "//"

    def encode(self, mnemonic: str, operands: str, place: Place) -> bytes:
        parts = split_operands(operands)
        if atomic := _ATOMIC.fullmatch(mnemonic):
            return _atomic(atomic, operands.lower()).to_bytes(4, "little")
        if mnemonic in _HINTS and (operands in _BTI if mnemonic == "bti" else not operands):
            return _assembled(f"hint #{_HINTS[mnemonic] + _BTI[operands]}")
        field = next((field for pattern, field in _RELATIVE.items() if re.fullmatch(pattern, mnemonic)), None)
        parts = ["#" + part if re.match(r"[-~(]*\d", part) else part for part in parts]
        if field and parts and "[" not in operands:
            return _relative(mnemonic, parts, field, place)
        if mnemonic == "udf" and 0 <= (number := evaluate(operands.removeprefix("#"), place.resolve)) <= 0xFFFF:
            return number.to_bytes(4, "little")
        return _assembled(f"{mnemonic} {_IMMEDIATE.sub(lambda found: _number(found, place), ', '.join(parts))}")


def _assembled(text: str) -> bytes:
    code = keystone("ARM64", "LITTLE_ENDIAN", "", text)
    if len(code) != 4:
        raise Refused("it is not one instruction")
    return code


def _relative(mnemonic: str, parts: list[str], field: Scattered, place: Place) -> bytes:
    *others, label = parts
    if label.startswith("=") and others:
        target = place.literal(label[1:], 4 if others[0][:1] in "wWsS" else 8)
    else:
        target = evaluate(label.removeprefix("#"), place.resolve)
    offset = (target & ~0xFFF) - (place.address & ~0xFFF) if field is fields.ADRP else target - place.address
    mnemonic = re.sub(rf"^b(?=({_CONDITION})$)", "b.", mnemonic)
    word = int.from_bytes(_assembled(f"{mnemonic} {', '.join([*others, '#0'])}"), "little")
    try:
        return (field.put_exactly if place.final else field.put)(word, offset).to_bytes(4, "little")
    except OutOfRange:
        raise Refused("its target is out of range, or misaligned") from None


def _number(found: re.Match[str], place: Place) -> str:
    if re.fullmatch(r"-?\d+\.\d*(e[-+]?\d+)?", expression := found[2].strip()):
        return found[0]
    low_bits = found[1] or expression.startswith(":lo12:")
    value = evaluate(expression.removeprefix(":lo12:"), place.resolve) & (0xFFF if low_bits else -1)
    bits = 32 if found.string[:1] in "wW" else 64
    if not -(1 << bits - 1) <= value < 1 << bits:
        raise Refused(f"{value:#x} does not fit in {bits} bits")
    return f"#{value:#x}"


def _atomic(mnemonic: re.Match[str], operands: str) -> int:
    direction, operation, own, acquire, release, width = mnemonic.groups()
    number = r"([12]?\d|30|zr)"
    found = re.fullmatch(rf"([wx]){number},(?:\1{number},)?\[(?:x([12]?\d|30)|sp)\]", re.sub(r"\s", "", operands))
    stores = direction == "st"
    if not found or stores == bool(found[3]) or (stores and acquire) or (width and found[1] == "x"):
        raise Refused("its operands do not fit the instruction")
    source, target, base = (31 if each in (None, "zr") else int(each) for each in found.groups()[1:])
    word = {"b": 0, "h": 1}.get(width, 2 + (found[1] == "x")) << 30 | source << 16 | base << 5 | target
    if own == "cas":
        return word | 0x08A07C00 | bool(acquire) << 22 | bool(release) << 15
    return word | 0x38200000 | bool(acquire) << 23 | bool(release) << 22 | _OPERATIONS[own or operation] << 12
