import pytest

from emusandbox.machine import stops
from emusandbox.state import Mapping
from support.machines import CODE, DATA, PATTERN, RW, boot, run


@pytest.mark.parametrize(
    ("text", "thumb", "offset", "silicon", "registers"),
    [
        ("ldr r0, [r1]", False, 1, "rotates", {"r0": 0x00332211}),
        ("ldr r0, [r1, #2]!", False, 4, "rotates", {"r0": 0x55447766, "r1": DATA + 6}),
        ("ldr r0, [r1], -r2, lsl #2", False, 3, "rotates", {"r0": 0x22110033, "r1": DATA - 5}),
        (".inst 0xe1010092", False, 1, "rotates", {"r0": 0x00332211}),
        ("ldm r1!, {r3, r4}", False, 1, "truncates", {"r3": 0x33221100, "r4": 0x77665544, "r1": DATA + 9}),
        ("ldmdb r1, {r3, r4}", False, 10, "truncates", {"r3": 0x33221100, "r4": 0x77665544}),
        ("vldr d1, [r1]", False, 2, "truncates", {"d1": 0x7766554433221100}),
        ("ldrh r0, [r1]", False, 1, "unpredictable", {"r0": 0x1100}),
        ("ldrsh r0, [r1]", False, 9, "unpredictable", {"r0": 0xFFFF9988}),
        ("ldrd r2, r3, [r1]", False, 4, "unpredictable", {"r2": 0x77665544, "r3": 0xBBAA9988}),
        ("ldr r0, [r1]", True, 1, "unpredictable", {"r0": 0x00332211}),
        ("ldm r1!, {r3}", True, 5, "truncates", {"r3": 0x77665544, "r1": DATA + 9}),
    ],
)
def test_armv5_loads(text, thumb, offset, silicon, registers):
    machine = boot("arm926ej-s+vfp2", text, thumb, r1=DATA + offset, r2=2)
    stop = run(machine)
    assert (stop.silicon, machine.pc) == (silicon, CODE)
    assert machine.finish_unaligned(stop, fix_up=False) is None
    assert run(machine) == "syscall"
    assert {name: machine.get(name) for name in registers} == registers


@pytest.mark.parametrize(("fix_up", "start"), [(False, 0), (True, 1)])
def test_armv5_stores(fix_up, start):
    machine = boot("arm926ej-s", "str r0, [r1]", r0=0x64636261, r1=DATA + 1)
    machine.finish_unaligned(run(machine), fix_up)
    assert machine.memory.read(DATA, 16) == PATTERN[:start] + b"abcd" + PATTERN[start + 4 :]


FIXABLE = [
    *("ldrd r2, r3, [r1]", "ldrd r2, r3, [r1, #8]!", "ldrd r2, r3, [r1], #-8", "strd r2, r3, [r1, #-4]"),
    *("ldm r1, {r0, r1}", "ldm r1!, {r2, r3}", "ldmdb r1!, {r2, r8}", "stm r1!, {r2, r3}", "stmdb r1, {r2, r8}"),
    *("mov sp, r1; push {r2, lr}; mov r1, sp", "mov sp, r1; pop {r0, r3}; mov r1, sp"),
]


@pytest.mark.parametrize("text", FIXABLE)
@pytest.mark.parametrize("thumb", [False, True])
def test_a_fix_up_does_what_the_engine_does_when_aligned(text, thumb):
    results = []
    for shift in 0, 1:
        base = DATA + 0x100 + shift
        machine = boot("cortex-a9", text, thumb, r1=base, r2=0x11, r3=0x22, r8=0x33, lr=0x44)
        machine.memory.write(base - 32, bytes(range(64)))
        if shift:
            stop = run(machine)
            assert (stop.silicon, stop.fixable) == ("traps", True)
            machine.finish_unaligned(stop, fix_up=True)
        assert run(machine) == "syscall"
        values = [machine.get(name) for name in ("r0", "r1", "r2", "r3", "r8")]
        results.append(
            ([value - base * (abs(value - base) < 99) for value in values], machine.memory.read(base - 32, 64))
        )
    assert results[0] == results[1]


@pytest.mark.parametrize("thumb", [False, True])
@pytest.mark.parametrize(
    ("text", "alignment"),
    [
        ("ldr r0, [r1]; strh r0, [r1]; ldr r8, [r1, #4]", 1),
        ("vld1.32 {d0-d3}, [r1]; vst1.8 {d0}, [r1]; vld3.16 {d0[1], d1[1], d2[1]}, [r1]", 1),
        ("ldrexh r0, [r1]", 2),
        ("vld1.16 {d0[]}, [r1:16]", 2),
        ("ldrex r0, [r1]", 4),
        ("vldr d0, [r1]", 4),
        ("vstm r1, {s0-s2}", 4),
        ("vld2.16 {d0[1], d1[1]}, [r1:32]", 4),
        ("ldrexd r2, r3, [r1]", 8),
        ("vst1.8 {d0}, [r1:64]", 8),
        ("vld1.64 {d0-d1}, [r1:128]", 16),
        ("vld4.32 {d0[1], d1[1], d2[1], d3[1]}, [r1:128]", 16),
        ("vld1.8 {d0-d3}, [r1:256]", 32),
    ],
)
def test_armv7_demands_exactly_the_architectures_alignment(text, alignment, thumb):
    assert run(boot("cortex-a9", text, thumb, r1=DATA + alignment)) == "syscall"
    if alignment > 1:
        stop = run(boot("cortex-a9", text, thumb, r1=DATA + alignment // 2))
        assert (stop.address, stop.silicon, stop.fixable) == (DATA + alignment // 2, "traps", False)


def test_an_allowed_access_does_not_excuse_its_neighbour():
    machine = boot("cortex-a9", "ldr r0, [r1]; vldr s0, [r1]", r1=DATA + 1)
    assert (run(machine).silicon, machine.pc, machine.get("r0")) == ("traps", CODE + 4, 0x44332211)


@pytest.mark.parametrize("text", ["vstr d0, [r1]", "vstmia r1, {d0, d1}"])
def test_a_word_aligned_double_may_span_two_pages(text):
    machine = boot("cortex-a9", text, r1=DATA + 0xFFC, d0=0x1122334455667788)
    machine.memory.map(Mapping(DATA + 0x1000, DATA + 0x2000, RW))
    assert [run(machine), run(machine)] == [stops.Paused(), "syscall"]
    assert machine.memory.read(DATA + 0xFFC, 8).hex() == "8877665544332211"


def test_a_fix_up_can_fault():
    machine = boot("cortex-a9", "ldm r1, {r2, r3}", r1=DATA + 0xFFD)
    assert machine.finish_unaligned(run(machine), fix_up=True) == stops.MemoryFault(DATA + 0x1000, "read")


def test_arm_code_at_a_halfword_address():
    assert run(boot("cortex-a9", "bx r1; nop; nop", r1=CODE + 6)).access == "execute"
