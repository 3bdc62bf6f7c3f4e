"""Our table against LLVM and GNU as, for each -march and -mfpu. ENCODING_SAMPLE_SCALE multiplies the sample."""

import functools
import re

import pytest

from emusandbox.cpus import ARCHITECTURES, find_core
from emusandbox.cpus.arm import isa
from emusandbox.cpus.arm.tables import table
from support.assemblers import gas_encodes, llvm_decodes, llvm_encodes, sample_words

FEATURES = ARCHITECTURES["arm"].features
V8 = "v8 neon vfp4"
RICHEST_V7 = "v7 mp idiv vfp4 neon"
NEWEST = f"{V8} crc aes sha2 rdm fullfp16 dotprod fp16fml jscvt fcma sb bf16 i8mm"

# Our features; LLVM's version and attributes; the -march and -mfpu of GNU as.
TARGETS = {
    "v4t": ("v4t", "", "armv4t", "softvfp"),
    "v5t": ("v5t", "", "armv5t", "softvfp"),
    "v5te": ("v5te", "", "armv5te", "softvfp"),
    "v5tej vfp2": ("v5tej", "+vfp2", "armv5tej", "vfpv2"),
    "v6": ("v6", "", "armv6", "softvfp"),
    "v6k vfp2": ("v6k", "+vfp2", "armv6k", "vfpv2"),
    "v6t2": ("v6t2", "", "armv6t2", "softvfp"),
    "v7": ("v7a", "-fpregs", "armv7-a", "softvfp"),
    "v7 mp vfp3": ("v7a", "-fpregs,-d32,+vfp3d16,+mp", "armv7-a+mp", "vfpv3-d16"),
    "v7 fp16": ("v7a", "-fpregs,-d32,+vfp3d16,+fp16", "armv7-a", "vfpv3-d16-fp16"),
    "v7 d32": ("v7a", "-fpregs,-d32,+vfp3", "armv7-a", "vfpv3"),
    "v7 neon": ("v7a", "+neon", "armv7-a", "neon"),
    "v7 neon fp16": ("v7a", "+neon,+fp16", "armv7-a", "neon-fp16"),
    "v7 mp idiv vfp4": ("v7ve", "-fpregs,-d32,+vfp4d16", "armv7ve", "vfpv4-d16"),
    "v7 mp idiv vfp4 d32": ("v7ve", "-fpregs,-d32,+vfp4", "armv7ve", "vfpv4"),
    RICHEST_V7: ("v7ve", "+neon,+vfp4", "armv7ve", "neon-vfpv4"),
    "v8 vfp4 d32": ("v8a", "-crc,-crypto,-neon", "armv8-a", "fp-armv8"),
    V8: ("v8a", "-crc,-crypto,-aes,-sha2", "armv8-a", "neon-fp-armv8"),
    f"{V8} crc aes sha2": ("v8a", "+crc,+crypto", "armv8-a+crc", "crypto-neon-fp-armv8"),
    f"{V8} crc aes sha2 rdm": ("v8.1a", "+crypto", "armv8.1-a", "crypto-neon-fp-armv8.1"),
    f"{V8} crc aes sha2 rdm fullfp16 dotprod": (
        "v8.2a", "+crypto,+fullfp16,+dotprod", "armv8.2-a+dotprod+fp16", "crypto-neon-fp-armv8.1"),
    f"{V8} crc aes sha2 rdm jscvt fcma": ("v8.3a", "+crypto", "armv8.3-a+simd", "crypto-neon-fp-armv8.1"),
    NEWEST: ("v8.6a", "+crypto,+fullfp16,+fp16fml", "armv8.6-a+crypto+fp16", "crypto-neon-fp-armv8.1"),
}  # fmt: skip

# Both tools take any coprocessor instruction for any target.
GENERIC = re.compile(r"(cdp|mcr|mrc|mrrc|ldc|stc)")

# Where a tool departs from the Arm manual: by tool, state, and whether it is the tool that allows the instruction.
UNPREDICTABLE_BEFORE_V8 = [r".*\bsp\b", r"mov\tr[0-7], r[0-7]$"]  # and the second before ARMv6
UNCHECKED_BY_GAS = [
    r"vcvt[bt]?\w*\.(f16\.f32|f32\.f16)",
    r"v(ld|st)[1-4]",
    r"vmov\S*\t.*d(1[6-9]|[23]\d)",
    "vqrdml",
    "strex[bd]",
]
DEPARTURES = {
    ("llvm", "arm", True): [
        "bkpt|bxj|ldrd|strd|pld|qd?(add|sub)|uhadd16|strex|ldrex[bh]|(ldr|str)s?[bh]t",  # it has no check for these
        r"vcvt.*#",  # fixed point came with VFPv3
    ],
    ("llvm", "arm", False): [],
    ("llvm", "thumb", True): ["bkpt|cps|ldrexb|strexd", r"ldrsb\tpc", r"blx?\t#", r"vcvt.*#"],  # far calls need Thumb-2
    ("llvm", "thumb", False): UNPREDICTABLE_BEFORE_V8,
    ("gas", "arm", True): UNCHECKED_BY_GAS,
    ("gas", "arm", False): [],
    ("gas", "thumb", True): [*UNCHECKED_BY_GAS, "sev|vcvt[amnp]|vm(ax|in)nm"],
    ("gas", "thumb", False): UNPREDICTABLE_BEFORE_V8,
}


def code_of(word, state):
    if state == "arm":
        return word.to_bytes(4, "little")
    code = (word >> 16).to_bytes(2, "little") + (word & 0xFFFF).to_bytes(2, "little")
    return code[: isa.length(code, state)]


def llvm_options(state, target):
    version, attributes, _, _ = TARGETS[target]
    return f"-triple={state}{version}", f"-mattr={attributes}"


def encode(tool, texts, state, target):
    if tool == "llvm":
        return llvm_encodes(texts, *llvm_options(state, target))
    _, _, march, mfpu = TARGETS[target]
    options = f"-march={march}", f"-mfpu={mfpu}"
    return gas_encodes("arm-linux-gnueabi-as", texts, *options, prologue=f".syntax unified; .{state}")


@functools.cache
def instructions(state):
    """The text of each sampled code that is an instruction in some version."""
    codes = sorted({code_of(word, state) for word in sample_words(table(state), 24, 4000)})
    # An IT would make conditional what follows it.
    codes = [code for code in codes if not (len(code) == 2 and code[1] == 0xBF and code[0] & 15)]
    texts = llvm_decodes(codes, *llvm_options(state, RICHEST_V7)) | llvm_decodes(codes, *llvm_options(state, NEWEST))
    return {code: text for code, text in texts.items() if not GENERIC.match(text)}


@functools.cache
def round_trips(tool, state):
    """Those for user mode that the tool, for some version, encodes as they were."""
    core = find_core("cortex-a76:arm")
    sample = {
        code: text
        for code, text in instructions(state).items()
        if isa.verdict(core, code, state) in ("runs", "missing")
    }
    texts = list(sample.values())
    encoded = encode(tool, texts, state, RICHEST_V7) | encode(tool, texts, state, NEWEST)
    return {code: text for code, text in sample.items() if encoded.get(text) == code}


def differences(tool, state, target):
    """Each instruction on which we and the tool differ, and whether the tool has it."""
    sample = round_trips(tool, state)
    encoded = encode(tool, list(sample.values()), state, target)
    features = FEATURES.implied(target.split())
    for code, text in sample.items():
        theirs = encoded.get(text) == code
        if state == "thumb" and "thumb2" not in features and text.startswith(("v", "f")):
            continue  # LLVM forgets that VFP instructions are 32 bits wide
        if theirs != (isa.needs(code, state) <= features):
            yield code, text, theirs


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("state", ["arm", "thumb"])
@pytest.mark.parametrize("tool", ["llvm", "gas"])
def test_a_target_has_the_instructions_that_the_tool_gives_it(tool, state, target):
    unexplained = [
        (code.hex(), text, theirs)
        for code, text, theirs in differences(tool, state, target)
        if not any(re.match(pattern, text) for pattern in DEPARTURES[tool, state, theirs])
    ]
    assert len(round_trips(tool, state)) > 1500
    assert unexplained == []
