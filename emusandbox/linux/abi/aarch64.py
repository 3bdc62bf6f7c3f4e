"""AArch64."""

from struct import Struct, pack
from typing import TYPE_CHECKING

from emusandbox.linux import siginfo
from emusandbox.linux.abi.arm_identity import identity_lines
from emusandbox.linux.abi.base import Abi, SignalFrame
from emusandbox.linux.siginfo import SA_RESTORER, SA_SIGINFO, Action, SignalInfo
from emusandbox.linux.signal_numbers import SIGILL, SIGTRAP
from emusandbox.machine import BadAddress, Machine, stops
from emusandbox.state import EXECUTE, PAGE_SIZE, READ, Mapping

if TYPE_CHECKING:
    from emusandbox.linux.thread import Thread

__all__ = ["ABI"]

# A capability's name, its bit, and the feature that it needs.
_HWCAP = (
    ("fp", 0, "fp"), ("asimd", 1, "simd"), ("evtstrm", 2, "v8"), ("aes", 3, "aes"), ("pmull", 4, "aes"),
    ("sha1", 5, "sha2"), ("sha2", 6, "sha2"), ("crc32", 7, "crc"), ("atomics", 8, "lse"), ("fphp", 9, "fp16"),
    ("asimdhp", 10, "fp16"), ("cpuid", 11, "v8"), ("asimdrdm", 12, "rdm"), ("jscvt", 13, "jscvt"), ("fcma", 14, "fcma"),
    ("lrcpc", 15, "rcpc"), ("dcpop", 16, "dcpop"), ("sha3", 17, "sha3"), ("sm3", 18, "sm4"), ("sm4", 19, "sm4"),
    ("asimddp", 20, "dotprod"), ("sha512", 21, "sha3"), ("sve", 22, "sve"), ("asimdfhm", 23, "fp16fml"),
    ("ilrcpc", 26, "rcpc2"), ("flagm", 27, "flagm"), ("ssbs", 28, "ssbs"), ("sb", 29, "sb"),
)  # fmt: skip
_RETURN = pack("<2I", 0xD2801168, 0xD4000001)  # mov x8, #139; svc 0

# struct ucontext: flags, link, stack_t, the signal mask; the fault address, x0 to pc, pstate. Records follow.
_CONTEXT = Struct("<5Q Q128x Q33QQ8x")
_FLOATS = Struct("<2I 8s512s")
_SYNDROME = Struct("<2IQ")
_FLOATS_MAGIC, _SYNDROME_MAGIC, _RECORDS_SIZE = 0x46508001, 0x45535201, 4096
_FRAME_SIZE = siginfo.SIZE + _CONTEXT.size + _RECORDS_SIZE


class ABI(Abi):
    syscall_table = "arm64"
    number_register, result_register, argument_registers = 8, 0, tuple(range(6))
    stat_layout = "generic"
    smallest_signal_stack = 5120
    pie_base = 0xAAAA_AAAA_0000
    platform = machine_name = "aarch64"
    user_end = stack_top = 1 << 48

    def capabilities(self) -> tuple[int, int]:
        return sum(1 << bit for _, bit, feature in _HWCAP if self.core.has(feature)), 0

    def cpuinfo(self) -> str:
        features = " ".join(name for name, _, feature in _HWCAP if self.core.has(feature))
        return f"processor\t: 0\nBogoMIPS\t: 48.00\nFeatures\t: {features}\n{identity_lines(self.core, '8')}\n"

    def map_kernel_pages(self, machine: Machine, page: int) -> None:
        machine.memory.map(Mapping(page, page + PAGE_SIZE, READ | EXECUTE, "[sigpage]"), _RETURN)

    def syscall_size(self, machine: Machine) -> int:
        return 4

    def signal_for(self, machine: Machine, stop: stops.Stop) -> SignalInfo:
        if isinstance(stop, stops.Breakpoint):
            return SignalInfo(SIGTRAP, siginfo.TRAP_BRKPT, address=machine.pc)
        return SignalInfo(SIGILL, siginfo.ILL_ILLOPC, address=machine.pc)

    def push_frame(self, thread: "Thread", info: SignalInfo, action: Action, top: int, mask: int) -> int:
        machine, fault = thread.machine, thread.last_fault
        link_record = top - 16 & ~15
        frame, floats = link_record - _FRAME_SIZE, machine.float_state
        address = fault.address or 0 if fault and fault.access else 0
        context = _CONTEXT.pack(0, 0, *thread.alternate_stack(), mask, address, *machine.general, machine.get("pstate"))
        records = _FLOATS.pack(_FLOATS_MAGIC, _FLOATS.size, floats[512:520], floats)
        if fault and fault.access:
            kind = {"read": 0x92000000, "write": 0x92000040, "execute": 0x82000000}[fault.access]
            records += _SYNDROME.pack(_SYNDROME_MAGIC, _SYNDROME.size, kind | (0xF if fault.code == 2 else 0x7))
        saved = pack("<2Q", *machine.general[29:31])
        machine.memory.write(frame, info.packed(self) + context + records.ljust(_RECORDS_SIZE, b"\0") + saved)

        machine.set("x0", info.number)
        if action.flags & SA_SIGINFO:
            machine.set("x1", frame)
            machine.set("x2", frame + siginfo.SIZE)
        machine.set("sp", frame)
        machine.set("x29", link_record)
        machine.set("x30", action.restorer if action.flags & SA_RESTORER else thread.space.signal_page)
        machine.jump(action.handler)
        return frame

    def pop_frame(self, thread: "Thread", with_info: bool) -> SignalFrame:
        machine = thread.machine
        frame = machine.get("sp")
        context = machine.memory.read(frame + siginfo.SIZE, _CONTEXT.size + _FLOATS.size)
        _, _, base, flags, size, mask, _, *registers, pstate = _CONTEXT.unpack_from(context)
        magic, _, control, vectors = _FLOATS.unpack_from(context, _CONTEXT.size)
        if frame & 15 or magic != _FLOATS_MAGIC or pstate & 0x1F:
            raise BadAddress(frame)
        machine.float_state = vectors + control
        machine.general[:] = memoryview(pack("33Q", *registers)).cast("Q")
        machine.set("pstate", pstate)
        machine.jump(registers[32])
        return SignalFrame(frame, mask, (base, flags & 0xFFFFFFFF, size))
