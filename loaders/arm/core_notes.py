"""What is particular to ARM in a core file."""

__all__ = ["FIXED_PAGES", "FLOAT_NOTE", "ID_FORMAT", "LABELS", "REGISTERS"]

REGISTERS = dict.fromkeys([*(f"r{number}" for number in range(16)), "cpsr", "orig_r0"], 0)
FLOAT_NOTE = b"LINUX", 0x400  # NT_ARM_VFP
ID_FORMAT = "H"  # a user or group ID
FIXED_PAGES = {0xFFFF_0000: "[vectors]"}
LABELS = {
    0xFFFF_0F60: "__kuser_cmpxchg64",
    0xFFFF_0FA0: "__kuser_memory_barrier",
    0xFFFF_0FC0: "__kuser_cmpxchg",
    0xFFFF_0FE0: "__kuser_get_tls",
}
