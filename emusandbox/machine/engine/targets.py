"""Where each of the engine's targets keeps what we read and write directly. Offsets are in bytes."""

from typing import NamedTuple

__all__ = ["ARM", "ArmState", "Target"]


class Target(NamedTuple):
    suffix: str  # of the target's symbols
    arch: int  # uc_arch
    mode: int  # uc_mode
    address_size: int
    state: int  # ArchCPU.env
    state_size: int  # the part of it that a thread owns
    tlb_window: int  # ArchCPU.neg.tlb.d[user].window_begin_ns
    user_mmu: int  # the index of user mode's TLB
    general: int = 0  # in the state
    aligned: bool = False  # accesses abort unless aligned, but for those that `Block.demand_alignment` exempts


ARM = Target("arm", 1, 0, 4, state=41712, state_size=4264, tlb_window=33256, user_mmu=0, aligned=True)


class ArmState:
    """Offsets in CPUARMState."""

    THUMB = 544
    IT = 548
    TPIDRURO = 1352
    SYNDROME = 3024
    FAULT_STATUS = 3028
    FAULT_ADDRESS = 3032
    VECTORS = 3088
    EXCLUSIVE_ADDRESS = 3776
