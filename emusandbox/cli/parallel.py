"""One guest on several cores at once, each in a process of its own."""

import multiprocessing
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from emusandbox.cpus import Core
from emusandbox.errors import Error
from emusandbox.report import Report

__all__ = ["run_on_each"]

_SECONDS_TO_REPORT = 2  # after Ctrl-C, which reaches the children too


def run_on_each(cores: Sequence[Core], run: Callable[[Core], Report]) -> list[Report]:
    """The reports, in the order of the cores. After Ctrl-C, only of those that had started."""
    context = multiprocessing.get_context("fork")
    waiting = list(reversed(cores))
    running: dict[Connection, tuple[Core, BaseProcess]] = {}
    reports: dict[Core, Report] = {}

    def collect(timeout: float | None) -> bool:
        ready = [pipe for pipe in wait(list(running), timeout) if isinstance(pipe, Connection)]
        for pipe in ready:
            core, process = running.pop(pipe)
            reports[core] = _receive(pipe, core, process)
        return bool(ready)

    try:
        while waiting or running:
            while waiting and len(running) < len(os.sched_getaffinity(0)):
                core = waiting.pop()
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_send, args=(theirs, run, core), daemon=True)
                process.start()
                theirs.close()
                running[ours] = core, process
            collect(None)
    except KeyboardInterrupt:
        while running and collect(_SECONDS_TO_REPORT):
            pass
        if not any(report.interrupted for report in reports.values()):
            raise
    finally:
        for _, child in running.values():
            child.kill()
    return [reports[core] for core in cores if core in reports]


def _send(pipe: Connection, run: Callable[[Core], Report], core: Core) -> None:
    with suppress(KeyboardInterrupt):
        try:
            pipe.send(run(core))
        except (Error, OSError) as error:
            pipe.send(error)


def _receive(pipe: Connection, core: Core, process: BaseProcess) -> Report:
    try:
        result: Report | Exception = pipe.recv()
    except EOFError:
        process.join()
        reason = f"the emulator's process ended with status {process.exitcode}"
        return Report(cpu=core.name, outcome="unsupported", unsupported=reason)
    process.join()
    if isinstance(result, Exception):
        raise result
    return result
