"""GNU-style assembly. Keystone gets one instruction at a time, with numbers only, since it mishandles all else."""

from emusandbox.loaders.assembly.layout import Assembled, assemble

__all__ = ["Assembled", "assemble"]
