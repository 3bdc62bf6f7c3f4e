"""What is particular to AArch64 in a core file."""

__all__ = ["FIXED_PAGES", "FLOAT_NOTE", "ID_FORMAT", "LABELS", "REGISTERS"]

REGISTERS = dict.fromkeys([*(f"x{number}" for number in range(31)), "sp", "pc", "pstate"], 0)
FLOAT_NOTE = b"CORE", 2  # NT_PRFPREG
ID_FORMAT = "I"
FIXED_PAGES: dict[int, str] = {}
LABELS: dict[int, str] = {}
