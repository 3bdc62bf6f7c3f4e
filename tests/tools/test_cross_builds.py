import shutil
import subprocess
import sys

import pytest

from support import ARMEL, GUESTS, need, output_of

PROJECT = """cmake_minimum_required(VERSION 3.15)
project(probe C)
enable_testing()
add_executable(probe fast_tls.c)
add_test(NAME probe COMMAND probe)"""


@pytest.mark.parametrize(("cpu", "passes"), [("arm926ej-s", False), ("cortex-a9", True)])
def test_ctest_runs_on_the_chosen_core(tmp_path, cpu, passes):
    shutil.copy(GUESTS / "reports/fast_tls.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    emulator = f"-DCMAKE_CROSSCOMPILING_EMULATOR={sys.executable};-m;emusandbox;run;--cpu;{cpu}"
    output_of("cmake", ".", "-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_C_COMPILER={need(ARMEL)}", emulator, cwd=tmp_path)
    output_of("cmake", "--build", tmp_path)
    done = subprocess.run(["ctest", "--output-on-failure"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode == 0, "reads TPIDRURO" in done.stdout) == (passes, not passes)
