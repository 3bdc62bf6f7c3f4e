"""LLVM and GNU as, asked which instructions a target has."""

import os
import random
import re
import subprocess
import tempfile

from support import need

SCALE = int(os.environ.get("ENCODING_SAMPLE_SCALE", 1))


def sample_words(table, per_rule, uniform):
    """Words from every rule of a table, and from the whole space in case a rule is missing.

    Many encodings have fields that must be all ones or all zeros, so half the nibbles are. Some take no condition
    but ARM's "always", so half the words start with that.
    """
    chance = random.Random(0)

    def word():
        nibbles = chance.choices("0123456789abcdef" + "0f" * 8, k=8)
        return int(chance.choice(("e", nibbles[0])) + "".join(nibbles[1:]), 16)

    rules = [rule for section in table.sections for rule in section]
    words = [word() & ~rule.mask | rule.value for rule in rules for _ in range(per_rule * SCALE)]
    return words + [each() for _ in range(uniform * SCALE // 2) for each in (word, lambda: chance.getrandbits(32))]


def llvm_decodes(codes, *options):
    """The text of each code that LLVM takes for exactly one well-formed instruction of the target."""
    # Brackets keep a bad code from spilling into the next.
    lines = "".join(f"[{' '.join(f'{byte:#x}' for byte in code)}]\n" for code in codes)
    done = _run("llvm-mc", "--disassemble", *options, text=lines)
    bad = {int(number) - 1 for number in re.findall(r"^<stdin>:(\d+):\d+: warning: invalid", done.stderr, re.M)}
    odd = {int(number) - 1 for number in re.findall(r"^<stdin>:(\d+):\d+: warning: potent", done.stderr, re.M)}
    texts = [line.split("@")[0].split("//")[0].strip() for line in done.stdout.splitlines()[1:] if line[:1] == "\t"]
    decoded = [index for index in range(len(codes)) if index not in bad]
    return {codes[index]: text for index, text in zip(decoded, texts, strict=True) if index not in odd}


def llvm_encodes(texts, *options):
    """The bytes that LLVM makes of each text that it accepts for the target."""
    source = "".join(f"line{index}: {text}\n" for index, text in enumerate(texts))
    done = _run("llvm-mc", "--show-encoding", *options, text=source)
    listed = re.findall(r"^line(\d+):\n\t.* encoding: \[((?:0x\w\w,?)+)\]", done.stdout, re.M)
    return {texts[int(index)]: bytes.fromhex(re.sub("0x|,", "", code)) for index, code in listed}


def gas_encodes(tool, texts, *options, prologue=""):
    """The bytes that GNU as makes of each text that it accepts for the target."""
    source = prologue + "\n" + "".join(f"{text}\n" for text in texts)
    done = _run(tool, "-aln", "--listing-lhs-width=5", "-o", "listed.o", *options, text=source)
    refused = {int(number) for number in re.findall(r"^[^:\n]+:(\d+): Error", done.stderr, re.M)}
    listed = re.findall(r"^ *(\d+) \S{4,} ([0-9A-F ]+?) *(?:\t|$)", done.stdout, re.M)
    assert listed, done.stderr[:2000]
    return {texts[int(line) - 2]: bytes.fromhex(code) for line, code in listed if int(line) not in refused}


def _run(tool, *arguments, text):
    with tempfile.TemporaryDirectory() as directory:
        done = subprocess.run([need(tool), *arguments], input=text, capture_output=True, text=True, cwd=directory)
    assert done.returncode in (0, 1), done.stderr[-2000:]
    return done
