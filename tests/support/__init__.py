"""Helpers that tests share."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

GUESTS = Path(__file__).parent.parent / "guests"
ARMEL, ARMHF, ARM64, NATIVE = "arm-linux-gnueabi-gcc", "arm-linux-gnueabihf-gcc", "aarch64-linux-gnu-gcc", "gcc"
TARGETS = {ARMEL: "arm926ej-s", ARMHF: "cortex-a9", ARM64: "cortex-a53", NATIVE: "nehalem"}  # a core for each
every_compiler = pytest.mark.parametrize("compiler", TARGETS)


def missing(what):
    """Skip the test for want of a tool. CI installs them all, so there it fails."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    give_up(f"needs {what}, which tests/run installs")


def need(tool):
    return shutil.which(tool) or missing(tool)


def output_of(tool, *arguments, **options):
    command = [need(tool), *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout
