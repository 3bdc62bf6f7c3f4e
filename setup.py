"""Refuse to build from a checkout without symbolic links, where the wheel would silently lack three packages."""

from pathlib import Path

from setuptools import setup

for name in "cpus", "loaders", "scenarios":
    if not Path(__file__).parent.joinpath("emusandbox", name).is_dir():
        raise SystemExit(f"emusandbox/{name} must be a link to ../{name}; clone again with -c core.symlinks=true")

setup()
