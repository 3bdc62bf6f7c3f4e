"""The system registers that Linux lets a program read, or reads for it."""

from emusandbox.cpus import Core

__all__ = ["CACHE_LINE", "cleans_by_itself", "read_system_register"]

CACHE_LINE = 64
_COUNTER_HERTZ = 24_000_000
# The fields of ID_AA64ISAR0_EL1 and ID_AA64ISAR1_EL1: each feature's shift and value.
_ISAR0 = {"aes": (4, 2), "sha2": (8, 0x11), "crc": (16, 1), "lse": (20, 2), "rdm": (28, 1), "dotprod": (44, 1)}
_ISAR1 = {"dcpop": (0, 1), "jscvt": (12, 1), "fcma": (16, 1), "rcpc": (20, 1)}


def cleans_by_itself(core: Core) -> bool:
    """CTR_EL0.IDC: whether new code needs no cleaning of the data cache. The ARMv8.2 cores have it."""
    return core.has("v8.2")


def read_system_register(core: Core, word: int, nanoseconds: int) -> int:
    """What an MRS gives."""
    identity, half = core.identity, core.has("fp16")
    main_id = identity.implementer << 24 | identity.variant << 20 | 15 << 16 | identity.part << 4 | identity.revision
    first, second = (
        sum(value << at for name, (at, value) in each.items() if core.has(name)) for each in (_ISAR0, _ISAR1)
    )
    return {
        0xD5380000: main_id,
        0xD53800A0: 1 << 31,  # MPIDR_EL1
        0xD5380400: 0x11 | (half if core.has("fp") else 15) << 16 | (half if core.has("simd") else 15) << 20,  # PFR0
        0xD5380500: 6,  # ID_AA64DFR0_EL1
        0xD5380600: first,
        0xD5380620: second,
        0xD5380700: 0xFF000000,  # ID_AA64MMFR0_EL1
        0xD53B0020: 0x8444C004 | cleans_by_itself(core) << 28,  # CTR_EL0
        0xD53BE000: _COUNTER_HERTZ,
        0xD53BE040: nanoseconds * _COUNTER_HERTZ // 10**9,
    }.get(word & ~31, 0)
