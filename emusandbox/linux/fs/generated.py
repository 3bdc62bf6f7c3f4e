"""The files of /proc, /sys and /dev, which are made only when they are looked up."""

import os
import zlib
from collections.abc import Callable, Mapping
from stat import S_IFDIR, S_IFREG

from emusandbox.linux import errno
from emusandbox.linux.errno import GuestError
from emusandbox.linux.fs.directory import Directory
from emusandbox.linux.fs.flags import Bytes
from emusandbox.linux.fs.inode import Inode, Symlink
from emusandbox.linux.fs.open_file import OpenFile
from emusandbox.linux.fs.regular import SeekableFile
from emusandbox.linux.fs.volumes import Volume

__all__ = ["GeneratedDirectory", "Maker", "Tree", "folder", "link", "text"]

Maker = Callable[[Volume], Inode]
Tree = Mapping[str, Maker]


class GeneratedDirectory(Directory):
    """`fixed` gives the entries that last, and `live` those that come and go."""

    size = 0

    def __init__(self, volume: Volume, fixed: Callable[[], Tree], live: Callable[[], Tree] = dict) -> None:
        super().__init__(volume, S_IFDIR | 0o555)
        self._fixed = fixed
        self._live = live

    @property
    def link_count(self) -> int:
        return 1

    def find(self, name: str) -> Inode | None:
        if name in self.entries:
            return self.entries[name]
        lasting = self._fixed().get(name)
        make = lasting or self._live().get(name)
        if not make:
            return None
        inode = make(self.volume)
        if not inode.links:
            inode.links.append((self, name))
            if inode.volume is self.volume:  # a number that stays the same if it is made again
                inode.number = zlib.crc32(os.fsencode(name), self.number) >> 1
        if lasting:
            self.entries[name] = inode
        return inode

    def names(self) -> list[str]:
        return [*sorted({*self._fixed(), *self.entries}), *self._live()]


class _Text(Inode):
    def __init__(self, volume: Volume, read: Callable[[], str | bytes], write: Callable[[bytes], None] | None) -> None:
        super().__init__(volume, S_IFREG | (0o666 if write else 0o444))
        self.read = read
        self.write = write

    def open(self, flags: int) -> OpenFile:
        return _OpenText(self, flags)


class _OpenText(SeekableFile):
    inode: _Text
    _text: bytes | None = None

    def read_at(self, size: int, offset: int) -> bytes:
        if self._text is None or not offset:
            self._text = os.fsencode(self.inode.read())
        return self._text[offset : offset + size]

    def write_at(self, data: Bytes, offset: int) -> int:
        if not self.inode.write:
            raise GuestError(errno.EIO)
        self.inode.write(bytes(data))
        return len(data)


class _Link(Symlink):
    def __init__(self, volume: Volume, destination: Callable[[], str | Inode]) -> None:
        super().__init__(volume, "")
        self._destination = destination

    def read(self) -> str:
        destination = self._destination()
        return destination if isinstance(destination, str) else destination.path

    def follow(self) -> str | Inode:
        return self._destination()


def folder(fixed: Tree | None = None, live: Callable[[], Tree] = dict) -> Maker:
    return lambda volume: GeneratedDirectory(volume, lambda: fixed or {}, live)


def text(read: str | Callable[[], str | bytes], write: Callable[[bytes], None] | None = None) -> Maker:
    return lambda volume: _Text(volume, read if callable(read) else lambda: read, write)


def link(destination: str | Inode | Callable[[], str | Inode]) -> Maker:
    """A link to an inode leads to it even if it has no name."""
    return lambda volume: _Link(volume, destination if callable(destination) else lambda: destination)
