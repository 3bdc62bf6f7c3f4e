"""What differs between architectures in how a program and the kernel talk."""

from functools import cache
from importlib import import_module

from emusandbox.cpus import Architecture, Core, all_cores
from emusandbox.linux.abi.base import Abi, SignalFrame

__all__ = ["Abi", "SignalFrame", "abi_of", "core_for_auxv"]

_AT_HWCAP = 16


@cache
def abi_of(core: Core) -> Abi:
    abi: Abi = import_module(f"{__name__}.{core.architecture.name.replace('-', '_')}").ABI(core)
    return abi


def core_for_auxv(architecture: Architecture, auxv: dict[int, int]) -> Core | None:
    """The bundled core whose capabilities are nearest to those that a kernel reported. The newest wins a tie."""
    if _AT_HWCAP not in auxv:
        return None
    cores = reversed(all_cores(architecture))
    return min(cores, key=lambda core: (abi_of(core).capabilities()[0] ^ auxv[_AT_HWCAP]).bit_count())
