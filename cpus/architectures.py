"""The architectures that we model."""

from emusandbox.cpus.aarch64 import AARCH64
from emusandbox.cpus.architecture import Architecture
from emusandbox.cpus.arm import ARM
from emusandbox.cpus.x86_64 import X86_64

__all__ = ["ARCHITECTURES"]

ARCHITECTURES: dict[str, Architecture] = {each.name: each for each in (ARM, AARCH64, X86_64)}
