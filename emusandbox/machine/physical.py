"""The host memory behind a guest's."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterator

from emusandbox.errors import HostError
from emusandbox.state import PAGE_SIZE

__all__ = ["PhysicalMemory", "SharedPages"]

_FIXED, _NORESERVE = 0x10, 0x4000
_PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NORESERVE
_PAGEMAP_CHUNK = 256 << 20
_IN_USE = bytes(bool(flags & 0xC0) for flags in range(256))  # the top byte of a pagemap entry: present or swapped

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_mmap.restype = ctypes.c_ssize_t


class SharedPages:
    """Memory that several mappings, in any address spaces, and a file's reads and writes can all see."""

    def __init__(self, size: int) -> None:
        self.fd = os.memfd_create("emusandbox")
        weakref.finalize(self, os.close, self.fd)
        self.size = self._reach = 0
        self.resize(size)

    def resize(self, size: int) -> None:
        """Drop whatever lies past `size`. The descriptor's own size can stay larger: see `reach`."""
        os.ftruncate(self.fd, size)
        self.size = size
        self.reach(self._reach)

    def reach(self, end: int) -> None:
        """Stay at least this long from now on, as the host dies of SIGBUS if a mapping is touched past the end."""
        self._reach = max(self._reach, end)
        if os.fstat(self.fd).st_size < self._reach:
            os.ftruncate(self.fd, self._reach)


class PhysicalMemory:
    """One host mapping, backed only where it is touched. Ranges are whole pages."""

    def __init__(self, size: int) -> None:
        try:
            self._mapping = mmap.mmap(-1, size, _PRIVATE)
        except OSError as error:
            raise HostError(
                f"cannot reserve {size >> 30} GiB of addresses ({error.strerror}); raise `ulimit -v`"
            ) from None
        self.bytes = memoryview(self._mapping)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))

    def zero(self, start: int, end: int) -> None:
        """Zero private pages, and give their memory back to the host."""
        self._mapping.madvise(mmap.MADV_DONTNEED, start, end - start)

    def share(self, start: int, end: int, pages: SharedPages, offset: int) -> None:
        pages.reach(offset + end - start)
        self._replace(start, end, mmap.MAP_SHARED, pages.fd, offset)

    def unshare(self, start: int, end: int) -> None:
        self._replace(start, end, _PRIVATE, -1, 0)

    def touched(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The runs of private pages that may hold anything but zeros."""
        with open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
            for base in range(start, end, _PAGEMAP_CHUNK):
                count = min(end - base, _PAGEMAP_CHUNK) // PAGE_SIZE
                entries = os.pread(pagemap.fileno(), 8 * count, (self.address + base) // PAGE_SIZE * 8)
                in_use, last = entries[7::8].translate(_IN_USE) + b"\0", 0
                while (first := in_use.find(1, last)) >= 0:
                    last = in_use.find(0, first)
                    yield base + first * PAGE_SIZE, base + last * PAGE_SIZE

    def _replace(self, start: int, end: int, flags: int, fd: int, offset: int) -> None:
        if _mmap(self.address + start, end - start, mmap.PROT_READ | mmap.PROT_WRITE, flags | _FIXED, fd, offset) == -1:
            raise HostError(f"the host refused a mapping: {os.strerror(ctypes.get_errno())}")
