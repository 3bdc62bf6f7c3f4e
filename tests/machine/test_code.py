"""Code that is written at run time."""

import pytest

from emusandbox.machine import SharedPages, stops
from emusandbox.state import Mapping
from support.machines import CODE, RW, RWX, RX, assemble, boot, run

JIT, ALIAS = 0x40000, 0x50000
WRITE_AND_CALL = "stm r1, {r2, r3}; svc 0; blx r1; svc 0; b .-16"


def jit(core, protection):
    machine = boot(core, WRITE_AND_CALL, r1=JIT, r3=0xE12FFF1E)
    machine.memory.map(Mapping(JIT, JIT + 0x2000, protection))
    return machine


def emit(machine, value):
    machine.set("r2", 0xE3A00000 | value)
    assert run(machine) == "syscall"


@pytest.mark.parametrize("core", ["arm926ej-s", "cortex-a9"])
def test_code_is_stale_until_it_is_flushed(core):
    machine = jit(core, RWX)
    emit(machine, 1)
    machine.memory.flush_code(JIT, JIT + 8)
    assert (run(machine), machine.get("r0")) == ("syscall", 1)
    emit(machine, 2)
    assert (run(machine), machine.pc) == (stops.StaleCode(JIT, assemble("mov r0, #1")), JIT)
    assert (run(machine), machine.get("r0")) == ("syscall", 2)


@pytest.mark.parametrize(("core", "second"), [("arm926ej-s", str), ("cortex-a9", stops.StaleCode)])
def test_the_kernel_flushes_a_page_that_first_becomes_executable(core, second):
    machine, results = jit(core, RW), []
    for value in 1, 2:
        machine.memory.protect(JIT, JIT + 0x2000, RW)
        emit(machine, value)
        machine.memory.protect(JIT, JIT + 0x2000, RX)
        results.append(type(run(machine)))
    assert results == [str, second]


def test_taking_away_write_permission_is_no_flush():
    machine = jit("cortex-a9", RWX)
    emit(machine, 1)
    machine.memory.protect(JIT, JIT + 0x2000, RX)
    assert run(machine) == stops.StaleCode(JIT, bytes(4))


def test_a_literal_is_data():
    machine = boot("cortex-a9", "str r1, 1f; ldr r0, 1f; b 2f; 1: .word 0; 2:", protection=RWX, r1=5)
    assert (run(machine), machine.get("r0")) == ("syscall", 5)


def test_a_block_that_patches_its_own_later_instruction():
    machine = boot("cortex-a9", "add r2, #1; str r1, 1f; nop; 1: mov r0, #1", protection=RWX, r1=0xE3A00002)
    assert run(machine) == stops.StaleCode(CODE + 12, assemble("mov r0, #1"))
    assert (run(machine), machine.get("r0"), machine.get("r2")) == ("syscall", 2, 1)


def test_a_system_call_that_writes_code_does_not_flush_it_but_a_debugger_does():
    machine = boot("cortex-a9", "mov r0, #1; svc 0; b .-8", protection=RWX)
    run(machine)
    machine.memory.poke(CODE, assemble("mov r0, #2"))
    assert (run(machine), machine.get("r0")) == ("syscall", 2)
    machine.memory.write(CODE, assemble("mov r0, #3"))
    assert run(machine).address == CODE


def test_code_written_through_another_mapping():
    machine = boot("cortex-a9", "stm r4, {r2, r3}; svc 0; blx r1; svc 0; b .-16", r1=JIT, r4=ALIAS, r3=0xE12FFF1E)
    pages = SharedPages(0x1000)
    for start, protection in (JIT, RX), (ALIAS, RW):
        machine.memory.map(Mapping(start, start + 0x1000, protection, shared=True), pages=pages)
    for value, flushed in (1, None), (2, JIT), (3, ALIAS):
        emit(machine, value)
        if flushed:
            machine.memory.flush_code(flushed, flushed + 8)
        assert (run(machine), machine.get("r0")) == ("syscall", value)


def test_generated_code_is_gated():
    machine = jit("tegra2", RWX)
    machine.set("r2", 0xF2200150)
    run(machine)
    machine.memory.flush_code(JIT, JIT + 8)
    assert run(machine) == stops.Undefined(assemble("vorr q0, q0, q0"))
