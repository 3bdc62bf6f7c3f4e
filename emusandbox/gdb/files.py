"""The guest's files, read-only, so that gdb finds its libraries without being told a sysroot."""

import os
from struct import pack

from emusandbox.gdb.connection import PACKET_SIZE, escaped
from emusandbox.linux.fs import FileSystem

__all__ = ["RemoteFiles"]

_MISSING = b"F-1,2"


class RemoteFiles:
    def __init__(self, files: FileSystem) -> None:
        self._files = files
        self._open: dict[int, bytes | memoryview] = {}

    def answer(self, operation: str, arguments: list[str]) -> bytes:
        if operation == "setfs":
            return b"F0"
        if operation == "open":
            contents = self._files.read_file(os.fsdecode(bytes.fromhex(arguments[0])))
            if contents is None or int(arguments[1], 16):
                return _MISSING
            number = max(self._open, default=0) + 1
            self._open[number] = contents
            return b"F%x" % number
        if operation not in ("pread", "fstat", "close"):
            return b""
        number, *numbers = (int(each, 16) for each in arguments)
        if number not in self._open:
            return _MISSING
        if operation == "close":
            del self._open[number]
            return b"F0"
        if operation == "fstat":
            data = pack(">7I3Q3I", 0, number, 0o100444, 1, 0, 0, 0, len(self._open[number]), 4096, 0, 0, 0, 0)
        else:
            data = bytes(self._open[number][numbers[1] :][: min(numbers[0], PACKET_SIZE // 2 - 32)])
        return b"F%x;%s" % (len(data), escaped(data))
