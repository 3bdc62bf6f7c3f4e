"""From a call's arguments to the files and flags that they mean."""

from typing import TYPE_CHECKING, TypeVar

from emusandbox.linux import errno
from emusandbox.linux.arguments import Kind, Shown, flags
from emusandbox.linux.errno import GuestError
from emusandbox.linux.fs import flags as f
from emusandbox.linux.fs.directories import Entry
from emusandbox.linux.fs.inode import Inode
from emusandbox.linux.fs.open_file import OpenFile

if TYPE_CHECKING:
    from emusandbox.linux.thread import Thread

__all__ = [
    "AT_EMPTY_PATH",
    "AT_FDCWD",
    "AT_FLAGS",
    "AT_SYMLINK_FOLLOW",
    "AT_SYMLINK_NOFOLLOW",
    "OPEN_FLAGS",
    "allow_only",
    "entry_at",
    "file_of",
    "from_guest_flags",
    "inode_at",
    "readable",
    "start_at",
    "to_guest_flags",
    "writable",
]

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x400, 0x1000

_MOVABLE = {name: getattr(f, name) for name in ("O_DIRECT", "O_LARGEFILE", "O_DIRECTORY", "O_NOFOLLOW")}
_MOVABLE_BITS = sum(_MOVABLE.values())  # every architecture uses these four bits, in an order of its own
_OPEN_NAMES = flags(
    {value: name for name, value in vars(f).items() if name.startswith("O_") and value > f.O_ACCMODE},
    low={f.O_RDONLY: "O_RDONLY", f.O_WRONLY: "O_WRONLY", f.O_RDWR: "O_RDWR"},
)

_File = TypeVar("_File", bound=OpenFile)


def from_guest_flags(thread: "Thread", value: int) -> int:
    theirs = thread.process.abi.open_flags
    return value & ~_MOVABLE_BITS | sum(bit for name, bit in _MOVABLE.items() if value & theirs[name])


def to_guest_flags(thread: "Thread", value: int) -> int:
    theirs = thread.process.abi.open_flags
    return value & ~_MOVABLE_BITS | sum(theirs[name] for name, bit in _MOVABLE.items() if value & bit)


def _show_open_flags(shown: Shown) -> str:
    return _OPEN_NAMES.show(shown._replace(value=from_guest_flags(shown.thread, shown.value)))


OPEN_FLAGS = Kind(_show_open_flags, 32, convert=from_guest_flags)
AT_FLAGS = flags(
    {
        AT_SYMLINK_NOFOLLOW: "AT_SYMLINK_NOFOLLOW",
        AT_SYMLINK_FOLLOW: "AT_SYMLINK_FOLLOW",
        0x800: "AT_NO_AUTOMOUNT",
        AT_EMPTY_PATH: "AT_EMPTY_PATH",
    }
)


def allow_only(given: int, known: int) -> None:
    if given & ~known:
        raise GuestError(errno.EINVAL)


def readable(thread: "Thread", fd: int) -> OpenFile:
    file = thread.descriptors[fd]
    if not file.readable:
        raise GuestError(errno.EBADF)
    return file


def writable(thread: "Thread", fd: int) -> OpenFile:
    file = thread.descriptors[fd]
    if not file.writable:
        raise GuestError(errno.EBADF)
    return file


def file_of(kind: type[_File], thread: "Thread", fd: int, otherwise: int = errno.EINVAL) -> _File:
    file = thread.descriptors.usable(fd)
    if not isinstance(file, kind):
        raise GuestError(otherwise)
    return file


def start_at(thread: "Thread", fd: int, path: str) -> Inode | None:
    """Where a relative path starts, if not in the working directory."""
    return None if fd == AT_FDCWD or path[:1] in ("/", "") else thread.descriptors[fd].inode


def entry_at(thread: "Thread", fd: int, path: str) -> Entry:
    return thread.directories.resolve(path, start_at(thread, fd, path))


def inode_at(thread: "Thread", fd: int, path: str, at_flags: int = 0) -> Inode:
    if not path and at_flags & AT_EMPTY_PATH:
        return thread.directories.cwd if fd == AT_FDCWD else thread.descriptors[fd].inode
    return thread.directories.lookup(path, start_at(thread, fd, path), not at_flags & AT_SYMLINK_NOFOLLOW)
