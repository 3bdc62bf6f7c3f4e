"""Words for the instructions that reach system registers, whose mnemonics say so little."""

__all__ = ["describe_access"]

# By CRn, CRm and the second opcode, where the first opcode is 0.
_CP15 = {
    (0, 0, 0): "the main ID register (MIDR)",
    (0, 0, 1): "the cache type register (CTR)",
    (0, 0, 5): "the processor's number (MPIDR)",
    (1, 0, 0): "the system control register (SCTLR)",
    (1, 0, 2): "the coprocessor access register (CPACR)",
    (9, 12, 0): "the performance monitor's control register (PMCR)",
    (9, 13, 0): "the cycle counter (PMCCNTR)",
    (9, 14, 0): "the performance monitor's access register (PMUSERENR)",
    (13, 0, 2): "TPIDRURW",
    (13, 0, 3): "TPIDRURO",
    (13, 0, 4): "TPIDRPRW",
    (14, 0, 0): "the timer's frequency (CNTFRQ)",
    (15, 12, 1): "the ARM11's cycle counter",
}
_CP15_BY_CRN = {0: "an ID register", 9: "a register of the performance monitor", 14: "a register of the timer"}
_CP15_BARRIERS = {(7, 5, 4), (7, 10, 4), (7, 10, 5)}
_CP15_WIDE = {
    (0, 14): "the physical counter (CNTPCT)",
    (1, 14): "the virtual counter (CNTVCT)",
    (0, 9): _CP15[9, 13, 0],
}
_VFP = {0: "FPSID", 1: "FPSCR", 5: "MVFR2", 6: "MVFR1", 7: "MVFR0", 8: "FPEXC"}


def describe_access(word: int) -> str | None:
    """What an MRC, MCR, MRRC, MCRR, VMRS or VMSR does. The word is the same in both states."""
    if word >> 28 == 15:
        return None
    verb = "reads" if word >> 20 & 1 else "writes"
    crn, crm = word >> 16 & 15, word & 15
    if word & 0x0FE00F10 == 0x0EE00A10:
        return f"{verb} {_VFP.get(crn, 'a system register of the VFP')}"
    if word & 0x0FE00F00 == 0x0C400F00:
        return f"{verb} {_CP15_WIDE.get((word >> 4 & 15, crm), 'a register of CP15')}"
    if word & 0x0F000F10 == 0x0E000E10:
        return f"{verb} a register of CP14"
    if word & 0x0F000F10 != 0x0E000F10:
        return None
    key = (crn, crm, word >> 5 & 7)
    if word >> 21 & 7:
        return f"{verb} a register of CP15"
    if crn == 7 and verb == "writes":
        return "uses a CP15 barrier" if key in _CP15_BARRIERS else "starts a cache or system operation"
    return f"{verb} {_CP15.get(key) or _CP15_BY_CRN.get(crn, 'a register of CP15')}"
