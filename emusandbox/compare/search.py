"""Comparing two runs: at full speed first, and closely only if they disagree."""

from emusandbox.compare.calls import differing_call
from emusandbox.compare.instructions import differing_instruction
from emusandbox.compare.runs import Side, result_of
from emusandbox.compare.types import Comparison, Divergence

__all__ = ["compare"]


def compare(first: Side, second: Side) -> Comparison:
    sides = first, second
    reports = [side.run() for side in sides]
    comparison = Comparison(names=[side.name for side in sides], reports=reports)
    if result_of(reports[0]) == result_of(reports[1]):
        return comparison
    found = differing_instruction(sides, reports) if first.job.core != second.job.core else None
    found = found or differing_call(sides, reports)
    if not found:
        found = Divergence(kind="unknown", explanation="The runs end differently, but no one cause was found")
        if fault := next((report.fault for report in reports if report.fault), None):
            found.pc, found.frames, found.folds, found.stack_end = fault.pc, fault.frames, fault.folds, fault.stack_end
    comparison.divergence = found
    return comparison
