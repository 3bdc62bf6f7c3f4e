"""What the header of an AArch64 file says about it: no more than any ELF file's."""

from emusandbox.loaders.plain_abi import declared_features, hard_float, unsupported

__all__ = ["declared_features", "hard_float", "unsupported"]
