"""Unix-domain sockets. They reach only other guests."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from stat import S_IFSOCK
from typing import TYPE_CHECKING, NamedTuple

from emusandbox.linux import errno
from emusandbox.linux.errno import GuestError
from emusandbox.linux.fs import flags as f
from emusandbox.linux.fs.flags import Bytes
from emusandbox.linux.fs.inode import Inode
from emusandbox.linux.fs.open_file import OpenFile

if TYPE_CHECKING:
    from emusandbox.linux.fs.filesystem import FileSystem

__all__ = ["BUFFER_SIZE", "DATAGRAM", "SEQUENCED", "STREAM", "Message", "Socket"]

STREAM, DATAGRAM, SEQUENCED = 1, 2, 5

BUFFER_SIZE = 180_224  # Linux's default on a 32-bit machine
_OVERHEAD = 448  # what each message is charged besides its bytes
_BACKLOG_MAX = 4096
_STRANGERS_MAX = 10  # datagrams queued by senders that are not the peer


@dataclass(slots=True)
class Message:
    data: bytes
    sender: bytes = b""  # its address
    pid: int = 0
    files: Sequence[OpenFile] = ()  # each held by the message

    def release(self) -> None:
        files, self.files = self.files, ()
        for file in files:
            file.release()


class _Timeouts(NamedTuple):
    receive: int = 0
    send: int = 0


class Socket(OpenFile):
    can_wait = True
    peer: "Socket | None" = None
    address = b""  # the path, or a NUL and an abstract name
    backlog: int | None = None  # set once it listens
    send_buffer = receive_buffer = BUFFER_SIZE
    timeouts = _Timeouts()
    error = 0
    closed = no_more_input = no_more_output = False
    _key: object = None
    _queued = _arrivals = 0

    def __init__(self, files: "FileSystem", kind: int, flags: int, pid: int) -> None:
        super().__init__(Inode(files.anonymous, S_IFSOCK | 0o777), f.O_RDWR | flags & f.O_NONBLOCK)
        self.inode.label, self.inode.unseen_links = f"socket:[{self.inode.number}]", 1
        self.files = files
        self.kind = kind
        self.is_stream = kind == STREAM
        self.pid = pid  # of its maker, as the peer's SO_PEERCRED tells
        self.options: dict[int, bytes] = {}  # that are kept and change nothing
        self._queue: deque[Message] = deque()
        self._callers: deque[Socket] = deque()

    def bind(self, address: bytes, key: object) -> None:
        self.address, self._key = address, key
        self.files.bound_sockets[key] = self

    def listen(self, backlog: int) -> None:
        if self.kind == DATAGRAM:
            raise GuestError(errno.EOPNOTSUPP)
        if not self.address or self.peer:
            raise GuestError(errno.EINVAL)
        self.backlog = min(backlog & 0xFFFFFFFF, _BACKLOG_MAX)

    def connect(self, target: "Socket") -> bool:
        """False if the listener's backlog is full."""
        if self.kind == DATAGRAM:
            self._check_welcome(target)
            self.peer = target
            return True
        if target.backlog is None or target.no_more_input:
            raise GuestError(errno.ECONNREFUSED)
        if self.peer or self.backlog is not None:
            raise GuestError(errno.EISCONN if self.peer else errno.EINVAL)
        if len(target._callers) > target.backlog:
            return False
        served = Socket(self.files, self.kind, 0, target.pid)
        served.address, served.peer, self.peer = target.address, self, served
        served.options = dict(target.options)
        target._callers.append(served)
        target._arrivals += 1
        return True

    def accept(self) -> "Socket | None":
        if self.kind == DATAGRAM:
            raise GuestError(errno.EOPNOTSUPP)
        if self.backlog is None or (self.no_more_input and not self._callers):
            raise GuestError(errno.EINVAL)
        return self._callers.popleft() if self._callers else None

    def shut_down(self, reading: bool, writing: bool) -> None:
        self.no_more_input |= reading
        self.no_more_output |= writing
        if self.peer and self.kind != DATAGRAM:
            self.peer.no_more_output |= reading
            self.peer.no_more_input |= writing

    def close(self) -> None:
        self.closed = True
        self.shut_down(reading=True, writing=True)
        if self._key is not None:
            del self.files.bound_sockets[self._key]
        if self.peer and self._queue and self.kind != DATAGRAM:
            self.peer.error = errno.ECONNRESET
        for served in self._callers:
            served._queue.append(Message(b""))  # a connection never accepted is reset too
            served.close()
        while self._queue:
            self._queue.popleft().release()

    def send(self, data: Bytes, target: "Socket | None" = None, files: Sequence[OpenFile] = ()) -> int | None:
        """How much was sent, or None if there is no room yet."""
        target = self._destination(target, len(data))
        room = self._room_at(target)
        if self.kind == STREAM and not data:
            return 0
        if room <= 0:
            return None
        data = bytes(data[: max(room, _OVERHEAD)] if self.kind == STREAM else data)
        for file in files:
            file.hold()
        target._queue.append(Message(data, self.address, self.files.kernel.running.process.pid, files))
        target._queued += len(data) + _OVERHEAD
        target._arrivals += 1
        return len(data)

    def receive(self, size: int, peek: bool = False) -> Message | None:
        """The next message, which the caller releases. A datagram comes whole, even if it is longer than `size`."""
        if self.kind != DATAGRAM and not self.peer:
            raise GuestError(errno.EINVAL if self.kind == STREAM else errno.ENOTCONN)
        if not self._queue:
            if number := self.take_error():
                raise GuestError(number)
            return Message(b"") if self.no_more_input else None
        first, parts, files = self._queue[0], [], list[OpenFile]()
        for message in self._queue:
            parts.append(message.data[:size] if self.kind == STREAM else message.data)
            size -= len(parts[-1])
            files += message.files
            if self.kind != STREAM or size <= 0 or files:
                break
        for file in files:
            file.hold()
        if not peek:
            self._consume(parts)
        return Message(b"".join(parts), first.sender, first.pid, files)

    def take_error(self) -> int:
        number, self.error = self.error, 0
        return number

    def read(self, size: int, peek: bool = False) -> bytes | None:
        message = self.receive(size, peek) if size else Message(b"")
        if message:
            message.release()
        return message.data[:size] if message else None

    def peek(self, size: int) -> bytes | None:
        return self.read(size, peek=True)

    def write(self, data: Bytes) -> int | None:
        return self.send(data)

    def available(self) -> int:
        if self.backlog is not None:
            raise GuestError(errno.EINVAL)
        sizes = [len(message.data) for message in self._queue]
        return sum(sizes[:1] if self.kind == DATAGRAM else sizes)

    def poll(self) -> int:
        events = f.READABLE if self._queue or self._callers else 0
        events |= (f.POLLERR if self.error else 0) | (f.READABLE | f.POLLRDHUP if self.no_more_input else 0)
        if self.backlog is not None:
            return events
        if (self.no_more_input and self.no_more_output) or (self.kind != DATAGRAM and not self.peer):
            events |= f.POLLHUP
        if not self.peer or self.peer.closed or self._room_at(self.peer) >= self.send_buffer * 3 // 4:
            events |= f.WRITABLE | 0x200  # with POLLWRBAND
        return events

    def wakeups(self) -> int:
        return self._arrivals

    def patience(self, writing: bool) -> int | None:
        return self.timeouts[writing] or None

    def _destination(self, target: "Socket | None", size: int) -> "Socket":
        target = target or self.peer
        if not target:
            raise GuestError(errno.ENOTCONN)
        if self.kind != STREAM and size > self.send_buffer - 32:
            raise GuestError(errno.EMSGSIZE)
        if self.kind == DATAGRAM and target.closed:
            self.peer = None
            raise GuestError(errno.ECONNREFUSED)
        if self.no_more_output or target.no_more_input:
            raise GuestError(errno.EPIPE)
        self._check_welcome(target)
        return target

    def _check_welcome(self, target: "Socket") -> None:
        if target.peer not in (None, self):
            raise GuestError(errno.EPERM)

    def _room_at(self, target: "Socket") -> int:
        if target.peer is not self and len(target._queue) > _STRANGERS_MAX:
            return 0
        return self.send_buffer - target._queued

    def _consume(self, parts: list[bytes]) -> None:
        for part in parts:
            message = self._queue[0]
            message.release()
            message.data = message.data[len(part) :]
            self._queued -= len(part)
            if not message.data:
                self._queue.popleft()
                self._queued -= _OVERHEAD
