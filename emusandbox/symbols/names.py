"""Symbols as people know them."""

import re

__all__ = ["decode", "familiarity", "source_name"]

# What compilers append to the copies and pieces that they make of a function.
_CLONE_SUFFIX = re.compile(r"(\.(constprop|isra|part|cold|lto_priv|localalias|llvm|__uniq|specialized)(\.\d+)*)+$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"(?:(?<![^:])_)?\$(SP|BP|RF|LT|GT|LP|RP|C|u[0-9a-f]{2,4})\$")
_RUST_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
_LONGEST_MANGLED = 4096  # the demangler recurses on the C stack


def decode(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def source_name(symbol: str) -> str:
    name = _CLONE_SUFFIX.sub("", symbol) or symbol
    if not name.startswith(("_Z", "_R")) or len(name) > _LONGEST_MANGLED:
        return name
    from pycxxfilt import demangle

    try:
        name = demangle(name) or name
    except ValueError:
        return name
    # Rust's older scheme borrows C++'s, with a hash and escapes of its own.
    path, is_rust = _RUST_HASH.subn("", name)
    return _RUST_ESCAPE.sub(_unescape, path.replace("..", "::")) if is_rust else name


def familiarity(symbol: str, weak: bool) -> tuple[int, bool, int, str]:
    """A key that sorts the aliases of a function, the best known first: raise, gsignal, __GI_raise."""
    return len(symbol) - len(symbol.lstrip("_.")), weak, len(symbol), symbol


def _unescape(escape: re.Match[str]) -> str:
    return _RUST_ESCAPES.get(escape[1]) or chr(int(escape[1][1:], 16))
