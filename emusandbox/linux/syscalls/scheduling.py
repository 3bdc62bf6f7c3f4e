"""Scheduling, as on a machine with one CPU."""

from typing import TYPE_CHECKING

from emusandbox.linux import errno
from emusandbox.linux.arguments import ADDRESS, INT, TIMESPEC, TIMESPEC64, UINT, TimePointer
from emusandbox.linux.errno import GuestError
from emusandbox.linux.fs.proc_process import TICK
from emusandbox.linux.syscall import refuse, syscall
from emusandbox.linux.syscalls.identity import process_of

if TYPE_CHECKING:
    from emusandbox.linux.thread import Thread

__all__: list[str] = []

_REAL_TIME, _ORDINARY = (1, 2), (0, 3, 5)
_RESET_ON_FORK = 1 << 30
_BARRIERS = 0x7F  # the commands of membarrier, up to those that synchronise the cores


@syscall("sched_yield")
def sched_yield(thread: "Thread") -> int:
    thread.kernel.reschedule()
    return 0


@syscall("sched_getaffinity", INT, UINT, ADDRESS)
def sched_getaffinity(thread: "Thread", pid: int, size: int, address: int) -> int:
    word = thread.process.abi.word_size
    if not size or size % word:
        raise GuestError(errno.EINVAL)
    process_of(thread, pid)
    thread.pack("L", address, 1)
    return word


@syscall("sched_setaffinity", INT, UINT, ADDRESS)
def sched_setaffinity(thread: "Thread", pid: int, size: int, address: int) -> int:
    process_of(thread, pid)
    if not size or not thread.unpack("B", address)[0] & 1:
        raise GuestError(errno.EINVAL)
    return 0


@syscall("getcpu", ADDRESS, ADDRESS)
def getcpu(thread: "Thread", *addresses: int) -> int:
    for address in filter(None, addresses):
        thread.pack("I", address, 0)
    return 0


@syscall("sched_getscheduler", INT)
@syscall("sched_getparam", INT, ADDRESS)
def sched_getparam(thread: "Thread", pid: int, address: int | None = None) -> int:
    process_of(thread, pid)
    if address is not None:
        thread.pack("i", address, 0)
    return 0


@syscall("sched_setparam", INT, ADDRESS)
def sched_setparam(thread: "Thread", pid: int, address: int) -> int:
    return sched_setscheduler(thread, pid, 0, address)


@syscall("sched_setscheduler", INT, INT, ADDRESS, partial="the policy has no effect")
def sched_setscheduler(thread: "Thread", pid: int, policy: int, address: int) -> int:
    process_of(thread, pid)
    policy &= ~_RESET_ON_FORK
    if not address or not _lowest(thread, policy) <= thread.unpack("i", address)[0] <= _highest(thread, policy):
        raise GuestError(errno.EINVAL)
    if policy in _REAL_TIME:
        raise GuestError(errno.EPERM)
    return 0


@syscall("sched_get_priority_min", INT)
def _lowest(thread: "Thread", policy: int) -> int:
    if policy not in _REAL_TIME + _ORDINARY:
        raise GuestError(errno.EINVAL)
    return int(policy in _REAL_TIME)


@syscall("sched_get_priority_max", INT)
def _highest(thread: "Thread", policy: int) -> int:
    return 99 * _lowest(thread, policy)


@syscall("sched_rr_get_interval", INT, TIMESPEC._replace(output=True))
@syscall("sched_rr_get_interval_time64", INT, TIMESPEC64._replace(output=True))
def sched_rr_get_interval(thread: "Thread", pid: int, time: TimePointer) -> int:
    process_of(thread, pid)
    time.write(TICK)
    return 0


@syscall("getpriority", INT, INT)
def getpriority(thread: "Thread", which: int, who: int) -> int:
    if which not in (0, 1, 2):
        raise GuestError(errno.EINVAL)
    return 20 - process_of(thread, 0 if which else who).niceness


@syscall("setpriority", INT, INT, INT, partial="the priority has no effect")
def setpriority(thread: "Thread", which: int, who: int, niceness: int) -> int:
    if niceness < 20 - getpriority(thread, which, who):
        raise GuestError(errno.EACCES)
    process_of(thread, 0 if which else who).niceness = min(niceness, 19)
    return 0


@syscall("membarrier", INT, INT)
def membarrier(thread: "Thread", command: int, flags: int) -> int:
    if flags or command & ~_BARRIERS or command.bit_count() > 1:
        raise GuestError(errno.EINVAL)
    return 0 if command else _BARRIERS


refuse("sched_setattr sched_getattr ioprio_get ioprio_set", errno.ENOSYS, "as on a kernel built without it")
