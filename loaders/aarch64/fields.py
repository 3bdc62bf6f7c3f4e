"""Where A64 instructions keep offsets and constants."""

from emusandbox.loaders.fields import Scattered

__all__ = ["ADR", "ADRP", "BRANCH14", "BRANCH19", "BRANCH26", "IMMEDIATE12", "IMMEDIATE16"]

BRANCH26 = Scattered((2, 26, 0))
BRANCH19 = Scattered((2, 19, 5))
BRANCH14 = Scattered((2, 14, 5))
ADR = Scattered((0, 2, 29), (2, 19, 5))
ADRP = Scattered((12, 2, 29), (14, 19, 5))
IMMEDIATE12 = Scattered((0, 12, 10))
IMMEDIATE16 = Scattered((0, 16, 5))
