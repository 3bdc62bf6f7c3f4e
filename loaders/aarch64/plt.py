"""The stubs of an AArch64 procedure linkage table."""

import re
from collections.abc import Iterator
from struct import unpack

__all__ = ["IRELATIVE", "stubs"]

IRELATIVE = 1032

# Perhaps `bti c`, then `adrp x16`, `ldr x17, [x16, #a]`, `add x16`, perhaps `autia1716`, and `br x17`.
_STUB = re.compile(
    rb"(?:\x5f\x24\x03\xd5)?(...[\x90\xb0\xd0\xf0]\x11..\xf9)\x10..\x91(?:\x9f\x21\x03\xd5)?\x20\x02\x1f\xd6", re.DOTALL
)


def stubs(code: bytes | memoryview, address: int) -> Iterator[tuple[int, int, int]]:
    """Each stub's start and size, and the slot that it jumps through."""
    for stub in _STUB.finditer(code):
        adrp, load = unpack("<II", stub[1])
        pages = ((adrp >> 5 & 0x7FFFF) << 2 | adrp >> 29 & 3) - (adrp >> 23 & 1) * (1 << 21)
        slot = (address + stub.start(1) & -4096) + (pages << 12) + (load >> 10 & 0xFFF) * 8
        yield address + stub.start(), len(stub[0]), slot
