"""The stubs of an ARM procedure linkage table."""

import re
from collections.abc import Iterator
from struct import iter_unpack

__all__ = ["IRELATIVE", "stubs"]

IRELATIVE = 160

# Perhaps a Thumb `bx pc`, then `add ip, pc, #a`, one or two of `add ip, ip, #b`, and `ldr pc, [ip, #c]!`.
_STUB = re.compile(
    rb"(?:\x78\x47..)?(.[\xc0-\xcf]\x8f\xe2(?:.[\xc0-\xcf]\x8c\xe2){1,2})(.[\xf0-\xff])\xbc\xe5", re.DOTALL
)


def stubs(code: bytes | memoryview, address: int) -> Iterator[tuple[int, int, int]]:
    """Each stub's start and size, and the slot that it jumps through."""
    for stub in _STUB.finditer(code):
        added = sum((word & 0xFF) * 0x1_0000_0001 >> (word >> 7 & 30) for (word,) in iter_unpack("<I", stub[1]))
        slot = address + stub.start(1) + 8 + added + (int.from_bytes(stub[2], "little") & 0xFFF)
        yield address + stub.start(), len(stub[0]), slot & 0xFFFF_FFFF
