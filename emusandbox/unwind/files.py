"""A module's file by linked address, for tables that section headers do not lead to."""

from emusandbox.errors import Error
from emusandbox.loaders.elf import Segment, read_elf
from emusandbox.state import Module

__all__ = ["LinkedFile"]


class LinkedFile:
    def __init__(self, module: Module) -> None:
        self._data = memoryview(module.data)
        try:
            elf = read_elf(module.data, module.path)
        except Error:
            self._headers: tuple[Segment, ...] = ()
            self.segments: tuple[Segment, ...] = ()
        else:
            self._headers, self.segments = elf.program_headers, elf.segments

    def header(self, kind: int) -> Segment | None:
        return next((header for header in self._headers if header.type == kind), None)

    def view(self, address: int) -> memoryview:
        """The bytes from an address to the end of its segment: none, if the file does not hold it."""
        for segment in self.segments:
            if 0 <= (skipped := address - segment.address) < segment.file_size:
                return self._data[segment.offset + skipped : segment.offset + segment.file_size]
        return self._data[:0]
