"""The calls on descriptors, paths and sockets. Importing this package enters them in the table."""

from emusandbox.linux.syscalls.files import (
    attributes,
    control,
    copying,
    events,
    ioctl,
    locking,
    messages,
    naming,
    opening,
    polling,
    sizing,
    socket_options,
    sockets,
    status,
    transfer,
)

__all__ = [
    "attributes",
    "control",
    "copying",
    "events",
    "ioctl",
    "locking",
    "messages",
    "naming",
    "opening",
    "polling",
    "sizing",
    "socket_options",
    "sockets",
    "status",
    "transfer",
]
