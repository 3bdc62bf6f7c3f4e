"""What a process can ask about the machine, and its own limits and settings."""

import os
from typing import TYPE_CHECKING

from emusandbox.linux import errno, limits
from emusandbox.linux.arguments import ADDRESS, BYTES_OUT, HEX, INT, SIZE, UINT
from emusandbox.linux.clock import SECOND
from emusandbox.linux.errno import GuestError
from emusandbox.linux.syscall import Unimplemented, refuse, syscall
from emusandbox.linux.syscalls.identity import process_of
from emusandbox.state import PAGE_SIZE

if TYPE_CHECKING:
    from emusandbox.linux.thread import Thread

__all__: list[str] = []

_RANDOM_MAX = (1 << 25) - 1
_QUERY = 0xFFFFFFFF
_SET_NAME, _GET_NAME = 15, 16
# Options of prctl that change nothing here: the setter, its getter, and the value to start with.
_SETTINGS = ((4, 3, 1), (8, 7, 0), (29, 30, 50_000), (38, 39, 0), (41, 42, 0))
_ACCEPTED = (1, 21, 23, 27, 0x59616D61)  # the parent-death signal, seccomp mode, capabilities and ptracer: all none
_NOT_BUILT = (22, 35, 36, 47, 50, 51, 52, 53, 54, 55, 56, 0x53564D41)


@syscall("uname", ADDRESS)
def uname(thread: "Thread", address: int) -> int:
    kernel = thread.kernel
    fields = "Linux", kernel.hostname, kernel.release, "#1", thread.process.abi.machine_name, "(none)"
    thread.pack("65s" * 6, address, *map(str.encode, fields))
    return 0


@syscall("sysinfo", ADDRESS)
def sysinfo(thread: "Thread", address: int) -> int:
    kernel, word = thread.kernel, thread.process.abi.word_size
    total = kernel.memory_limit // PAGE_SIZE
    free = max(0, total - thread.memory.writable_size // PAGE_SIZE)
    uptime = kernel.clock.now // SECOND % (1 << 31)
    fields = uptime, 0, 0, 0, total, free, 0, 0, 0, 0, len(kernel.threads), 0, 0, PAGE_SIZE
    thread.pack(f"l9LH{word - 2}x2LI{8 if word == 4 else 4}x", address, *fields)
    return 0


@syscall("getrandom", BYTES_OUT, SIZE, UINT, partial="the bytes follow from the seed")
def getrandom(thread: "Thread", address: int, size: int, flags: int) -> int:
    if flags & ~7 or flags & 6 == 6:
        raise GuestError(errno.EINVAL)
    view = thread.memory.view(address, min(size, _RANDOM_MAX), True)
    view[:] = thread.kernel.random.randbytes(len(view))
    return len(view)


@syscall("personality", UINT)
def personality(thread: "Thread", wanted: int) -> int:
    space = thread.space
    previous = space.personality
    if wanted != _QUERY:
        space.personality = wanted
    return previous


@syscall("getrlimit ugetrlimit", UINT, ADDRESS)
def getrlimit(thread: "Thread", resource: int, address: int) -> int:
    largest = (1 << 8 * thread.process.abi.word_size) - 1
    thread.pack("LL", address, *(min(value, largest) for value in _exchange(thread, 0, resource, None)))
    return 0


@syscall("setrlimit", UINT, ADDRESS)
def setrlimit(thread: "Thread", resource: int, address: int) -> int:
    largest = (1 << 8 * thread.process.abi.word_size) - 1
    soft, hard = (limits.INFINITY if value == largest else value for value in thread.unpack("LL", address))
    _exchange(thread, 0, resource, (soft, hard))
    return 0


@syscall("prlimit64", INT, UINT, ADDRESS, ADDRESS, partial="only the limits on memory, stack and files are enforced")
def prlimit64(thread: "Thread", pid: int, resource: int, new: int, old: int) -> int:
    previous = _exchange(thread, pid, resource, thread.unpack("QQ", new) if new else None)
    if old:
        thread.pack("QQ", old, *previous)
    return 0


def _exchange(thread: "Thread", pid: int, resource: int, new: tuple[int, ...] | None) -> tuple[int, int]:
    process = process_of(thread, pid)
    if resource >= limits.RLIMIT_COUNT or (new and new[0] > new[1]):
        raise GuestError(errno.EINVAL)
    previous = process.limits[resource]
    if new and process.threads:
        soft, hard = new
        if hard > previous[1]:
            raise GuestError(errno.EPERM)
        process.limits[resource] = soft, hard
        if resource == limits.RLIMIT_NOFILE:
            process.descriptors.limit = soft
        elif resource == limits.RLIMIT_STACK:
            process.space.grow_stack(soft)
    return previous


@syscall("prctl", INT, HEX, partial="names and the settings that change nothing")
def prctl(thread: "Thread", option: int, value: int) -> int:
    process = thread.process
    if option == _SET_NAME:
        thread.name = os.fsdecode(thread.memory.string(value, 15))
        process.name = process.threads[0].name
    elif option == _GET_NAME:
        thread.pack("16s", value, os.fsencode(thread.name)[:15])
    elif option in _NOT_BUILT:
        raise GuestError(errno.EINVAL)
    elif option not in _ACCEPTED:
        setter, _, first = next((each for each in _SETTINGS if option in each[:2]), (None, 0, 0))
        if setter is None:
            raise Unimplemented(f"prctl with option {option}", errno.EINVAL)
        if option != setter:
            return process.settings.get(setter, first)
        process.settings[setter] = value
    return 0


refuse(
    "mount umount2 pivot_root chroot swapon swapoff reboot sethostname setdomainname init_module finit_module "
    "delete_module kexec_load kexec_file_load acct quotactl syslog vhangup iopl ioperm fsopen fsmount fsconfig fspick "
    "move_mount open_tree mount_setattr",
    errno.EPERM,
    "the guest is not privileged",
)
refuse(
    "seccomp bpf perf_event_open io_uring_setup io_uring_enter io_uring_register io_setup io_destroy io_submit "
    "io_cancel io_getevents add_key request_key keyctl landlock_create_ruleset",
    errno.ENOSYS,
    "as on a kernel built without it",
)
refuse("map_shadow_stack cachestat mseal statmount listmount", errno.ENOSYS, "it is newer than Linux 6.1")
