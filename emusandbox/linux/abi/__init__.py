"""What differs between architectures in how a program and the kernel talk."""

from functools import cache
from importlib import import_module

from emusandbox.cpus import Architecture, Core, all_cores
from emusandbox.linux.abi.base import Abi, SignalFrame
from emusandbox.state import Memory

__all__ = ["Abi", "SignalFrame", "abi_of", "core_for_auxv"]

_AT_PLATFORM, _AT_HWCAP = 15, 16


@cache
def abi_of(core: Core) -> Abi:
    abi: Abi = import_module(f"{__name__}.{core.architecture.name.replace('-', '_')}").ABI(core)
    return abi


def core_for_auxv(architecture: Architecture, auxv: dict[int, int], memory: Memory) -> Core | None:
    """The bundled core that is nearest to how a kernel described its own. The newest wins a tie."""
    platform = memory.peek(auxv.get(_AT_PLATFORM, 0), 3) or b""

    def distance(core: Core) -> tuple[bool, int]:
        abi = abi_of(core)
        return not abi.platform.encode().startswith(platform), (abi.capabilities()[0] ^ auxv[_AT_HWCAP]).bit_count()

    return min(reversed(all_cores(architecture)), key=distance) if _AT_HWCAP in auxv else None
