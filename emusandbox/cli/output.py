"""Where reports go."""

import os
import sys
from collections.abc import Callable, Iterable

from emusandbox.errors import InputError

__all__ = ["check_writable", "show", "write_json"]


def show(render: Callable[[bool], str], to_stderr: bool = False) -> None:
    """Print the text that `render` gives when told whether to use colour."""
    stream = sys.stderr if to_stderr else sys.stdout
    color = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    stream.buffer.write(render(color).encode(stream.encoding, "backslashreplace"))
    stream.buffer.flush()


def write_json(path: str | None, value: object) -> None:
    if path is None:
        return
    from emusandbox.report.json import encode

    if path == "-":
        sys.stdout.write(encode(value))
    else:
        with open(path, "w", encoding="ascii") as file:
            file.write(encode(value))


def check_writable(*paths: str | None, inputs: Iterable[str | None] = ()) -> None:
    """Refuse, before a long run, output files that could not be written after it or that would replace its input."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in paths:
        if path is None or path == "-":
            continue
        real = os.path.realpath(path)
        if real in taken:
            raise InputError(f"{path} is named twice, and writing it would lose the other: choose another name")
        if os.path.isdir(real) or not os.access(path if os.path.exists(path) else os.path.dirname(real), os.W_OK):
            raise InputError(f"cannot write {path}: name a file in a directory that exists and is writable")
        taken.add(real)
