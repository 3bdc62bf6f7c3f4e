"""The host code in glue.s, ready to call, and the cells that it shares with Python."""

import ctypes
import mmap

from emusandbox.errors import HostError

__all__ = ["ABORTED", "CODE", "ENTRIES", "OUTDATED", "TRAPPED", "Shared", "shared"]

CODE = bytes.fromhex(
    "eb76cccccccccccce97f000000cccccce99e000000cccccce9da000000cccccce9da000000cccccce9e7000000cccccce93b010000cccccc"
    "e93d010000cccccce93f010000cccccce941010000cccccceb39cccccccccccceb6dcccccccccccceb72cccccccccccce97f000000cccccc"
    "e97d000000cccccc48833d800f0000007e1189f6482935750f0000c3c605750f00000150488b3d7d0f0000ff15af0f000058488b3424488b"
    "3d730f0000ff25a50f0000803d560f00000075020f0bc605430f000002ebcc488b05ca0f0000f6000f75b9c3488b37488b4f084883c710f3"
    "a674a8c6051e0f000003eba74c890424eb9abe0001000089f7ff25490f00005756504889f7ff15350f0000585e5fff25540f000057565251"
    "4150488b3d070f00004c89c6ff15360f00004158595a5e5f4885c074354c8b0dfc0e00006642837c0802017425460fb70c084189d2442b10"
    "4539ca7315488b05d40e0000c700010000004c89c6e93cffffffff25000f00004183c870ff25fe0e00004183c870ff25fc0e00004183c820"
    "ff25fa0e00004183c820ff25f80e0000"
)
TRAPPED, ABORTED, OUTDATED = 1, 2, 3  # values of `Shared.reason`


class Shared(ctypes.Structure):
    """What the host code knows of the engine that is running."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("remaining", "reason", "running", "uc", "cpu", "tcg", "next_flags", "size_offset"),
            *("on_translation", "on_interrupt", "emu_stop", "loop_exit", "block_lookup", "gen_code", "invalidate"),
            *("load32", "store32", "load64", "store64", "stack_pointer"),
        )
    )


_pages = mmap.mmap(-1, 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
_pages.write(CODE)
shared = Shared.from_buffer(_pages, mmap.PAGESIZE)
_start = ctypes.addressof(shared) - mmap.PAGESIZE
if ctypes.CDLL(None).mprotect(ctypes.c_void_p(_start), mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
    raise HostError("this host forbids executable memory, which the engine needs; allow it for Python")

ENTRIES = {
    name: _start + 8 * index
    for index, name in enumerate(
        (
            *("tick", "trap", "escape", "interrupt", "translate", "patch"),
            *("align_load32", "align_store32", "align_load64", "align_store64", "nothing"),
            *("check_stack", "verify", "misaligned", "syscall"),
        )
    )
}
