"""A guest's address space: its mappings, their bytes, and the page tables that make the CPU respect them."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from typing import Protocol

from emusandbox.errors import InputError
from emusandbox.machine.engine import Engine
from emusandbox.machine.icache import InstructionCache, pages_in
from emusandbox.machine.layout import Layout
from emusandbox.machine.physical import PhysicalMemory, SharedPages
from emusandbox.state import EXECUTE, PAGE_SIZE, READ, WRITE, MappedFile, Mapping, page_ceiling, page_floor

__all__ = ["AddressSpace", "BadAddress", "PageTables"]

_ANY = READ | WRITE | EXECUTE


class BadAddress(Exception):
    """The guest may not access this address."""

    def __init__(self, address: int) -> None:
        super().__init__(f"{address:#x}")
        self.address = address


class PageTables(Protocol):
    limit: int  # the end of virtual addresses
    reserved: range  # the addresses whose physical memory holds the tables

    def clear(self) -> None:
        """Free what was allocated, now that nothing is mapped."""

    def set(self, start: int, end: int, protection: int) -> None:
        """Give whole pages a protection. With none, any access aborts."""


def _backed_until(mapping: Mapping) -> int:
    """Pages wholly past the end of a mapped file cannot be touched."""
    if mapping.file is None:
        return mapping.end
    return min(mapping.end, mapping.start + max(0, page_ceiling(mapping.file.size) - mapping.offset))


def _file_part(mapping: Mapping) -> bytes | memoryview:
    contents = mapping.file.contents() if mapping.file else None
    return memoryview(contents or b"")[mapping.offset : mapping.offset + mapping.end - mapping.start]


class AddressSpace(Layout):
    """A virtual address is its physical address, less the bits that physical memory is too small for."""

    def __init__(self, engine: Engine, physical: PhysicalMemory, tables: PageTables, virtually_tagged: bool) -> None:
        super().__init__(tables.reserved)
        self._engine, self._physical, self._tables = engine, physical, tables
        self._bytes = physical.bytes
        self._mask = len(physical.bytes) - 1
        self._high_bits: set[int] = set()  # those that mappings have had beyond the mask
        self._shared: dict[int, SharedPages] = {}  # by the start of the mapping
        self.translated: set[int] = set()  # the pages that the engine may hold code from
        self.icache = InstructionCache(virtually_tagged, self.raw, self._touched_pages)

    def raw(self, address: int, size: int) -> memoryview:
        """A live view of memory that is known to be mapped. Writing to it invalidates no code."""
        address &= self._mask
        return self._bytes[address : address + size]

    def view(self, address: int, size: int, writable: bool = False) -> memoryview:
        """A live view of memory that the guest may read, or write."""
        needed = WRITE if writable else _ANY
        index = bisect_right(self.starts, address)
        if not index or address + size > (mapping := self.mappings[index - 1])[1] or not mapping[2] & needed:
            self._check(address, size, needed)
            if writable:
                self.forget_code(address, address + size)
        elif writable and mapping[2] & EXECUTE:
            self.forget_code(address, address + size)
        address &= self._mask
        return self._bytes[address : address + size]

    def read(self, address: int, size: int) -> bytes:
        return self.view(address, size).tobytes()

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        self.view(address, len(data), True)[:] = data

    def string(self, address: int, limit: int) -> bytes:
        """The bytes before the first NUL, or `limit` bytes if there is none among them."""
        pieces, end = [], address + limit
        while address < end:
            size = min(end - address, PAGE_SIZE - address % PAGE_SIZE)
            piece, terminator, _ = self.read(address, size).partition(b"\0")
            pieces.append(piece)
            address = end if terminator else address + size
        return b"".join(pieces)

    def peek(self, address: int, size: int) -> bytes | None:
        try:
            self._check(address, size, 0)
        except BadAddress:
            return None
        return self.raw(address, size).tobytes()

    def poke(self, address: int, data: bytes | bytearray | memoryview) -> None:
        """Write as a debugger does: whatever the protection, and flushed."""
        self._check(address, len(data), 0)
        self.raw(address, len(data))[:] = data
        self.flush_code(address, address + len(data))

    def restore(self, pages: dict[int, bytes], pieces: Iterable[tuple[int, bytes]]) -> None:
        """Set whole private pages, and then pieces of them, as if they had just been mapped so."""
        for page, data in pages.items():
            self.raw(page, PAGE_SIZE)[:] = data
        for address, data in pieces:
            self.raw(address, len(data))[:] = data
        for page in pages:
            self.icache.flushed[page] = self.raw(page, PAGE_SIZE).tobytes()
            if page in self.translated:
                self._engine.forget_code(*self._physical_range(page, page + PAGE_SIZE))

    def flush_code(self, start: int, end: int) -> None:
        """Make the instruction cache agree with memory."""
        for piece in self.pieces(start, end):
            for alias in self._aliases(piece) if piece.shared else (piece,):
                self.icache.flush(alias, alias.start, alias.end)
                self.forget_code(alias.start, alias.end)

    def forget_code(self, start: int, end: int) -> None:
        """Have the code in a range translated again."""
        if pages_in(self.translated, start, end):
            self._engine.forget_code(*self._physical_range(start, end))

    def can_map(self, start: int, end: int) -> bool:
        """Whether a range is one that the engine can give to a guest."""
        low, reserved = start & self._mask, self._tables.reserved
        high = low + end - start
        if not 0 <= start < end <= self._tables.limit or high > len(self._bytes):
            return False
        aliased = any(self.overlapping(bits + low, bits + high) for bits in self._high_bits if bits != start - low)
        return not aliased and (high <= reserved.start or reserved.stop <= low)

    def map(self, mapping: Mapping, data: bytes | memoryview = b"", pages: SharedPages | None = None) -> None:
        """Replace a range with private memory that starts with `data`, or with a window on shared pages."""
        start, end = mapping.start, mapping.end
        if not self.can_map(start, end):
            raise InputError(f"the engine cannot map {start:#x}-{end:#x}; choose another address")
        self.unmap(start, end)
        self._high_bits.add(start & ~self._mask)
        if pages is not None:
            self._physical.share(*self._physical_range(start, end), pages, mapping.offset)
            self._shared[start] = pages
        elif data:
            size = min(len(data), end - start)
            self.raw(start, size)[:] = data[:size]
            self.icache.filled(mapping, size)
        self._assign(start, end, mapping)
        if mapping.protection:
            self._set_tables(mapping)

    def unmap(self, start: int, end: int) -> None:
        for piece in self.pieces(start, end):
            release = self._physical.unshare if piece.shared else self._physical.zero
            release(*self._physical_range(piece.start, piece.end))
            self._change(piece, None)
            self._shared.pop(piece.start, None)
            self.icache.forget(piece.start, piece.end)

    def protect(self, start: int, end: int, protection: int) -> None:
        for piece in self.pieces(start, end):
            if piece.protection != protection:
                self.icache.protecting(piece, protection)
                self._change(piece, Mapping(piece.start, piece.end, protection, *piece[3:]))

    def discard(self, start: int, end: int) -> None:
        """Make the private memory in a range as it was when it was mapped."""
        for piece in self.pieces(start, end):
            if not piece.shared:
                self._physical.zero(*self._physical_range(piece.start, piece.end))
                data = _file_part(piece)
                self.raw(piece.start, len(data))[:] = data
                self.icache.forget(piece.start, piece.end)
                self.forget_code(piece.start, piece.end)

    def move(self, start: int, end: int, to: int) -> None:
        """Move the mappings in a range to another that does not overlap it."""
        for piece in self.pieces(start, end):
            self._copy(self, piece, piece.start - start + to)
        self.unmap(start, end)

    def extend(self, start: int, end: int) -> None:
        """Carry the mapping that ends at `start` on to `end`."""
        (last,) = self.pieces(start - PAGE_SIZE, start)
        more = last._replace(start=start, end=end, offset=last.offset + PAGE_SIZE * bool(last.file or last.shared))
        self.map(more, b"" if more.shared else _file_part(more), self._pages_of(last))

    def guard(self, page: int, guarded: bool) -> None:
        """Make every access to a page fault, whatever its protection, or stop doing so."""
        for piece in self.pieces(page, page + PAGE_SIZE):
            self._set_tables(piece._replace(protection=0) if guarded else piece)
            self._engine.forget_pages(page, page + PAGE_SIZE)

    def file_resized(self, file: MappedFile) -> None:
        for mapping in self.mappings:
            if mapping.file is file:
                self._set_tables(mapping)
                self._engine.forget_pages(mapping.start, mapping.end)

    def identity_of(self, address: int) -> Hashable:
        """A value that is equal for any two addresses, in any address spaces, that are the same memory."""
        mapping = self.mapping_at(address)
        if mapping and mapping.shared:
            return self._shared[mapping.start], mapping.offset + address - mapping.start
        return self, address

    def copy_from(self, other: "AddressSpace") -> None:
        for mapping in other.mappings:
            self._copy(other, mapping, mapping.start)

    def clear(self) -> None:
        self.translated.clear()
        self._engine.forget_all_code()
        if self.mappings:
            self.unmap(self.starts[0], self.mappings[-1].end)
        self._tables.clear()

    def admit_code(self, address: int) -> bool:
        """After a failed fetch: make the page executable if its mapping is. See `_set_tables`."""
        mapping, page = self.mapping_at(address), page_floor(address)
        if mapping is None or ~mapping.protection & (WRITE | EXECUTE) or page >= _backed_until(mapping):
            return False
        self._tables.set(page, page + PAGE_SIZE, mapping.protection)
        self._engine.forget_pages(page, page + PAGE_SIZE)
        return True

    def _set_tables(self, mapping: Mapping) -> None:
        # Stores to an executable page are several times slower, and before ARMv6 all memory is executable. So a
        # writable page becomes executable only when it is first run.
        protection, backed = mapping.protection, _backed_until(mapping)
        self._tables.set(mapping.start, backed, protection & ~EXECUTE if protection & WRITE else protection)
        if backed < mapping.end:
            self._tables.set(backed, mapping.end, 0)

    def _change(self, old: Mapping, new: Mapping | None) -> None:
        start, end = old.start, old.end
        if old.shared and (whole := self.mapping_at(start)):
            self._shared[start] = self._shared[whole.start]
            if end < whole.end:
                self._shared[end] = self._shared[start]
        self._assign(start, end, new)
        self._set_tables(new) if new else self._tables.set(start, end, 0)
        if old.protection:
            self._engine.forget_pages(start, end)
        if old.protection & EXECUTE:
            self.forget_code(start, end)
            self.translated.difference_update(pages_in(self.translated, start, end))

    def _copy(self, source: "AddressSpace", piece: Mapping, to: int) -> None:
        shift = to - piece.start
        self.map(Mapping(to, piece.end + shift, *piece[2:]), pages=source._pages_of(piece))
        if not piece.shared:
            for start, end in source.touched(piece):
                self.raw(start + shift, end - start)[:] = source.raw(start, end - start)
        for page in pages_in(source.icache.flushed, piece.start, piece.end):
            self.icache.flushed[page + shift] = source.icache.flushed[page]

    def _pages_of(self, piece: Mapping) -> SharedPages | None:
        whole = self.mapping_at(piece.start)
        return self._shared[whole.start] if whole and whole.shared else None

    def _aliases(self, piece: Mapping) -> Iterator[Mapping]:
        """Every part of this address space that shows the same shared memory as a piece."""
        pages = self._pages_of(piece)
        for start in [start for start, others in self._shared.items() if others is pages]:
            if other := self.mapping_at(start):
                low = other.start + piece.offset - other.offset
                yield from self.pieces(max(low, other.start), min(low + piece.end - piece.start, other.end))

    def touched(self, mapping: Mapping) -> Iterator[tuple[int, int]]:
        """The ranges of a private mapping that may hold anything but zeros."""
        high_bits = mapping.start & ~self._mask
        for start, end in self._physical.touched(*self._physical_range(mapping.start, mapping.end)):
            yield start + high_bits, end + high_bits

    def _touched_pages(self, mapping: Mapping) -> Iterator[int]:
        for start, end in self.touched(mapping):
            yield from range(start, end, PAGE_SIZE)

    def _physical_range(self, start: int, end: int) -> tuple[int, int]:
        return start & self._mask, (start & self._mask) + end - start

    def _check(self, address: int, size: int, needed: int) -> None:
        """Raise unless a range is mapped with some of the protection needed, if any is."""
        end = address + size
        while address < end:
            mapping = self.mapping_at(address)
            if mapping is None or (needed and not mapping.protection & needed):
                raise BadAddress(address)
            address = mapping.end
