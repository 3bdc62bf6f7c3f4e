"""The machine for 32-bit ARM."""

from emusandbox.machine.arm.cpu import ArmMachine

__all__ = ["ArmMachine"]
