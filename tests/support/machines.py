"""Bare machines running code that GNU as assembled."""

import functools
import tempfile
from pathlib import Path

from emusandbox.cpus import find_core
from emusandbox.machine import create_machine
from emusandbox.state import EXECUTE, READ, WRITE, Mapping
from support import output_of

CODE, DATA, STACK = 0x10000, 0x20000, 0x31000
PATTERN = bytes(0x11 * index for index in range(16))
RW, RX, RWX = READ | WRITE, READ | EXECUTE, READ | WRITE | EXECUTE


@functools.cache
def assemble(text, prefix="arm-linux-gnueabi-", header=".syntax unified; .cpu cortex-a15; .fpu neon-vfpv4"):
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "code")
        output_of(f"{prefix}as", "-o", output, input=f"{header}\n{text}\n")
        output_of(f"{prefix}objcopy", "-O", "binary", "-j", ".text", output)
        return output.read_bytes()


def boot(core, text, thumb=False, protection=RX, **registers):
    """A machine at the start of some code that ends in a system call, with PATTERN at DATA."""
    machine = create_machine(find_core(core, "arm"))
    code = assemble(f"{'.thumb' if thumb else '.arm'}\n{text}\nsvc 0")
    machine.memory.map(Mapping(CODE, CODE + 0x2000, protection), code)
    machine.memory.map(Mapping(DATA, DATA + 0x1000, RW), PATTERN)
    machine.memory.map(Mapping(STACK - 0x1000, STACK, RW))
    for name, value in ({"sp": STACK} | registers).items():
        machine.set(name, value)
    machine.jump(CODE | thumb)
    return machine


def run(machine, instructions=100_000):
    """The next stop, or "syscall"."""
    calls = []
    stop = machine.run(instructions, lambda: (calls.append(1), machine.pause()))
    return "syscall" if calls else stop
