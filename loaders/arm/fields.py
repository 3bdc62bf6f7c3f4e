"""Where ARM and Thumb instructions keep offsets and constants. A wide Thumb word has its first halfword on top."""

from emusandbox.loaders.fields import Scattered

__all__ = ["BLX", "BRANCH", "MOVW", "THUMB_B8", "THUMB_B11", "THUMB_B19", "THUMB_B24", "THUMB_MOVW", "swap_halves"]


class _LongBranch(Scattered):
    """Its two bits below the sign are stored inverted if the sign is clear."""

    def get(self, word: int) -> int:
        return super().get(word ^ (0 if word >> 26 & 1 else 0x2800))

    def put(self, word: int, value: int) -> int:
        return super().put(word, value) ^ (0 if value < 0 else 0x2800)


BRANCH = Scattered((2, 24, 0))
BLX = Scattered((2, 24, 0), (1, 1, 24))
MOVW = Scattered((0, 12, 0), (12, 4, 16))
THUMB_B8 = Scattered((1, 8, 0))
THUMB_B11 = Scattered((1, 11, 0))
THUMB_B19 = Scattered((1, 11, 0), (12, 6, 16), (18, 1, 13), (19, 1, 11), (20, 1, 26))
THUMB_B24 = _LongBranch((1, 11, 0), (12, 10, 16), (22, 1, 11), (23, 1, 13), (24, 1, 26))
THUMB_MOVW = Scattered((0, 8, 0), (8, 3, 12), (11, 1, 26), (12, 4, 16))


def swap_halves(word: int) -> int:
    return (word & 0xFFFF) << 16 | word >> 16
