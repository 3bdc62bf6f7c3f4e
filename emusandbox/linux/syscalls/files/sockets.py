"""Making, naming and connecting sockets. There is no network: only Unix sockets exist."""

import itertools
import os
from stat import S_IFSOCK
from typing import TYPE_CHECKING

from emusandbox.linux import errno
from emusandbox.linux.arguments import ADDRESS, FD, INT, choice, flags
from emusandbox.linux.errno import GuestError
from emusandbox.linux.fs import names
from emusandbox.linux.fs.flags import MAY_WRITE, O_CLOEXEC, O_NONBLOCK
from emusandbox.linux.fs.inode import Inode
from emusandbox.linux.fs.unix import DATAGRAM, SEQUENCED, STREAM, Socket
from emusandbox.linux.syscall import Wait, syscall
from emusandbox.linux.syscalls.files.opening import add_pair
from emusandbox.linux.syscalls.files.operands import allow_only, file_of
from emusandbox.linux.syscalls.files.waiting import block_on

if TYPE_CHECKING:
    from emusandbox.linux.thread import Thread

__all__ = ["AF_UNIX", "find_socket", "socket_of", "store_address"]

AF_UNIX = 1

_RAW = 3  # which for Unix sockets means datagrams
_ADDRESS_MAX = 110
_FAMILY = choice({AF_UNIX: "AF_UNIX", 2: "AF_INET", 10: "AF_INET6", 16: "AF_NETLINK"})
_OPTIONS = {O_CLOEXEC: "SOCK_CLOEXEC", O_NONBLOCK: "SOCK_NONBLOCK"}
_TYPE = flags(_OPTIONS, low={STREAM: "SOCK_STREAM", DATAGRAM: "SOCK_DGRAM", SEQUENCED: "SOCK_SEQPACKET"})
_ONLY_UNIX = "Unix sockets only: other families are EAFNOSUPPORT"


def socket_of(thread: "Thread", fd: int) -> Socket:
    return file_of(Socket, thread, fd, errno.ENOTSOCK)


def _read_address(thread: "Thread", address: int, size: int) -> bytes:
    """A path, a NUL and an abstract name, or nothing."""
    if not 2 <= size <= _ADDRESS_MAX or thread.unpack("H", address) != (AF_UNIX,):
        raise GuestError(errno.EINVAL)
    name = thread.memory.read(address + 2, size - 2)
    return name if name.startswith(b"\0") else name.partition(b"\0")[0]


def store_address(thread: "Thread", name: bytes, address: int, size_address: int) -> None:
    (room,) = thread.unpack("i", size_address)
    if room < 0:
        raise GuestError(errno.EINVAL)
    whole = AF_UNIX.to_bytes(2, "little") + name + b"\0" * (name[:1] not in b"\0")
    thread.memory.write(address, whole[:room])
    thread.pack("i", size_address, len(whole))


def find_socket(thread: "Thread", kind: int, address: int, size: int) -> Socket:
    name = _read_address(thread, address, size)
    if not name:
        raise GuestError(errno.EINVAL)
    key: object = (kind, name)
    if name[0]:
        key = inode = thread.directories.lookup(os.fsdecode(name))
        inode.check(MAY_WRITE)
    target = thread.kernel.files.bound_sockets.get(key)
    if not target or target.kind != kind:
        raise GuestError(errno.EPROTOTYPE if target else errno.ECONNREFUSED)
    return target


def _new_socket(thread: "Thread", family: int, style: int, protocol: int) -> Socket:
    allow_only(style, 0xF | O_CLOEXEC | O_NONBLOCK)
    kind = DATAGRAM if style & 0xF == _RAW else style & 0xF
    if family != AF_UNIX:
        raise GuestError(errno.EAFNOSUPPORT)
    if protocol not in (0, AF_UNIX):
        raise GuestError(errno.EPROTONOSUPPORT)
    if kind not in (STREAM, DATAGRAM, SEQUENCED):
        raise GuestError(errno.EINVAL if kind > 10 else errno.ESOCKTNOSUPPORT)
    return Socket(thread.kernel.files, kind, style, thread.process.pid)


@syscall("socket", _FAMILY, _TYPE, INT, partial=_ONLY_UNIX)
def socket(thread: "Thread", family: int, style: int, protocol: int) -> int:
    return thread.descriptors.add(_new_socket(thread, family, style, protocol), style & O_CLOEXEC)


@syscall("socketpair", _FAMILY, _TYPE, INT, ADDRESS)
def socketpair(thread: "Thread", family: int, style: int, protocol: int, address: int) -> int:
    first, second = (_new_socket(thread, family, style, protocol) for _ in range(2))
    first.peer, second.peer = second, first
    return add_pair(thread, address, first, second, style)


@syscall("bind", FD, ADDRESS, INT)
def bind(thread: "Thread", fd: int, address: int, size: int) -> int:
    socket, bound = socket_of(thread, fd), thread.kernel.files.bound_sockets
    name = _read_address(thread, address, size)
    if socket.address:
        raise GuestError(errno.EINVAL)
    automatic = (b"\0%05x" % number for number in itertools.count())
    name = name or next(name for name in automatic if (socket.kind, name) not in bound)
    entry = thread.directories.resolve(os.fsdecode(name)) if name[0] else None
    if entry.inode if entry else (socket.kind, name) in bound:
        raise GuestError(errno.EADDRINUSE)
    mode = S_IFSOCK | 0o777 & ~thread.directories.umask
    socket.bind(name, names.create(entry, Inode(entry.parent.volume, mode)) if entry else (socket.kind, name))
    return 0


@syscall("listen", FD, INT)
def listen(thread: "Thread", fd: int, backlog: int) -> int:
    socket_of(thread, fd).listen(backlog)
    return 0


@syscall("connect", FD, ADDRESS, INT)
def connect(thread: "Thread", fd: int, address: int, size: int) -> int | Wait:
    socket = socket_of(thread, fd)
    if socket.kind == DATAGRAM and size >= 2 and thread.unpack("H", address) == (0,):
        socket.peer = None
        return 0
    target = find_socket(thread, socket.kind, address, size)
    return block_on(thread, socket, "connecting", lambda: 0 if socket.connect(target) else None, writing=True)


@syscall("accept", FD, ADDRESS, ADDRESS)
@syscall("accept4", FD, ADDRESS, ADDRESS, flags(_OPTIONS))
def accept4(thread: "Thread", fd: int, address: int, size_address: int, flags: int = 0) -> int | Wait:
    allow_only(flags, O_CLOEXEC | O_NONBLOCK)
    listener = socket_of(thread, fd)

    def attempt() -> int | None:
        number = thread.descriptors.free_number()
        served = listener.accept()
        if not served:
            return None
        served.flags |= flags & O_NONBLOCK
        served.hold()
        try:
            if address and served.peer:
                store_address(thread, served.peer.address, address, size_address)
            return thread.descriptors.put(number, served, flags & O_CLOEXEC)
        finally:
            served.release()

    return block_on(thread, listener, "accepting a connection on", attempt)


@syscall("getsockname", FD, ADDRESS, ADDRESS)
def getsockname(thread: "Thread", fd: int, address: int, size_address: int) -> int:
    store_address(thread, socket_of(thread, fd).address, address, size_address)
    return 0


@syscall("getpeername", FD, ADDRESS, ADDRESS)
def getpeername(thread: "Thread", fd: int, address: int, size_address: int) -> int:
    peer = socket_of(thread, fd).peer
    if not peer:
        raise GuestError(errno.ENOTCONN)
    store_address(thread, peer.address, address, size_address)
    return 0


@syscall("shutdown", FD, choice({0: "SHUT_RD", 1: "SHUT_WR", 2: "SHUT_RDWR"}))
def shutdown(thread: "Thread", fd: int, how: int) -> int:
    socket = socket_of(thread, fd)
    if not 0 <= how <= 2:
        raise GuestError(errno.EINVAL)
    socket.shut_down(reading=how != 1, writing=how != 0)
    return 0
