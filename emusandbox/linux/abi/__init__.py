"""What differs between architectures in how a program and the kernel talk."""

from functools import cache
from importlib import import_module

from emusandbox.cpus import Core
from emusandbox.linux.abi.base import Abi, SignalFrame

__all__ = ["Abi", "SignalFrame", "abi_of"]


@cache
def abi_of(core: Core) -> Abi:
    abi: Abi = import_module(f"{__name__}.{core.architecture.name.replace('-', '_')}").ABI(core)
    return abi
