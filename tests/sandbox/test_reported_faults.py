"""Programs modelled on public bug reports: each fails on the cores where it did, for the reason that it did."""

import pytest

import emusandbox
from support import ARM64, ARMEL, ARMHF, NATIVE

SOFTFP = "-marm -mfloat-abi=softfp"
# The program, its compiler and flags, a core that fails and one that passes, the fault's kind and its instruction.
FAULTS = [
    ("udiv_on_a9", ARMHF, "-mcpu=cortex-a15", "cortex-a9", "cortex-a7", "missing-feature", "udiv"),
    ("ldrex_on_v5", ARMEL, "-marm -march=armv6", "arm926ej-s", "arm1136j-s", "missing-feature", ""),
    ("vfp_on_no_fpu", ARMEL, f"{SOFTFP} -march=armv5te -mfpu=vfp", "arm926ej-s", "pi-zero", "missing-feature", "v"),
    ("thumb2_on_v6", ARMEL, "-march=armv7-a -mthumb", "pi-zero", "cortex-a8", "missing-feature", "cbz"),
    ("armhf_libc_on_v6", ARMHF, "-marm -march=armv6 -mfpu=vfp", "pi-zero", "cortex-a8", "missing-feature", "mov.w"),
    ("neon_on_tegra2", ARMEL, f"{SOFTFP} -march=armv7-a -mfpu=neon", "tegra2", "cortex-a9", "missing-feature", "vadd"),
    ("swp_on_v8", ARMEL, "-marm", "cortex-a53", "cortex-a9", "missing-feature", "swp"),
    ("unaligned_ldrd", ARMEL, "-marm -march=armv6", "cortex-a53", "cortex-a9", "unaligned-access", "ldrd"),
    ("jit_page_not_exec", ARMEL, "-marm", "pi-zero", "arm926ej-s", "not-executable", ""),
    ("lse_on_a53", ARM64, "-march=armv8.1-a", "cortex-a72", "cortex-a76", "missing-feature", "ldaddal"),
    ("fast_tls", ARMEL, "-O0", "arm926ej-s", "cortex-a9", "missing-feature", "mrc"),
    # With no core that passes, the program has a fixed build.
    ("unaligned_vldr", ARMEL, f"{SOFTFP} -march=armv6 -mfpu=vfp", "cortex-a9", None, "unaligned-access", "vldr"),
    ("thumb_bit_lost", ARMEL, "-marm", "cortex-a9", None, "wrong-instruction-set", ""),
    ("a64_sp_misaligned", ARM64, "", "cortex-a53", None, "unaligned-access", "str"),
]


def run(build, name, cpu, flags="-marm", compiler=ARMEL, **options):
    return emusandbox.run(build(f"reports/{name}.c", f"-O1 -g -static {flags}", compiler), cpu=cpu, **options)


@pytest.mark.parametrize(("name", "compiler", "flags", "bad", "good", "kind", "mnemonic"), FAULTS)
def test_faults(build, name, compiler, flags, bad, good, kind, mnemonic):
    fault = run(build, name, bad, flags, compiler).fault
    assert (fault.kind, fault.stack_end) == (kind, "entry")
    assert not mnemonic or fault.instruction.mnemonic.startswith(mnemonic)
    assert run(build, name, good or bad, flags + " -DFIXED" * (not good), compiler).status == 0


@pytest.mark.parametrize("cpu", ["core2", "nehalem"])
def test_avx_never_runs(build, cpu):
    fault = run(build, "avx_on_nehalem", cpu, "-mavx", NATIVE).fault
    assert (fault.signal, fault.feature, fault.frames[0].function) == ("SIGILL", "avx", "scale")


def test_the_cycle_counter_is_privileged(build):
    assert run(build, "pmccntr_user", "cortex-a9").fault.kind == "privileged-instruction"


@pytest.mark.parametrize(("cpu", "word"), [("arm926ej-s", b"11443322\n"), ("pi-zero", b"55443322\n")])
def test_an_unaligned_load(build, cpu, word):
    report = run(build, "v5_rotated_load", cpu)
    assert (report.stdout, report.status, bool(report.findings)) == (word, 0, cpu == "arm926ej-s")


def test_a_missing_flush_fails_the_run_unless_allowed(build):
    report = run(build, "jit_no_cacheflush", "cortex-a9")
    assert (report.status, report.findings[0].frames[1].function) == (123, "run_stub")
    assert run(build, "jit_no_cacheflush", "cortex-a9", allow=["stale-code"]).status == 0
    assert run(build, "jit_no_cacheflush", "cortex-a9", "-marm -DFIXED").findings == []


@pytest.mark.parametrize(
    ("cpu", "found"), [("pi-zero", "000"), ("tegra2", "100"), ("cortex-a9", "110"), ("cortex-a15", "111")]
)
def test_probing_for_features_is_no_fault(build, cpu, found):
    report = run(build, "sigill_probe", cpu)
    assert report.stdout.decode() == "movw={} neon={} udiv={}\n".format(*found)
    assert (report.fault, len(report.handled)) == (None, found.count("0"))
