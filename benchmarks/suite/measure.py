"""Building guests, and timing commands side by side."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from support.sysroots import CACHE

WORKLOADS = Path(__file__).parent.parent / "workloads"
COMPILERS = {
    "armel": "arm-linux-gnueabi-gcc",
    "armhf": "arm-linux-gnueabihf-gcc",
    "arm64": "aarch64-linux-gnu-gcc",
    "amd64": "gcc",
}
QEMU = {
    "armel": ["qemu-arm", "-cpu", "arm926"],
    "armhf": ["qemu-arm", "-cpu", "cortex-a9"],
    "arm64": ["qemu-aarch64", "-cpu", "cortex-a53"],
    "amd64": ["qemu-x86_64", "-cpu", "Nehalem"],
}
OURS = [str(Path(sys.executable).with_name("emusandbox"))]
ROUNDS = int(os.environ.get("ROUNDS", "5"))

_scratch = tempfile.TemporaryDirectory(prefix="emusandbox-benchmarks-")
SCRATCH = Path(_scratch.name)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["EMUSANDBOX_FETCH"] = "1"

Command = Sequence[object]


class Timing(NamedTuple):
    seconds: float
    output: bytes
    megabytes: float = 0


@functools.cache
def build(name: str, architecture: str, flags: str = "-O2 -static") -> Path:
    output = SCRATCH / f"{name}-{architecture}{flags.replace(' ', '')}"
    subprocess.run([COMPILERS[architecture], WORKLOADS / f"{name}.c", *flags.split(), "-o", output], check=True)
    return output


@functools.cache
def qiling() -> list[str]:
    """The start of a command that runs Python code with Qiling, which gets an environment of its own."""
    python = CACHE.parent / "qiling" / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parent.parent], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "qiling"], check=True, capture_output=True)
    return [str(python), "-c"]


def timed(command: Command) -> Timing:
    """Wall time, standard output and peak memory."""
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile() as peak:
        measured = ["/usr/bin/time", "-qf%M", "-o", peak.name, *map(str, command)]
        start = time.perf_counter()
        subprocess.run(measured, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL, cwd=SCRATCH)
        seconds = time.perf_counter() - start
        output.seek(0)
        return Timing(seconds, output.read(1 << 24), int(peak.read()) / 1024)


def side_by_side(
    *contestants: Command | Callable[[], Timing], rounds: int = ROUNDS, agree: bool = True
) -> list[Timing]:
    """The median of each, over interleaved rounds."""
    results = [[each() if callable(each) else timed(each) for each in contestants] for _ in range(rounds)]
    outputs = {timing.output for row in results for timing in row}
    if agree and (len(outputs) != 1 or outputs == {b""}):
        raise SystemExit(f"the outputs of {contestants} differ: {[each[:200] for each in outputs]}")
    return [
        Timing(
            statistics.median(each.seconds for each in column), column[0].output, max(each.megabytes for each in column)
        )
        for column in zip(*results, strict=True)
    ]
