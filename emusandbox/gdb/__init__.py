"""A stub for gdb's remote protocol, on loopback only."""

from emusandbox.gdb.debugger import Debugger

__all__ = ["Debugger"]
