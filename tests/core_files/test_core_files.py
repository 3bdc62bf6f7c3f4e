"""Core files: qemu-user's and the kernel's as we read them, and ours as we and gdb read them."""

import os
import re
import resource
import shutil
import struct
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from emusandbox.cpus import ARCHITECTURES, find_core
from emusandbox.errors import InputError
from emusandbox.linux.program import core_for_auxv
from emusandbox.loaders.core_file import read_core
from emusandbox.loaders.elf import read_elf
from emusandbox.loaders.host_files import read_in_root
from emusandbox.report.core_file import write_core
from emusandbox.state import EXECUTE, READ, WRITE, Hang, Mapping, Module, RecordedCall, Snapshot, ThreadState, Trap
from emusandbox.symbols import Symbols
from support import ARMHF, missing, need, output_of
from support.mapped import Pieces

SOURCE, SYSROOT = "symbols/crash_with_thread.c", "/usr/arm-linux-gnueabihf"
TRAP = Trap("SIGSEGV", "SEGV_MAPERR", 0x24, "write")


@pytest.fixture(scope="module")
def program(build):
    return build(SOURCE, "-O1 -g -DVALUE=3", ARMHF)


@pytest.fixture(scope="module")
def qemu_core(program, tmp_path_factory):
    directory = tmp_path_factory.mktemp("qemu")
    _, most = resource.getrlimit(resource.RLIMIT_CORE)
    subprocess.run(
        [need("qemu-arm"), "-L", SYSROOT, program],
        cwd=directory,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (most, most)),
        capture_output=True,
    )
    return next(directory.glob("qemu_*.core"), None) or missing("a hard limit on core files above 0")


@pytest.fixture(scope="module")
def snapshot(program, qemu_core):
    """A real process's memory, with all that only a run of ours would know."""
    dumped = read_core(qemu_core, program)
    first, second = dumped.threads
    calls = [RecordedCall(0x1001, 0x2000, 0x3000), RecordedCall(4, 5, 6, interrupted=True)]
    return replace(
        dumped,
        core=find_core("cortex-a9+noneon"),
        cause=TRAP,
        threads=[
            replace(first, name="main", calls=calls, float_state=struct.pack("<32dI", *range(32), 0)),
            replace(second, name=os.fsdecode(b"\xff\x1b"), waiting="a signal"),
        ],
        command=["guest", "two words"],
        labels={0x1234: "label"},
        read_file={f"/tmp/perf-{dumped.pid}.map": b"70000000 10 jitted\n"}.get,
    )


@pytest.fixture(scope="module")
def our_core(snapshot, tmp_path_factory):
    path = tmp_path_factory.mktemp("ours") / "core"
    write_core(snapshot, path)
    return path


@pytest.fixture(scope="module")
def kernel_core(our_core):
    """Ours, cut down to what Linux 6.1 writes: no note of ours, and of a file's code only the first page."""
    data = bytearray(our_core.read_bytes().replace(b"EMUSANDBOX", b"SOMEONELSE", 1))
    for index, segment in enumerate(read_elf(bytes(data), "").program_headers):
        if segment.protection & EXECUTE:
            struct.pack_into("<I", data, 52 + 32 * index + 16, min(segment.file_size, 4096))
    our_core.with_name("kernel").write_bytes(data)
    return our_core.with_name("kernel")


def check_process(snapshot):
    symbols = Symbols(snapshot)
    first, second = (thread.registers for thread in snapshot.threads)
    assert {Path(module.path).name for module in symbols.modules} == {"guest", "libc.so.6", "ld-linux-armhf.so.3"}
    assert [source[::2] for source in symbols.source_at(first["pc"])] == [("poke", 13)]
    assert first["r0"] == 0x24
    assert symbols.module_at(second["pc"]).path.endswith("libc.so.6")
    assert b"\x00\xdf" in snapshot.memory.peek(second["pc"] - 2, 4)  # svc, which only the library's file has
    assert snapshot.entries[0] == symbols.lookup("_start") and len(snapshot.entries) == 2


def test_qemu_user_core(qemu_core, program):
    snapshot = read_core(qemu_core, program)
    check_process(snapshot)
    assert snapshot.cause.signal == "SIGSEGV"


def test_kernel_core(kernel_core, program):
    snapshot = read_core(kernel_core, program, SYSROOT, "cortex-a7")
    check_process(snapshot)
    assert (snapshot.cause, snapshot.core.name) == (replace(TRAP, access=None), "cortex-a7")
    assert snapshot.mapping_at(snapshot.threads[0].registers["sp"]).name == "[stack]"


def test_our_core_gives_back_the_snapshot(snapshot, our_core, program):
    again = read_core(our_core, program)
    for field in ("core", "threads", "cause", "pid", "command", "auxv", "entries", "labels"):
        assert getattr(again, field) == getattr(snapshot, field)
    assert [each._replace(file=None) for each in again.mappings] == [m._replace(file=None) for m in snapshot.mappings]
    for start, end, protection, *_ in snapshot.mappings:
        if protection:
            assert again.memory.peek(start, end - start) == snapshot.memory.peek(start, end - start)
    assert Symbols(again).function_at(0x7000_0004).name == "jitted"


def test_gdb_opens_our_core(our_core, program):
    commands = ["thread apply all bt", "info sharedlibrary", "p $_siginfo._sifields._sigfault", "p $d5"]
    arguments = ["-nx", "-batch", "-iex", f"set sysroot {SYSROOT}", program, our_core]
    text = output_of("gdb-multiarch", *arguments, *(f"-ex={command}" for command in commands))
    assert "terminated with signal SIGSEGV" in text and "si_addr = 0x24" in text
    assert re.search(r"#0 .* poke \(where.*\n#1 .* main \(\)", text)
    assert re.search(r"in pause \(\) from .*libc.so.6\n#\d .* idle \(", text)
    assert re.search(r"Yes .*ld-linux-armhf.so.3", text)
    assert re.search(r"\$2 = (5|.*f64 = 5})\n", text)


def test_snippet_that_hung_with_much_untouched_memory(tmp_path, program):
    core, size = find_core("arm926ej-s"), 64 << 20
    memory = Pieces({0x1000_0000: bytes(size - 4) + b"last", 0x2000_0000: bytes(size)})
    snapshot = Snapshot(
        core,
        memory,
        [Mapping(start, start + size, READ | WRITE, "[heap]") for start in memory],
        [ThreadState(1, dict.fromkeys(core.architecture.registers, 7))],
        Hang("budget", [(0x1000, 8, "arm")], 4096, ["getpid()"]),
        exit_address=0x8000,
        placed_modules=[Module("a.o", program.read_bytes(), 0x4000, 0x5000, 0x4000)],
    )
    write_core(snapshot, tmp_path / "core")
    (tmp_path / "a.s").write_text("b .")
    again = read_core(tmp_path / "core", tmp_path / "a.s")
    assert (tmp_path / "core").stat().st_blocks * 512 < 1 << 20
    assert (again.cause, again.exit_address) == (snapshot.cause, 0x8000)
    assert again.memory.peek(0x1000_0000 + size - 6, 6) == b"\0\0last"
    assert (again.memory.peek(0x2000_0000, 2), again.memory.peek(0x1000_0000 + size - 1, 2)) == (b"\0\0", None)
    assert again.placed_modules[0].data == program.read_bytes()


@pytest.mark.parametrize("name", ["our_core", "kernel_core"])
def test_program_of_another_build_is_refused(request, build, program, tmp_path, name):
    core = request.getfixturevalue(name)
    with pytest.raises(InputError, match=r"is not the program that dumped .*: its (code|build ID) differs"):
        read_core(core, build(SOURCE, "-O1 -g -DVALUE=4", ARMHF))
    output_of("arm-linux-gnueabihf-strip", program, "-o", tmp_path / "stripped")
    assert len(Symbols(read_core(core, tmp_path / "stripped")).modules) == 3


def test_other_program_is_refused_without_a_build_id(qemu_core, build):
    with pytest.raises(InputError, match="is not the program that dumped"):
        read_core(qemu_core, build("symbols/inlined.c", "-O2 -g", ARMHF))


def test_library_of_another_build_is_left_out_with_a_warning(kernel_core, program, tmp_path):
    shutil.copytree(f"{SYSROOT}/lib", tmp_path / "lib", ignore=lambda _, names: set(names) - {"ld-linux-armhf.so.3"})
    shutil.copy(f"{SYSROOT}/lib/libm.so.6", tmp_path / "lib/libc.so.6")
    warnings = []
    snapshot = read_core(kernel_core, program, tmp_path, warn=warnings.append)
    assert len(Symbols(snapshot).modules) == 2
    assert len(warnings) == 1 and re.match(r".*libc.so.6 is not the one that ran .*--root", warnings[0])


def test_truncated_core(our_core, program, tmp_path):
    data, warnings = our_core.read_bytes(), []
    (tmp_path / "core").write_bytes(data[: len(data) // 2])
    assert read_core(tmp_path / "core", program, warn=warnings.append).cause == TRAP
    assert "truncated" in warnings[0]
    (tmp_path / "core").write_bytes(data[:1500])
    with pytest.raises(InputError, match="cut off before its registers"):
        read_core(tmp_path / "core", program)


def test_mistakes_are_named(our_core, snapshot, program, tmp_path):
    (tmp_path / "later").write_bytes(our_core.read_bytes().replace(b'"version": 1', b'"version": 9'))
    for arguments, message in [
        ((program, our_core), "pass the core file first"),
        ((our_core, our_core), "is not a program"),
        ((tmp_path / "absent", program), "cannot read .*No such file"),
        ((tmp_path, program), "not a regular file"),
        ((our_core, program, program), "is not a directory"),
        ((tmp_path / "later", program), "version 9 .*upgrade"),
    ]:
        with pytest.raises(InputError, match=message):
            read_core(*arguments)
    with pytest.raises(InputError, match="cannot write the core file"):
        write_core(snapshot, tmp_path / "absent/core")


@given(data=st.data(), name=st.sampled_from(["qemu_core", "kernel_core", "our_core"]))
def test_damaged_core_is_read_or_refused(qemu_core, kernel_core, our_core, program, data, name):
    path = {"qemu_core": qemu_core, "kernel_core": kernel_core, "our_core": our_core}[name]
    with path.open("r+b") as file:
        head = file.read(8192)
        try:
            for position in data.draw(st.lists(st.integers(0, 3000), min_size=1, max_size=5)):
                os.pwrite(file.fileno(), data.draw(st.binary(min_size=1, max_size=4)), position)
            with suppress(InputError):
                snapshot = read_core(path, program)
                function = Symbols(snapshot).function_at(snapshot.threads[0].registers["pc"])
                assert function is None or function.size > 0
        finally:
            os.pwrite(file.fileno(), head, 0)


def test_symlinks_resolve_inside_the_root(tmp_path):
    (tmp_path / "usr/lib").mkdir(parents=True)
    (tmp_path / "usr/lib/real").write_text("guest")
    for link, target in {"lib": "/usr/lib", "usr/lib/up": "../../../../lib/real", "loop": "loop"}.items():
        (tmp_path / link).symlink_to(target)
    assert read_in_root(str(tmp_path), "/lib/up") == b"guest"
    assert read_in_root(str(tmp_path), "/loop") is read_in_root(str(tmp_path), "/lib") is None


@pytest.mark.parametrize(
    ("platform", "hwcap", "name"),
    [(b"v5l", 0x1D7, "arm926ej-s"), (b"v6l", 0x197, "arm1136j-s"), (b"v7l", 0x8B8D6, "cortex-a9")],
)
def test_a_boards_cpu_is_told_from_its_auxiliary_vector(platform, hwcap, name):
    assert core_for_auxv(ARCHITECTURES["arm"], {15: 0x1000, 16: hwcap}, Pieces({0x1000: platform})).name == name
