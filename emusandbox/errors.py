"""Our own errors. A guest's fault is a result, never one of these.

A message is one line that names the cause and, where there is one, the remedy.
"""

import os
import sys

__all__ = [
    "CorruptFileError",
    "Error",
    "HostError",
    "InputError",
    "UnknownFormatError",
    "UnsupportedFileError",
    "check_host",
]


class Error(Exception):
    """The base of everything that emusandbox raises."""


class HostError(Error):
    """The engine cannot work on this host."""


class InputError(Error):
    """An argument, an option or a file is wrong."""


class UnknownFormatError(InputError):
    """A file is not of the format that was asked for."""


class CorruptFileError(InputError):
    """A file has the right format, but is truncated or contradicts itself."""


class UnsupportedFileError(InputError):
    """A file is sound, but uses something that we do not handle."""


def check_host() -> None:
    """Refuse another host before anything is imported that it lacks."""
    if sys.platform != "linux" or os.uname().machine != "x86_64":
        raise HostError("emusandbox runs on x86-64 Linux only; use a container or a virtual machine")
