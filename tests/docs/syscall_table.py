"""Writes docs/syscalls.md from the table of system calls."""

import textwrap
from pathlib import Path

from emusandbox.cpus import all_cores
from emusandbox.linux.abi import abi_of
from emusandbox.linux.syscalls import everything

PAGE = Path(__file__).parents[2] / "docs/syscalls.md"
_HEAD = """# System calls

This page is generated from the system call table. Each architecture has the calls that Linux gives it a number for. Any
other call returns ENOSYS, and the report has an `unsupported-syscall` finding.
"""
_SECTIONS = {
    "partial": ("Partly supported", "Limits"),
    "refused": ("Refused on purpose, with no finding", "Error and reason"),
}


def page():
    for core in all_cores():
        abi_of(core)  # which enters the calls that only its architecture has
    calls = sorted(everything().items())
    supported = ", ".join(f"`{name}`" for name, call in calls if call.support == "full")
    text = f"{_HEAD}\n## Supported\n\n{textwrap.fill(supported, 120)}\n"
    for support, (title, column) in _SECTIONS.items():
        groups = {}
        for name, call in calls:
            if call.support == support:
                groups.setdefault(call.note, []).append(f"`{name}`")
        text += f"\n## {title}\n\n| Calls | {column} |\n|---|---|\n"
        text += "".join(f"| {', '.join(names)} | {group} |\n" for group, names in groups.items())
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
