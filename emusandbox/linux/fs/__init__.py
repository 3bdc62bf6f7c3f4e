"""The guest's files: its view of the host, an overlay for its writes, and all that a descriptor can refer to."""

from emusandbox.linux.fs.descriptors import Descriptors
from emusandbox.linux.fs.directories import Directories
from emusandbox.linux.fs.filesystem import FileSystem
from emusandbox.linux.fs.open_file import OpenFile
from emusandbox.linux.fs.regular import RegularFile
from emusandbox.linux.fs.streams import Capture, standard_streams
from emusandbox.linux.fs.view import Mount

__all__ = [
    "Capture",
    "Descriptors",
    "Directories",
    "FileSystem",
    "Mount",
    "OpenFile",
    "RegularFile",
    "standard_streams",
]
