"""Running the `emusandbox` command and pytest as a user does."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "emusandbox"]


def run_command(*arguments, input="", **options):
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=60, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_pytest(directory, *arguments):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
