"""Making, moving and removing names, and the working directory."""

import os
import stat
from typing import TYPE_CHECKING

from emusandbox.linux import errno
from emusandbox.linux.arguments import BYTES_OUT, DIRECTORY_FD, FD, INT, MODE, PATH, SIZE, UINT, flags
from emusandbox.linux.errno import GuestError
from emusandbox.linux.fs import names
from emusandbox.linux.fs.directory import Directory
from emusandbox.linux.fs.flags import MAY_EXECUTE
from emusandbox.linux.fs.inode import Inode, Symlink
from emusandbox.linux.fs.pipes import Fifo
from emusandbox.linux.fs.regular import RegularFile
from emusandbox.linux.syscall import syscall
from emusandbox.linux.syscalls.files.operands import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_FLAGS,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    allow_only,
    entry_at,
    inode_at,
)

if TYPE_CHECKING:
    from emusandbox.linux.thread import Thread

__all__: list[str] = []

_AT_REMOVEDIR = 0x200
_NOREPLACE, _EXCHANGE = 1, 2
_RENAME_FLAGS = flags({_NOREPLACE: "RENAME_NOREPLACE", _EXCHANGE: "RENAME_EXCHANGE"})
_NODES = {stat.S_IFREG: RegularFile, stat.S_IFIFO: Fifo, stat.S_IFSOCK: Inode}
_PATH_MAX = 4096


@syscall("mkdirat", DIRECTORY_FD, PATH, MODE)
def mkdirat(thread: "Thread", fd: int, path: str, mode: int) -> int:
    entry = entry_at(thread, fd, path)
    mode = stat.S_IFDIR | mode & 0o1777 & ~thread.directories.umask | entry.parent.mode & stat.S_ISGID
    names.create(entry, Directory(entry.parent.volume, mode))
    return 0


@syscall("mkdir", PATH, MODE)
def mkdir(thread: "Thread", path: str, mode: int) -> int:
    return mkdirat(thread, AT_FDCWD, path, mode)


@syscall("mknodat", DIRECTORY_FD, PATH, MODE, UINT)
def mknodat(thread: "Thread", fd: int, path: str, mode: int, device: int) -> int:
    kind = mode & 0o170000 or stat.S_IFREG
    if kind not in _NODES:
        raise GuestError(errno.EPERM if kind in (stat.S_IFCHR, stat.S_IFBLK, stat.S_IFDIR) else errno.EINVAL)
    entry = entry_at(thread, fd, path)
    names.create(entry, _NODES[kind](entry.parent.volume, kind | mode & 0o7777 & ~thread.directories.umask))
    return 0


@syscall("mknod", PATH, MODE, UINT)
def mknod(thread: "Thread", path: str, mode: int, device: int) -> int:
    return mknodat(thread, AT_FDCWD, path, mode, device)


@syscall("symlinkat", PATH, DIRECTORY_FD, PATH)
def symlinkat(thread: "Thread", target: str, fd: int, path: str) -> int:
    if not target:
        raise GuestError(errno.ENOENT)
    entry = entry_at(thread, fd, path)
    names.create(entry, Symlink(entry.parent.volume, target))
    return 0


@syscall("symlink", PATH, PATH)
def symlink(thread: "Thread", target: str, path: str) -> int:
    return symlinkat(thread, target, AT_FDCWD, path)


@syscall("readlinkat", DIRECTORY_FD, PATH, BYTES_OUT, INT)
def readlinkat(thread: "Thread", fd: int, path: str, address: int, size: int) -> int:
    if size <= 0:
        raise GuestError(errno.EINVAL)
    inode = inode_at(thread, fd, path, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)
    if not isinstance(inode, Symlink):
        raise GuestError(errno.EINVAL if path else errno.ENOENT)
    target = os.fsencode(inode.read())[:size]
    thread.memory.write(address, target)
    return len(target)


@syscall("readlink", PATH, BYTES_OUT, INT)
def readlink(thread: "Thread", path: str, address: int, size: int) -> int:
    return readlinkat(thread, AT_FDCWD, path, address, size)


@syscall("linkat", DIRECTORY_FD, PATH, DIRECTORY_FD, PATH, AT_FLAGS)
def linkat(thread: "Thread", old_fd: int, old: str, new_fd: int, new: str, flags: int) -> int:
    allow_only(flags, AT_SYMLINK_FOLLOW | AT_EMPTY_PATH)
    if flags & AT_EMPTY_PATH and thread.process.uid:
        raise GuestError(errno.ENOENT)
    inode = inode_at(thread, old_fd, old, flags if flags & AT_SYMLINK_FOLLOW else flags | AT_SYMLINK_NOFOLLOW)
    names.link(inode, entry_at(thread, new_fd, new))
    return 0


@syscall("link", PATH, PATH)
def link(thread: "Thread", old: str, new: str) -> int:
    return linkat(thread, AT_FDCWD, old, AT_FDCWD, new, 0)


@syscall("unlinkat", DIRECTORY_FD, PATH, flags({_AT_REMOVEDIR: "AT_REMOVEDIR"}))
def unlinkat(thread: "Thread", fd: int, path: str, flags: int) -> int:
    allow_only(flags, _AT_REMOVEDIR)
    (names.remove_directory if flags else names.unlink)(entry_at(thread, fd, path))
    return 0


@syscall("unlink", PATH)
def unlink(thread: "Thread", path: str) -> int:
    return unlinkat(thread, AT_FDCWD, path, 0)


@syscall("rmdir", PATH)
def rmdir(thread: "Thread", path: str) -> int:
    return unlinkat(thread, AT_FDCWD, path, _AT_REMOVEDIR)


@syscall("renameat", DIRECTORY_FD, PATH, DIRECTORY_FD, PATH)
@syscall("renameat2", DIRECTORY_FD, PATH, DIRECTORY_FD, PATH, _RENAME_FLAGS)
def renameat2(thread: "Thread", old_fd: int, old: str, new_fd: int, new: str, flags: int = 0) -> int:
    if flags > _EXCHANGE:
        raise GuestError(errno.EINVAL)
    source, destination = entry_at(thread, old_fd, old), entry_at(thread, new_fd, new)
    if flags == _EXCHANGE:
        names.exchange(source, destination)
    else:
        names.rename(source, destination, replace=flags != _NOREPLACE)
    return 0


@syscall("rename", PATH, PATH)
def rename(thread: "Thread", old: str, new: str) -> int:
    return renameat2(thread, AT_FDCWD, old, AT_FDCWD, new)


def _enter(thread: "Thread", inode: Inode) -> int:
    if not isinstance(inode, Directory):
        raise GuestError(errno.ENOTDIR)
    inode.check(MAY_EXECUTE)
    thread.directories.cwd = inode
    return 0


@syscall("chdir", PATH)
def chdir(thread: "Thread", path: str) -> int:
    return _enter(thread, thread.directories.lookup(path))


@syscall("fchdir", FD)
def fchdir(thread: "Thread", fd: int) -> int:
    return _enter(thread, thread.descriptors[fd].inode)


@syscall("getcwd", BYTES_OUT, SIZE)
def getcwd(thread: "Thread", address: int, size: int) -> int:
    cwd = thread.directories.cwd
    if cwd.removed:
        raise GuestError(errno.ENOENT)
    path = os.fsencode(cwd.path) + b"\0"
    if len(path) > min(size, _PATH_MAX):
        raise GuestError(errno.ENAMETOOLONG if len(path) > _PATH_MAX else errno.ERANGE)
    thread.memory.write(address, path)
    return len(path)


@syscall("umask", MODE)
def umask(thread: "Thread", mask: int) -> int:
    old, thread.directories.umask = thread.directories.umask, mask & 0o777
    return old
