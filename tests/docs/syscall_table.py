"""Writes docs/syscalls.md from the table of system calls."""

from pathlib import Path

from emusandbox.linux.syscalls import everything

PAGE = Path(__file__).parents[2] / "docs/syscalls.md"
_HEAD = """# System calls

This page is generated from the system call table. Each architecture has the calls that Linux gives it a number for. Any
other call returns ENOSYS, and the report has an `unsupported-syscall` finding.
"""
_SECTIONS = {
    "full": ("Supported", "Family"),
    "partial": ("Partly supported", "Limits"),
    "refused": ("Refused on purpose, with no finding", "Error and reason"),
}


def page():
    text = _HEAD
    for support, (title, column) in _SECTIONS.items():
        groups = {}
        for name, call in sorted(everything().items()):
            if call.support == support:
                groups.setdefault(call.note or call.handler.__module__.rpartition(".")[2], []).append(f"`{name}`")
        text += f"\n## {title}\n\n| Calls | {column} |\n|---|---|\n"
        text += "".join(f"| {', '.join(names)} | {group} |\n" for group, names in groups.items())
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
