"""The machine for AArch64."""

from emusandbox.machine.aarch64.cpu import Aarch64Machine as MACHINE

__all__ = ["MACHINE"]
