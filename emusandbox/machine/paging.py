"""Four levels of page tables with 64-bit entries, which AArch64 and x86-64 differ in only by their flags."""

from array import array
from collections.abc import Callable

from emusandbox.errors import HostError
from emusandbox.machine.physical import PhysicalMemory
from emusandbox.state import PAGE_SIZE

__all__ = ["PHYSICAL_SIZE", "WidePageTables"]

PHYSICAL_SIZE = 1 << 38
_POOL = range(1 << 36, (1 << 36) + (512 << 20))  # where Linux puts nothing unasked, even with the high bits dropped
_ENTRIES, _LAST_SHIFT, _TOP_SHIFT = 512, 21, 48


class WidePageTables:
    reserved = _POOL
    root = _POOL.start

    def __init__(
        self, physical: PhysicalMemory, limit: int, table_flags: int, page_flags: Callable[[int], int]
    ) -> None:
        self.limit, self._table_flags, self._page_flags = limit, table_flags, page_flags
        self._physical, self._entries = physical, physical.bytes[_POOL.start : _POOL.stop].cast("Q")
        self._tables: dict[tuple[int, int], int] = {}  # the first entry of each, by the shift and the bits above it
        self.clear()

    def clear(self) -> None:
        self._physical.zero(_POOL.start, _POOL.start + (len(self._tables) + 1) * PAGE_SIZE)
        self._tables = {(_TOP_SHIFT, 0): 0}

    def set(self, start: int, end: int, protection: int) -> None:
        flags = self._page_flags(protection)
        while start < end:
            stop = min(end, (start >> _LAST_SHIFT) + 1 << _LAST_SHIFT)
            if protection or (_LAST_SHIFT, start >> _LAST_SHIFT) in self._tables:
                first, count = (
                    self._table(_LAST_SHIFT, start) + start // PAGE_SIZE % _ENTRIES,
                    (stop - start) // PAGE_SIZE,
                )
                entry = start % PHYSICAL_SIZE | flags
                entries = range(entry, entry + stop - start, PAGE_SIZE) if protection else bytes(8 * count)
                self._entries[first : first + count] = array("Q", entries)
            start = stop

    def _table(self, shift: int, address: int) -> int:
        key = shift, address >> shift
        if key not in self._tables:
            parent = self._table(shift + 9, address)
            first = self._tables[key] = len(self._tables) * _ENTRIES
            if first >= len(self._entries):
                raise HostError("the guest's mappings are too scattered for the engine's page tables")
            self._entries[parent + key[1] % _ENTRIES] = _POOL.start + 8 * first | self._table_flags
        return self._tables[key]
