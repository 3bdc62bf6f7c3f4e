"""A CPU and an address space that behave as a given core's do. The only layer that touches the engine."""

from emusandbox.cpus import Core
from emusandbox.machine import stops
from emusandbox.machine.base import Context, Machine
from emusandbox.machine.memory import AddressSpace, BadAddress
from emusandbox.machine.physical import SharedPages

__all__ = ["AddressSpace", "BadAddress", "Context", "Machine", "SharedPages", "create_machine", "stops"]


def create_machine(core: Core) -> Machine:
    """A machine with nothing mapped. Closing it makes the next one quick to create."""
    from emusandbox.machine.arm import ArmMachine

    return ArmMachine(core)
