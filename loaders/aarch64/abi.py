"""What the header of an AArch64 file says about it: no more than any ELF file's."""

from emusandbox.loaders.elf import Elf
from emusandbox.loaders.plain_abi import declared_features, hard_float, unsupported

__all__ = ["declared_features", "hard_float", "interpreter", "unsupported"]


def interpreter(elf: Elf, musl: bool) -> str:
    return "/lib/ld-musl-aarch64.so.1" if musl else "/lib/ld-linux-aarch64.so.1"
