"""The machine for 32-bit ARM."""

from emusandbox.machine.arm.cpu import ArmMachine as MACHINE

__all__ = ["MACHINE"]
