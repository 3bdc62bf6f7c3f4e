"""Recognising the call before a return address."""

from itertools import pairwise

from emusandbox.cpus.instructions import Call, signed

__all__ = ["call_before"]

_ADDRESS_MASK = 0xFFFFFFFF
_LINK_REACH = 4  # how many words before the return address `add lr, pc, #N` is looked for


def call_before(code: bytes, return_address: int, state: str) -> Call | None:
    if state == "thumb":
        return _thumb_call(code, return_address & ~1)
    return None if return_address & 3 else _arm_call(code, return_address)


def _arm_call(code: bytes, resume: int) -> Call | None:
    count = min(len(code) // 4, _LINK_REACH)
    words = [int.from_bytes(code[len(code) - 4 * back :][:4], "little") for back in range(1, count + 1)]
    if not words:
        return None
    last = words[0]
    if last >> 25 == 0b1111101:  # blx to Thumb code, with one more bit of offset
        return Call(resume - 4, _arm_target(last, resume - 4) | last >> 23 & 2 | 1)
    if last >> 24 & 15 == 0b1011:  # bl
        return Call(resume - 4, _arm_target(last, resume - 4))
    if last & 0x0FFFFFF0 == 0x012FFF30 and last >> 28 != 15:  # blx of a register
        return Call(resume - 4, None)
    # ARMv4T code and JITs set the link register themselves and then jump. Literals may follow the jump.
    for literals, (jump, link) in enumerate(pairwise(words)):
        if _link_offset(link) == 4 * literals and _is_jump(jump):
            address = resume - 4 - 4 * literals
            return Call(address, _arm_target(jump, address) if jump >> 24 & 15 == 0b1010 else None)
    return None


def _link_offset(word: int) -> int | None:
    """What `mov lr, pc` or `add lr, pc, #N` adds to the pc."""
    if word & 0x0FFFFFFF == 0x01A0E00F:
        return 0
    return word & 0xFF if word & 0x0FFFFF00 == 0x028FE000 else None


def _is_jump(word: int) -> bool:
    return word >> 28 != 15 and (
        word & 0x0F000000 == 0x0A000000  # b
        or word & 0x0C00F000 == 0x0000F000  # bx, or arithmetic into the pc
        or word & 0x0C50F000 == 0x0410F000  # ldr pc
        or word & 0x0E108000 == 0x08108000  # ldm with the pc
    )


def _arm_target(word: int, address: int) -> int:
    return (address + 8 + 4 * signed(word, 24)) & _ADDRESS_MASK


def _thumb_call(code: bytes, resume: int) -> Call | None:
    second = int.from_bytes(code[-2:], "little")
    if second & 0xFF87 == 0x4780:  # blx of a register
        return Call(resume - 2, None)
    first = int.from_bytes(code[-4:-2], "little")
    to_thumb = second >> 12 & 1
    if first >> 11 != 0b11110 or second >> 14 != 0b11 or (second & 1 and not to_thumb):
        return None
    sign = first >> 10 & 1
    high = (second >> 12 & 2 | second >> 11 & 1) ^ (0 if sign else 3)  # J1 and J2 are stored relative to the sign
    offset = 2 * signed(sign << 23 | high << 21 | (first & 0x3FF) << 11 | second & 0x7FF, 24)
    return Call(resume - 4, ((resume | 1 if to_thumb else resume & ~3) + offset) & _ADDRESS_MASK)
