"""What CPUID says of a core. All of it follows from the core's features."""

from struct import unpack

from emusandbox.cpus.core import Core

__all__ = ["cpuid", "flags"]

_EXTENDED = 0x80000000
# By leaf and register: each bit's name in /proc/cpuinfo, and the feature that sets it.
_BITS = {
    (1, 3): {
        0: "fpu", 4: "tsc", 5: "msr", 6: "pae", 8: "cx8", 15: "cmov", 19: "clflush", 23: "mmx", 24: "fxsr", 25: "sse",
        26: "sse2",
    },
    (_EXTENDED + 1, 3): {11: "syscall", 20: "nx", 27: "rdtscp=rdtscp", 29: "lm"},
    (1, 2): {
        0: "pni=sse3", 1: "pclmulqdq=pclmul", 9: "ssse3=ssse3", 12: "fma=fma", 13: "cx16=cx16", 19: "sse4_1=sse4.1",
        20: "sse4_2=sse4.2", 22: "movbe=movbe", 23: "popcnt=popcnt", 25: "aes=aes", 26: "xsave=xsave",
        27: "osxsave=xsave", 28: "avx=avx", 29: "f16c=f16c", 30: "rdrand=rdrnd",
    },
    (_EXTENDED + 1, 2): {0: "lahf_lm=sahf", 5: "abm=lzcnt", 6: "sse4a=sse4a"},
    (7, 1): {
        3: "bmi1=bmi", 5: "avx2=avx2", 8: "bmi2=bmi2", 16: "avx512f=avx512f", 18: "rdseed=rdseed", 19: "adx=adx",
        29: "sha_ni=sha",
    },
}  # fmt: skip
_CACHES = ((1, 1, 8, 64), (2, 1, 8, 64), (3, 2, 16, 4096))  # type, level, ways and sets, with lines of 64 bytes


def flags(core: Core) -> list[str]:
    return [name for place in _BITS for name in _present(core, place).values()]


def cpuid(core: Core, leaf: int, subleaf: int) -> list[int]:
    """eax, ebx, ecx and edx."""
    identity, registers = core.identity, [0, 0, 0, 0]
    if leaf == 0:
        first, third, second = unpack("<3I", (identity.vendor or "GenuineIntel").encode())
        registers = [7, first, second, third]
    elif leaf == 1:
        family = min(identity.family, 15) << 8 | max(identity.family - 15, 0) << 20
        registers[:2] = identity.model >> 4 << 16 | family | (identity.model & 15) << 4 | identity.stepping, 0x10800
    elif leaf == 2:
        registers[0] = 0xFF01  # the caches are described by leaf 4
    elif leaf == 4 and subleaf < len(_CACHES):
        kind, level, ways, sets = _CACHES[subleaf]
        registers[:3] = 0x100 | level << 5 | kind, ways - 1 << 22 | 63, sets - 1
    elif leaf == _EXTENDED:
        registers[0] = _EXTENDED + 8
    elif _EXTENDED + 2 <= leaf <= _EXTENDED + 4:
        registers = list(unpack("<12I", core.model.encode()[:47].ljust(48, b"\0")))[4 * (leaf - _EXTENDED - 2) :][:4]
    elif leaf == _EXTENDED + 8:
        registers[0] = 48 << 8 | 40  # address bits
    for index in range(4) if leaf != 7 or not subleaf else ():
        registers[index] |= sum(1 << bit for bit in _present(core, (leaf, index)))
    return registers


def _present(core: Core, place: tuple[int, int]) -> dict[int, str]:
    named = {bit: text.partition("=") for bit, text in _BITS.get(place, {}).items()}
    return {bit: name for bit, (name, _, feature) in named.items() if core.has(feature or "v1")}
