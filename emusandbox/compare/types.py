"""What a comparison comes to."""

from msgspec import Struct

from emusandbox.report import Instruction, Report, Stack
from emusandbox.report.page import GREEN, RED, Page
from emusandbox.report.sections import add_code, add_stack
from emusandbox.report.text import ending

__all__ = ["Comparison", "Divergence", "View"]

_OUTPUT_SHOWN = 60


class View(Struct, kw_only=True):
    """What one side did at the divergence."""

    name: str
    description: str
    registers: dict[str, int] = {}


class Divergence(Stack, kw_only=True):
    kind: str  # "instruction", "call", "branch", or "unknown"
    explanation: str
    pc: int | None = None
    function: str | None = None  # the one that was called
    instruction: Instruction | None = None
    sides: list[View] = []


class Comparison(Struct, kw_only=True):
    schema: int = 1
    names: list[str]
    divergence: Divergence | None = None
    reports: list[Report]

    def text(self, color: bool = False) -> str:
        page, found = Page(color), self.divergence
        if found is None:
            page.heading(f"{' and '.join(self.names)} agree: {ending(self.reports[0])}, with the same output", GREEN)
            return str(page)
        page.heading(found.explanation, RED)
        for view in found.sides:
            page.line(f"{view.name}: {view.description}", "  ")
        if found.instruction:
            page.heading("Code")
            add_code(page, [found.instruction], found.instruction.address)
        if found.frames:
            page.heading("Stack")
            add_stack(page, found)
        page.heading("How they end")
        for name, report, other in zip(self.names, self.reports, self.reports[::-1], strict=True):
            page.line(f"{name}: {ending(report)}{f': {report.fault.explanation}' if report.fault else ''}", "  ")
            for stream in ("stdout", "stderr"):
                if (ours := getattr(report, stream)) != (theirs := getattr(other, stream)):
                    pairs = zip([*ours.splitlines(), b""], [*theirs.splitlines(), b""], strict=False)
                    line = next((mine for mine, their in pairs if mine != their), b"")
                    page.line(f"{stream}: {line[:_OUTPUT_SHOWN].decode(errors='backslashreplace')!r}", "    ")
        return str(page)
