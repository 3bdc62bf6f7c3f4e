"""Inspecting one file."""

from collections.abc import Iterator, Sequence

from emusandbox.cpus import Architecture, all_cores, architectures_of, cores_with, find_core
from emusandbox.errors import InputError
from emusandbox.inspect.features import uses_of
from emusandbox.inspect.macho import MAGICS, inspect_macho
from emusandbox.inspect.relocations import relocations_of
from emusandbox.inspect.tables import coverage_of, unwind_notes
from emusandbox.inspect.types import Inspection, Note
from emusandbox.loaders.elf import converting_errors, read_elf
from emusandbox.loaders.host_files import map_file
from emusandbox.symbols.binary import Binary
from emusandbox.symbols.elf_file import ElfFile

__all__ = ["inspect_file"]


def inspect_file(path: str, cpus: Sequence[str] = (), brief: bool = False) -> Inspection:
    """With `brief`, only what the file needs of a core."""
    data = map_file(path)
    if bytes(data[:4]) in MAGICS:
        if cpus:
            raise InputError(f"{path} is a Mach-O file, whose code is not read; leave out --cpu")
        return inspect_macho(path, data)
    with converting_errors(path):
        file = ElfFile(data, path)
        machine = file.elf.get_machine_arch().replace("<unknown>", str(file.elf["e_machine"]))
        result = Inspection(file=path, format=f"elf{file.elf.elfclass}", machine=machine, cpus=list(cpus))
        if not brief:
            result.relocations, result.findings = relocations_of(file.elf)
        if not (architecture := file.architecture if file.elf.little_endian else None):
            if cpus:
                result.findings.append(Note(kind="missing-feature", explanation=f"It is built for {machine}"))
            return result
        elf, binary = read_elf(data, path), Binary(file)
        result.machine, result.uses = architecture.name, uses_of(binary, architecture, not elf.hard_float)
        result.needs = [use.feature for use in result.uses if not use.optional]
        result.runs_on = [core.name for core in cores_with(result.needs, architecture)]
        result.findings += _lacks(result, architecture)
        if not brief and elf.kind in ("executable", "shared"):
            result.unwind = coverage_of(binary, architecture)
            result.findings += unwind_notes(binary, architecture, result.unwind)
    return result


def _lacks(result: Inspection, architecture: Architecture) -> Iterator[Note]:
    for spec in result.cpus:
        if spec.lower() != "all" and architecture not in architectures_of(spec):
            yield Note(
                kind="missing-feature", explanation=f"It is built for {architecture.name}, which {spec} does not run"
            )
            continue
        for core in all_cores(architecture) if spec.lower() == "all" else [find_core(spec, architecture)]:
            for use in result.uses:
                if not use.optional and not core.has(use.feature):
                    feature = architecture.features[use.feature]
                    yield Note(
                        kind="missing-feature",
                        explanation=f"`{use.example}` needs {feature.title}, which the {core.title} lacks",
                        advice=f"Rebuild with {core.way_to_avoid(use.feature)}, unless the code checks for it first.",
                        feature=use.feature,
                        functions=use.functions,
                    )
