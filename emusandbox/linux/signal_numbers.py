"""Signal numbers, which all our architectures share."""

__all__ = ["LAST_SIGNAL", "signal_name"]

SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE = range(1, 9)
SIGKILL, SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM, SIGSTKFLT = range(9, 17)
SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGXCPU = range(17, 25)
SIGXFSZ, SIGVTALRM, SIGPROF, SIGWINCH, SIGIO, SIGPWR, SIGSYS = range(25, 32)
FIRST_REAL_TIME, LAST_SIGNAL = 32, 64

_NAMES = {number: name for name, number in globals().items() if name.startswith("SIG")}


def signal_name(number: int) -> str:
    return _NAMES.get(number) or f"SIG{number}"
