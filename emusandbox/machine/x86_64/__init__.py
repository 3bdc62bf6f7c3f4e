"""The machine for x86-64."""

from emusandbox.machine.x86_64.cpu import X86Machine as MACHINE

__all__ = ["MACHINE"]
