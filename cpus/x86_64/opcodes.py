"""What an x86-64 instruction asks of a core. Its prefixes and opcode say so, and its length is not needed."""

import re
from typing import NamedTuple

from emusandbox.cpus.encodings import Demands

__all__ = ["Opcode", "demands", "needs_alignment", "opcode_of"]

_START = re.compile(rb"(?s)([\x26\x2e\x36\x3e\x40-\x4f\x64-\x67\xf0\xf2\xf3]{0,14})(\x0f[\x38\x3a]?|)(.)(.{0,4})")
_VEX_PREFIXES, _VEX_MAPS = ("", "66", "f3", "f2"), {1: "0f", 2: "0f38", 3: "0f3a"}


class Opcode(NamedTuple):
    prefix: str  # the one that selects the instruction: "66", "f2", "f3" or none
    map: str  # "0f", "0f38", "0f3a" or none
    byte: int
    modrm: int  # the next byte, whatever it is
    wide: bool = False  # REX.W, or VEX.L
    vex: bool = False

    @property
    def in_memory(self) -> bool:
        return self.modrm < 0xC0


def opcode_of(code: bytes) -> Opcode:
    found = _START.match(bytes(code[:20]).ljust(20, b"\0"))
    assert found
    prefixes, escape, (byte,), rest = found[1], found[2], found[3], found[4]
    if not escape and byte == 0xC5:
        return Opcode(_VEX_PREFIXES[rest[0] & 3], "0f", rest[1], rest[2], bool(rest[0] & 4), True)
    if not escape and byte == 0xC4:
        return Opcode(
            _VEX_PREFIXES[rest[1] & 3], _VEX_MAPS.get(rest[0] & 31, "?"), rest[2], rest[3], bool(rest[1] & 4), True
        )
    repeats = [each for each in prefixes if each in (0xF2, 0xF3)]
    prefix = f"{repeats[-1]:x}" if repeats else "66" * (0x66 in prefixes)
    return Opcode(prefix, escape.hex(), byte, rest[0], bool(prefixes) and prefixes[-1] >> 3 == 9)


# Each rule has a map, opcodes and, after two spaces, the demand. The first that matches counts. It may also name
# prefixes (66:, or : for none), /reg fields, a whole ModRM byte (=f9), m or r for an operand in memory or in a
# register, and w for `wide`.
_LEGACY = """
-     6c-6f e4-e7 ec-ef f4 fa fb  kernel
-     62  avx512f
-     9e 9f  sahf
-     c6 c7 /7 r  rtm
-     8f /1 /2 /3 /5 /6 /7  xop
0f    00 /2 /3  kernel
0f    01 =f9  rdtscp
0f    01 =d0  xsave
0f    01 =d5 =d6  rtm
0f    01 =e8 :  serialize
0f    01 =ee =ef  pku
0f    01 /5 f3:  shstk
0f    01 /0 /1 /4 m  -
0f    01 06-09 30 32 33 35 20-23  kernel
0f    0e 0f  3dnow
0f    12 f2: f3:  sse3
0f    16 f3:  sse3
0f    7c 7d d0 f0  sse3
0f    2b f2: f3:  sse4a
0f    78 79 66: f2:  sse4a
0f    b8 f3:  popcnt
0f    ae /0 /1 /2 /3 r f3:  fsgsbase
0f    ae /5 r f3:  shstk
0f    ae /6 r 66: f2: f3:  waitpkg
0f    ae /6 m 66:  clwb
0f    ae /7 m 66:  clflushopt
0f    ae /4 /5 /6 m  xsave
0f    c7 /1 m w  cx16
0f    c7 /3 /4 /5 m  xsave
0f    c7 /7 r f3:  rdpid
0f    c7 /6 r  rdrnd
0f    c7 /7 r  rdseed
0f38  00-0b 1c-1e  ssse3
0f38  37  sse4.2
0f38  10-41  sse4.1
0f38  80-82  kernel
0f38  c8-cd  sha
0f38  cf  gfni
0f38  db-df  aes
0f38  f0 f1 f2:  sse4.2
0f38  f0 f1  movbe
0f38  f6 66: f3:  adx
0f38  f5 f6  shstk
0f38  f8  movdir64b
0f38  f9  movdiri
0f3a  0f  ssse3
0f3a  08-42  sse4.1
0f3a  44  pclmul
0f3a  60-63  sse4.2
0f3a  cc  sha
0f3a  ce cf  gfni
0f3a  df  aes
"""
_VEX = """
0f    41-4b 90-93 98 99  avx512f
0f    6e 6f 7c-7f d0 d6 e6 e7 f0 77  avx
0f    60-76 d1-fe w  avx2
0f38  f2 f3  bmi
0f38  f7 :  bmi
0f38  f5-f7  bmi2
0f38  13  f16c
0f38  96-bf  fma
0f38  49 4b 5c 5e  amx-tile
0f38  50-53  avxvnni
0f38  db-df  avx aes
0f38  cf  avx gfni
0f38  16 36 45-47 58-5a 78 79 8c 8e 90-93  avx2
0f38  18 19 r  avx2
0f38  00-0b 1c-2b 30-40 w  avx2
0f3a  f0  bmi2
0f3a  1d  f16c
0f3a  30-33  avx512f
0f3a  00-02 38 39 46  avx2
0f3a  0e 0f 42 4c w  avx2
0f3a  44  avx pclmul
0f3a  df  avx aes
0f3a  48 49  xop
0f3a  5c-7f w  fma4
0f3a  5c-5f 68-7f  fma4
"""


class _Rule(NamedTuple):
    prefixes: set[str]
    modrms: set[int]
    wide: bool
    demands: Demands


def _parse(text: str) -> dict[tuple[str, int], list[_Rule]]:
    rules: dict[tuple[str, int], list[_Rule]] = {}
    for line in text.strip().splitlines():
        selector, _, needed = line.rpartition("  ")
        opcode_map, *words = selector.split()
        opcodes, prefixes = list[int](), set[str]()
        for word in words:
            if word.endswith(":"):
                prefixes.add(word[:-1])
            elif found := re.fullmatch(r"(\w\w)(?:-(\w\w))?", word):
                opcodes += range(int(found[1], 16), int(found[2] or found[1], 16) + 1)
        fields = {int(word[1]) for word in words if word[0] == "/"} or set(range(8))
        modrms = {int(word[1:], 16) for word in words if word[0] == "="} or {
            each for each in range(0xC0 * ("r" in words), 0xC0 if "m" in words else 0x100) if each >> 3 & 7 in fields
        }
        for opcode in opcodes:
            rule = _Rule(prefixes, modrms, "w" in words, Demands.parse(needed.split()))
            rules.setdefault((opcode_map.strip("-"), opcode), []).append(rule)
    return rules


_RULES = {False: _parse(_LEGACY), True: _parse(_VEX)}
_DEFAULTS = {False: Demands(), True: Demands(frozenset({"avx"}))}


def demands(opcode: Opcode) -> Demands:
    for prefixes, modrms, wide, found in _RULES[opcode.vex].get((opcode.map, opcode.byte), ()):
        if (not prefixes or opcode.prefix in prefixes) and opcode.modrm in modrms and wide <= opcode.wide:
            return found
    if not opcode.map and opcode.byte in (0xDB, 0xDD, 0xDF) and opcode.in_memory and opcode.modrm >> 3 & 7 == 1:
        return Demands(frozenset({"sse3"}))  # fisttp
    return _DEFAULTS[opcode.vex]


def _bytes(text: str) -> frozenset[int]:
    return frozenset(each for part in text.split() for each in range(int(part[:2], 16), int(part[-2:], 16) + 1))


# The SSE instructions with a 16-byte operand, but for the unaligned moves and the string comparisons.
_PACKED = "14 15 28 29 2b 51-59 5b-5f c2 c6"
_ALIGNED = {
    ("", "0f"): _bytes(_PACKED),
    ("66", "0f"): _bytes(f"{_PACKED} 2c 2d 5a 60-6d 6f 70 74-76 7c 7d 7f d0-d5 d8-f6 f8-fe"),
    ("f3", "0f"): _bytes("12 16 5b 70"),
    ("f2", "0f"): _bytes("70 7c 7d d0 e6"),
    ("66", "0f38"): _bytes("00-1e 28-2b 37-41 db-df"),
    ("66", "0f3a"): _bytes("08 09 0c-0f 40-44 df"),
}


def needs_alignment(opcode: Opcode) -> bool:
    """Whether it faults unless its operand in memory is aligned to 16 bytes."""
    return not opcode.vex and opcode.in_memory and opcode.byte in _ALIGNED.get((opcode.prefix, opcode.map), ())
