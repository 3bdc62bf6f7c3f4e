"""Scenario files: a guest, the cores to run it on, and what is expected on each. docs/scenarios.md has the format.

The pytest plugin imports this package in every pytest run, so this module imports nothing of its own.
"""

import re
from pathlib import Path

__all__ = ["BUNDLED", "VERSION_KEY", "is_scenario"]

BUNDLED = Path(__file__).parent.parent / "scenarios"
VERSION_KEY = "emusandbox_scenario"

_HEAD_SIZE = 1 << 16


def is_scenario(path: Path) -> bool:
    """Whether a file is meant as a scenario, by its name or its version key. Other TOML files are not ours to judge."""
    if path.suffix != ".toml" or not path.is_file():
        return False
    if path.name.endswith(".scenario.toml"):
        return True
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_SIZE)
    except OSError:
        return False
    # Without its NULs, a file saved as UTF-16 is claimed too: it then fails with a message, and is not passed over.
    return bool(re.search(rf"""(?m)^[^\w#]*{VERSION_KEY}["']?\s*=""".encode(), head.replace(b"\0", b"")))
