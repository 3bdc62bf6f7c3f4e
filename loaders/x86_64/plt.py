"""The stubs of an x86-64 procedure linkage table."""

import re
from collections.abc import Iterator

__all__ = ["IRELATIVE", "stubs"]

IRELATIVE = 37

# Perhaps `endbr64` and a `bnd` prefix, then `jmp *a(%rip)`, and for lazy binding a push and a jump.
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)(?:\x68....\xe9....)?", re.DOTALL)


def stubs(code: bytes | memoryview, address: int) -> Iterator[tuple[int, int, int]]:
    """Each stub's start and size, and the slot that it jumps through."""
    for stub in _STUB.finditer(code):
        slot = address + stub.end(1) + int.from_bytes(stub[1], "little", signed=True)
        yield address + stub.start(), len(stub[0]), slot
