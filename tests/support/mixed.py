"""What tests/guests/mixed.c computes, as the host runs it."""

import ctypes
import functools
import tempfile

from support import GUESTS, NATIVE, output_of

ROUNDS = 24


@functools.cache
def mixed_result(floats):
    with tempfile.TemporaryDirectory() as directory:
        flags = [] if floats else ["-U__x86_64__"]
        output_of(NATIVE, "-shared", "-fPIC", "-fwrapv", *flags, GUESTS / "mixed.c", "-o", f"{directory}/mixed.so")
        return ctypes.CDLL(f"{directory}/mixed.so").entry(ROUNDS)
