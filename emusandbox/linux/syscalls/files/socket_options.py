"""getsockopt and setsockopt."""

import struct
from typing import TYPE_CHECKING

from emusandbox.linux import errno
from emusandbox.linux.arguments import ADDRESS, FD, INT, choice
from emusandbox.linux.clock import SECOND
from emusandbox.linux.errno import GuestError
from emusandbox.linux.fs.unix import BUFFER_SIZE, Socket
from emusandbox.linux.syscall import Unimplemented, syscall
from emusandbox.linux.syscalls.files.sockets import AF_UNIX, socket_of

if TYPE_CHECKING:
    from emusandbox.linux.thread import Thread

__all__ = ["SOL_SOCKET", "SO_PASSCRED"]

SOL_SOCKET = 1
SO_PASSCRED = 16

_TYPE, _ERROR, _SNDBUF, _RCVBUF, _LINGER, _PEERCRED, _ACCEPTCONN, _PROTOCOL, _DOMAIN = 3, 4, 7, 8, 13, 17, 30, 38, 39
_SWITCHES = (2, 5, 6, 9, 10, 15, SO_PASSCRED)  # the rest, such as SO_REUSEADDR, do nothing for Unix sockets
_TIMEOUTS = {20: ("receive", "ll"), 21: ("send", "ll"), 66: ("receive", "qq"), 67: ("send", "qq")}
_SEND_BUFFER_MIN, _RECEIVE_BUFFER_MIN = 4480, 2240
_LAST_OPTION = 75
_LEVEL = choice({SOL_SOCKET: "SOL_SOCKET"})
_LACKS = "the common options of SOL_SOCKET"


def _socket(thread: "Thread", fd: int, level: int) -> Socket:
    socket = socket_of(thread, fd)
    if level != SOL_SOCKET:
        raise GuestError(errno.EOPNOTSUPP)
    return socket


def _unknown(option: int) -> GuestError:
    if 0 < option <= _LAST_OPTION and option not in (_TYPE, _ERROR, _PEERCRED, _ACCEPTCONN, _PROTOCOL, _DOMAIN):
        return Unimplemented(f"socket option {option}", errno.ENOPROTOOPT)
    return GuestError(errno.ENOPROTOOPT)


def _value(thread: "Thread", socket: Socket, option: int) -> bytes:
    if option in _TIMEOUTS:
        direction, layout = _TIMEOUTS[option]
        return thread.process.abi.layout(layout).pack(*divmod(getattr(socket.timeouts, direction) // 1000, 10**6))
    if option == _PEERCRED:
        user = socket.files.user
        return struct.pack("<iii", socket.peer.pid, *user) if socket.peer else struct.pack("<iii", 0, -1, -1)
    if option == _LINGER or option in _SWITCHES:
        return socket.options.get(option, bytes(8 if option == _LINGER else 4))
    numbers = {
        _TYPE: socket.kind,
        _SNDBUF: socket.send_buffer,
        _RCVBUF: socket.receive_buffer,
        _ACCEPTCONN: socket.backlog is not None,
        _PROTOCOL: 0,
        _DOMAIN: AF_UNIX,
    }
    if option not in numbers and option != _ERROR:
        raise _unknown(option)
    return struct.pack("<i", socket.take_error() if option == _ERROR else numbers[option])


@syscall("getsockopt", FD, _LEVEL, INT, ADDRESS, ADDRESS, partial=f"only {_LACKS}")
def getsockopt(thread: "Thread", fd: int, level: int, option: int, address: int, size_address: int) -> int:
    socket, (room,) = _socket(thread, fd, level), thread.unpack("i", size_address)
    if room < 0:
        raise GuestError(errno.EINVAL)
    value = _value(thread, socket, option)[:room]
    thread.memory.write(address, value)
    thread.pack("i", size_address, len(value))
    return 0


@syscall("setsockopt", FD, _LEVEL, INT, ADDRESS, INT, partial=f"only {_LACKS}")
def setsockopt(thread: "Thread", fd: int, level: int, option: int, address: int, size: int) -> int:
    socket = _socket(thread, fd, level)
    layout = _TIMEOUTS[option][1] if option in _TIMEOUTS else "ii" if option == _LINGER else "I"
    if size < thread.process.abi.layout(layout).size:
        raise GuestError(errno.EINVAL)
    value, *rest = thread.unpack(layout, address)
    if option in _TIMEOUTS:
        if not 0 <= rest[0] < 10**6:
            raise GuestError(errno.EDOM)
        nanoseconds = 1 if value < 0 else min(value, 0x7FFFFFFF) * SECOND + rest[0] * 1000
        socket.timeouts = socket.timeouts._replace(**{_TIMEOUTS[option][0]: nanoseconds})
    elif option == _SNDBUF:
        socket.send_buffer = max(2 * min(value, BUFFER_SIZE), _SEND_BUFFER_MIN)
    elif option == _RCVBUF:
        socket.receive_buffer = max(2 * min(value, BUFFER_SIZE), _RECEIVE_BUFFER_MIN)
    elif option == _LINGER or option in _SWITCHES:
        socket.options[option] = struct.pack(f"<{layout}", bool(value), *rest)
    else:
        raise _unknown(option)
    return 0
