"""Virtual time. It advances as the guest runs, and jumps when every thread sleeps, so each run sees the same times."""

from collections.abc import Callable

__all__ = ["SECOND", "Clock"]

SECOND = 1_000_000_000
_BOOT = 1_767_225_600 * SECOND  # 2026-01-01 00:00:00 UTC
_UPTIME_AT_START = 10 * SECOND


class Clock:
    """Nanoseconds. An instruction takes one."""

    def __init__(self) -> None:
        self.base = _UPTIME_AT_START
        self.running: Callable[[], int] = int  # time used by the slice in progress

    @property
    def now(self) -> int:
        """Since boot."""
        return self.base + self.running()

    @property
    def realtime(self) -> int:
        """Since 1970."""
        return _BOOT + self.now
