"""The host code in glue.s, ready to call, and the cells that it shares with Python."""

import ctypes
import mmap

from emusandbox.errors import HostError

__all__ = ["ABORTED", "CODE", "ENTRIES", "TRAPPED", "Shared", "shared"]

CODE = bytes.fromhex(
    "eb56cccccccccccceb62cccccccccccce97e000000cccccce98a000000cccccce98a000000cccccce997000000cccccce9eb000000cccccc"
    "e9ed000000cccccce9ef000000cccccce9f1000000cccccceb19cccccccccccc48833da00f0000007e1189f6482935950f0000c3c605950f"
    "00000150488b3d9d0f0000ff15cf0f000058488b3424488b3d930f0000ff25c50f0000803d760f00000075020f0bc605630f000002ebcc89"
    "f7ff25990f00005756504889f7ff15850f0000585e5fff25a40f0000575652514150488b3d570f00004c89c6ff15860f00004158595a5e5f"
    "4885c074354c8b0d4c0f00006642837c0802017425460fb70c084189d2442b104539ca7315488b05240f0000c700010000004c89c6e96cff"
    "ffffff25500f00004183c870ff254e0f00004183c870ff254c0f00004183c820ff254a0f00004183c820ff25480f0000"
)
TRAPPED, ABORTED = 1, 2  # values of `Shared.reason`


class Shared(ctypes.Structure):
    """What the host code knows of the engine that is running."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("remaining", "reason", "running", "uc", "cpu", "tcg", "next_flags", "size_offset"),
            *("on_translation", "on_interrupt", "emu_stop", "loop_exit", "block_lookup", "gen_code", "invalidate"),
            *("load32", "store32", "load64", "store64"),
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
        )
    )
}
