"""What is particular to x86-64 in a core file."""

__all__ = ["FIXED_PAGES", "FLOAT_NOTE", "ID_FORMAT", "LABELS", "REGISTERS"]

_ORDER = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss fs_base gs_base"

REGISTERS = dict.fromkeys([*_ORDER.split(), "ds", "es", "fs", "gs"], 0) | {"cs": 0x33, "ss": 0x2B}
FLOAT_NOTE = b"CORE", 2  # NT_PRFPREG
ID_FORMAT = "I"
FIXED_PAGES = {0xFFFF_FFFF_FF60_0000: "[vsyscall]"}
LABELS: dict[int, str] = {}
