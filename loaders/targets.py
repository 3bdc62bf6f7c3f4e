"""The way from an architecture to the loaders' folder for it. Each folder has the same modules."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Literal

from emusandbox.cpus import Architecture

__all__ = ["target_module"]


@cache
def target_module(architecture: Architecture, part: Literal["abi", "relocations", "syntax"]) -> ModuleType:
    """One part of an architecture's support, imported when it is first needed."""
    return import_module(f"emusandbox.loaders.{architecture.name.replace('-', '_')}.{part}")
