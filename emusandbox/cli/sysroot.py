from functools import partial

import click

from emusandbox.cli.output import show
from emusandbox.report.page import Page, count_of
from emusandbox.sysroot import Unpacked, make_sysroot

__all__ = ["command"]


@click.command("sysroot")
@click.argument("architecture", metavar="ARCH")
@click.argument("directory", metavar="DIR")
@click.argument("packages", nargs=-1, required=True, metavar="PACKAGE...")
def command(architecture: str, directory: str, packages: tuple[str, ...]) -> int:
    """Unpack Debian packages into DIR, for use as --root.

    ARCH is armel, armhf, arm64 or amd64. The packages and their dependencies come from this host's apt sources. It
    needs no root and installs nothing. Run it again to add packages: no file in DIR is ever replaced.
    """
    show(partial(_summary, make_sysroot(architecture, directory, packages), directory))
    return 0


def _summary(unpacked: Unpacked, directory: str, color: bool) -> str:
    page = Page(color)
    for warning in unpacked.warnings:
        page.line(warning, "Skipped a source: ")
    for path in unpacked.kept:
        page.line(f"{path}, which differs from the package's", "Kept ")
    page.line(f"Unpacked {count_of(len(unpacked.packages), 'package')}. Use it with --root {directory}")
    return str(page)
