import click

from emusandbox.cli.launch import launch
from emusandbox.scenario import BUNDLED

__all__ = ["command"]


@click.command("demo")
@click.option("--cpu", default="arm926ej-s", show_default=True, metavar="CORE", help="A core, or `all`.")
def command(cpu: str) -> int:
    """Reproduce Mono's TLS fault, with a bundled guest.

    The guest reads the thread register, which an ARMv5 core lacks, and its SIGILL handler then aborts. The fault is
    the point, so this exits 0.
    """
    launch(program=str(BUNDLED / "mono_tls" / "runtime"), cpus=[cpu])
    return 0
