"""Finding a module's call frame information, with or without .eh_frame_hdr and section headers."""

import re
from contextlib import suppress

from emusandbox.cpus import Architecture
from emusandbox.state import Module
from emusandbox.symbols import Symbols
from emusandbox.unwind.dwarf.reader import OMITTED, MalformedError, Reader
from emusandbox.unwind.dwarf.table import CallFrameTable, SearchTable
from emusandbox.unwind.files import LinkedFile

__all__ = ["debug_frame", "eh_frame"]

_PT_GNU_EH_FRAME = 0x6474E550
_SEARCHABLE = 0x3B  # datarel | sdata4, the only table encoding that linkers write
_FIRST_CIE = re.compile(rb"\0{7}[\x01\x03]zP?L?RS?\0")  # from the second byte of its length on


def eh_frame(architecture: Architecture, module: Module, symbols: Symbols) -> CallFrameTable | None:
    file = LinkedFile(module)
    if header := file.header(_PT_GNU_EH_FRAME):
        with suppress(MalformedError):
            return _through_header(architecture, file, header.address)
    if section := symbols.section(module, ".eh_frame"):
        return CallFrameTable(architecture, section.data, section.address)
    if symbols.section(module, ".text"):
        return None
    # With neither header, only its first record gives the section away.
    for segment in file.segments:
        if match := _FIRST_CIE.search(file.view(segment.address), 1):
            address = segment.address + match.start() - 1
            return CallFrameTable(architecture, file.view(address), address)
    return None


def debug_frame(architecture: Architecture, module: Module, symbols: Symbols) -> CallFrameTable | None:
    section = symbols.section(module, ".debug_frame")
    return CallFrameTable(architecture, section.data, debug=True) if section else None


def _through_header(architecture: Architecture, file: LinkedFile, address: int) -> CallFrameTable:
    reader = Reader(file.view(address), architecture.pointer_size, address)
    version, pointer_encoding, count_encoding, table_encoding = reader.take(4)
    if version != 1:
        raise MalformedError
    section = reader.encoded(pointer_encoding)
    search = None
    if count_encoding != OMITTED and table_encoding == _SEARCHABLE:
        pairs = memoryview(reader.take(8 * reader.encoded(count_encoding))).cast("i")
        search = SearchTable(address, pairs[::2], pairs[1::2])
    return CallFrameTable(architecture, file.view(section), section, search=search)
