"""ELF notes."""

from collections.abc import Iterator
from struct import Struct, pack
from typing import NamedTuple

__all__ = ["Note", "build_id_in", "notes_in"]

_BUILD_ID = b"GNU", 3


class Note(NamedTuple):
    kind: tuple[bytes, int]  # its owner and its type
    data: bytes

    def packed(self) -> bytes:
        owner, number = self.kind
        parts = (part + bytes(-len(part) % 4) for part in (owner + b"\0", self.data))
        return pack("<3I", len(owner) + 1, len(self.data), number) + b"".join(parts)


def notes_in(data: bytes | memoryview, byte_order: str = "<") -> Iterator[Note]:
    """The notes of a segment or section, up to any that is cut off."""
    header = Struct(byte_order + "3I")
    position = 0
    while position + header.size <= len(data):
        owner_size, size, number = header.unpack_from(data, position)
        owner = position + header.size
        start = owner + (owner_size + 3 & -4)
        if not owner_size or start + size > len(data):
            return
        yield Note((bytes(data[owner : owner + owner_size]).rstrip(b"\0"), number), bytes(data[start : start + size]))
        position = start + (size + 3 & -4)


def build_id_in(data: bytes | memoryview, byte_order: str = "<") -> bytes | None:
    return next((note.data for note in notes_in(data, byte_order) if note.kind == _BUILD_ID), None)
