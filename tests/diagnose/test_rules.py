import pytest

import emusandbox
from emusandbox.scenario import BUNDLED
from support import ARMHF

FLAGS = "-O1 -g -static -w -fstack-protector-explicit"


def words_of(fault):
    return " ".join([fault.explanation, *fault.evidence, fault.advice or ""])


def snippet(code, cpu="cortex-a9", **options):
    with emusandbox.Sandbox(cpu) as box:
        return box.snippet(code, **options)


@pytest.mark.parametrize(
    ("how", "kind", "words"),
    [
        ("assert", "abort", "An assertion failed"),
        ("abort", "abort", "The program aborted"),
        ("canary", "abort", "stack protector"),
        ("double-free", "abort", "allocator"),
        ("divide", "divide-by-zero", "div0"),
        ("trap", "undefined-instruction", "on purpose"),
        ("constant", "protection", "is in constant"),
        ("guard", "protection", "inaccessible"),
        ("past-end", "bad-address", "4 bytes past the end"),
        ("large-frame", "stack-overflow", "large local array"),
        ("thread-stack", "stack-overflow", "recurse, repeated"),
        ("null-call", "bad-address", "A call went through a null pointer"),
        # A signal that is sent says nothing about the instruction at the pc.
        ("raise-fpe", "signal", "sent itself SIGFPE"),
        ("raise-segv", "signal", "sent itself SIGSEGV"),
        ("raise-ill", "signal", "sent itself SIGILL"),
    ],
)
def test_programs(build, how, kind, words):
    fault = emusandbox.run(build("diagnoses.c", FLAGS, ARMHF), [how], cpu="cortex-a9").fault
    assert fault.kind == kind
    assert words in words_of(fault)


@pytest.mark.parametrize(("how", "kind"), [("divide", "divide-by-zero"), ("raise-fpe", "signal"), ("abort", "abort")])
def test_stripped_programs(build, how, kind):
    assert emusandbox.run(build("diagnoses.c", f"{FLAGS} -s", ARMHF), [how], cpu="cortex-a9").fault.kind == kind


@pytest.mark.parametrize(
    ("code", "said", "unsaid"),
    [
        ("mov r1, #0; ldr r0, [r1, #16]", "`ldr` reads through a null pointer plus 16", "usually"),
        ("mov r1, #0; stm r1, {r2, r3}", "`stm` writes through a null pointer", "plus"),
        ("mov r1, #16; ldr r0, [r1]", "usually a null pointer plus an offset", "through a null"),
        ("ldr r1, =0x64636261; ldr r0, [r1]", 'the text "abcd"', "null"),
        ("ldr sp, =0x12345670; push {r0}", "where nothing is mapped", "stack is used up"),
        ("mov sp, #0; push {r0}", "where nothing is mapped", "stack is used up"),
        ("ldr r3, =0x12345670; blx r3", "r3 holds 0x12345670", "return address"),
        ("ldr r3, =0x41414140; push {r3}; pop {pc}", "Execution reached 0x41414140", "A call went"),
    ],
)
def test_bad_addresses_claim_only_what_the_registers_show(code, said, unsaid):
    fault = snippet(code).fault
    assert fault.kind == "bad-address"
    assert said in words_of(fault) and unsaid not in words_of(fault)


def test_a_missing_feature_leads_with_the_instruction():
    fault = emusandbox.run(BUNDLED / "mono_tls/runtime", cpu="arm926ej-s").fault
    assert fault.explanation == "`mrc` reads TPIDRURO, which the ARM926EJ-S lacks"
    assert "arm1176jzf-s" in fault.runs_on and "arm1136j-s" not in fault.runs_on
    assert "Rebuild runtime with -mtp=soft" in fault.advice
    assert fault.instruction in fault.disassembly[1:-1]


@pytest.mark.parametrize(("cpu", "flag"), [("cortex-a9", "-march=armv7-a"), ("arm926ej-s", "-march=armv5te")])
def test_the_advised_flag_suits_the_core(build, cpu, flag):
    program = build("int _start(int a, int b) { return a / b; }", "-O1 -marm -march=armv7ve -nostdlib -static")
    assert f"with {flag}" in emusandbox.run(program, cpu=cpu).fault.advice


def test_the_wrong_instruction_set_names_the_branch():
    fault = emusandbox.run(BUNDLED / "faults/thumb_bit", cpu="cortex-a9").fault
    assert fault.explanation == "Thumb code in callback is running in ARM state"
    assert "`blx r0`" in fault.evidence[1] and f"r0 holds {fault.pc:#x}" in fault.evidence[1]


def test_thumb_code_is_listed_from_a_true_boundary():
    fault = snippet("nop;" + "add.w r0, r0, #1;" * 20 + "udf #1", thumb=True).fault
    assert [each.mnemonic for each in fault.disassembly[:6]] == ["add.w"] * 5 + ["udf"]


def test_a_hang_shows_its_loop():
    report = emusandbox.run(BUNDLED / "faults/loop", cpu="cortex-a9", budget=100_000)
    assert set(report.fault.hang.functions) == {"poll_ready", "schedule"}
    assert "poll_ready:" in report.text() and "memory was not growing" in report.text()


def test_an_unpredictable_encoding_is_the_guests_fault_and_a_lack_of_the_engines_is_not():
    fault = snippet(".inst 0xe1575ec3").fault  # a cmp whose unused destination is not zero
    assert fault.kind == "undefined-instruction" and "unpredictable" in words_of(fault)
    assert snippet(".inst 0xee300900", "cortex-a76:arm").outcome == "unsupported"  # vadd.f16
