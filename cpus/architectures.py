"""The architectures that we model."""

from emusandbox.cpus.architecture import Architecture
from emusandbox.cpus.arm import ARM

__all__ = ["ARCHITECTURES"]

ARCHITECTURES: dict[str, Architecture] = {each.name: each for each in (ARM,)}
