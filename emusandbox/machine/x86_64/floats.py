"""The x87 and SSE registers, in the layout of FXSAVE."""

import ctypes
from struct import Struct

from emusandbox.machine.engine import Engine, X86State

__all__ = ["CONTROL_WORD", "INITIAL", "MXCSR", "XMM", "load", "save"]

CONTROL_WORD, MXCSR = 246, 249  # uc_x86_reg
XMM = 160
_AREA = Struct("<HHBx18xII128s256s96x")
_STATUS = Struct("<IHH8s")  # the top of the stack, the status and control words, and whether each register is empty
_VECTORS = Struct("16s48x" * 16)
INITIAL = _AREA.pack(0x37F, 0, 0, 0x1F80, 0xFFFF, b"", b"")


def save(engine: Engine) -> bytes:
    state = engine.state
    top, status, control, empty = _STATUS.unpack_from(state, X86State.X87_TOP)
    stack = bytes(state[X86State.X87_REGISTERS :][:128])
    in_use = sum((not is_empty) << number for number, is_empty in enumerate(empty))
    mxcsr, vectors = state[X86State.MXCSR :][:4].cast("I")[0], b"".join(_VECTORS.unpack_from(state, X86State.VECTORS))
    return _AREA.pack(
        control, status & ~0x3800 | top << 11, in_use, mxcsr, 0xFFFF, stack[16 * top :] + stack[: 16 * top], vectors
    )


def load(engine: Engine, data: bytes) -> None:
    state = engine.state
    control, status, in_use, mxcsr, _, stack, vectors = _AREA.unpack_from(data)
    top = status >> 11 & 7
    _STATUS.pack_into(
        state, X86State.X87_TOP, top, status & ~0x3800, control, bytes(~in_use >> n & 1 for n in range(8))
    )
    state[X86State.X87_REGISTERS :][:128] = stack[128 - 16 * top :] + stack[: 128 - 16 * top]
    _VECTORS.pack_into(state, X86State.VECTORS, *(vectors[at : at + 16] for at in range(0, 256, 16)))
    # These two also set how the engine rounds.
    engine.write_register(CONTROL_WORD, ctypes.c_uint64(control))
    engine.write_register(MXCSR, ctypes.c_uint64(mxcsr & 0xFFFF))
