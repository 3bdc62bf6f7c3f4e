"""How much a guest may use. Past a limit, it gets the error that the kernel gives at its own."""

__all__ = [
    "DEFAULT_LIMITS",
    "INFINITY",
    "MAPPINGS",
    "MEMORY",
    "PROCESSES",
    "RLIMIT_AS",
    "RLIMIT_COUNT",
    "RLIMIT_DATA",
    "RLIMIT_NOFILE",
    "RLIMIT_STACK",
    "STACK",
    "THREADS",
    "TIMERS",
]

MEMORY = 4 << 30  # writable bytes, over all processes
MAPPINGS = 65530  # of one process
PROCESSES = 256
THREADS = 4096
TIMERS = 4096  # of one process
STACK = 1 << 30  # whatever RLIMIT_STACK says

INFINITY = (1 << 64) - 1
RLIMIT_DATA, RLIMIT_STACK, _CORE, _PROCESSES, RLIMIT_NOFILE, _LOCKED, RLIMIT_AS, _SIGNALS = 2, 3, 4, 6, 7, 8, 9, 11
RLIMIT_COUNT = 16
DEFAULT_LIMITS = dict.fromkeys(range(RLIMIT_COUNT), (INFINITY, INFINITY)) | {
    RLIMIT_STACK: (8 << 20, INFINITY),
    _CORE: (0, INFINITY),
    _PROCESSES: (THREADS, THREADS),
    RLIMIT_NOFILE: (1024, 65536),
    _LOCKED: (8 << 20, 8 << 20),
    _SIGNALS: (4096, 4096),
}
