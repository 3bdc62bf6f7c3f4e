"""The relocations of any ELF file, listed and checked."""

from collections.abc import Iterator
from typing import Any

from emusandbox.inspect.types import Note, Relocation
from emusandbox.loaders.objects import relocation_name

__all__ = ["relocations_of"]

_AMDGPU = "NONE ABS32_LO ABS32_HI ABS64 REL32 REL64 ABS32 GOTPCREL GOTPCREL32_LO "
_AMDGPU += "GOTPCREL32_HI REL32_LO REL32_HI - RELATIVE64 REL16"
_OWN_NAMES = {"EM_AMDGPU": {number: f"R_AMDGPU_{name}" for number, name in enumerate(_AMDGPU.split()) if name != "-"}}
_LARGEST_TYPE = {"EM_ARM": 167, "EM_AARCH64": 1044, "EM_X86_64": 51}  # pyelftools does not name them all
_PROBLEMS_KEPT = 100


def relocations_of(file: Any) -> tuple[list[Relocation], list[Note]]:
    found, problems = list[Relocation](), list[Note]()
    sections = list(file.iter_sections())
    for table in sections:
        if table["sh_type"] in ("SHT_REL", "SHT_RELA"):
            for relocation, problem in _entries(file, table, sections):
                found.append(relocation)
                if problem and len(problems) < _PROBLEMS_KEPT:
                    explanation = f"The relocation at {relocation.section}+{relocation.offset:#x} {problem}"
                    problems.append(
                        Note(kind="bad-relocation", explanation=explanation, advice="Suspect the tool that wrote it.")
                    )
    return found, problems


def _entries(file: Any, table: Any, sections: list[Any]) -> Iterator[tuple[Relocation, str | None]]:
    is_object = file["e_type"] == "ET_REL"
    symbols = sections[table["sh_link"]] if table["sh_link"] < len(sections) else None
    count = symbols.num_symbols() if symbols and symbols["sh_type"] in ("SHT_SYMTAB", "SHT_DYNSYM") else 1
    target = sections[table["sh_info"]] if is_object and 0 < table["sh_info"] < len(sections) else None
    loaded = [range(each["p_vaddr"], each["p_vaddr"] + each["p_memsz"]) for each in file.iter_segments("PT_LOAD")]
    places = [range(target.data_size)] if target else loaded
    own_names = _OWN_NAMES.get(file["e_machine"], {})
    names: dict[int, str | None] = {0: None}
    for entry in table.iter_relocations():
        number, index, offset = entry["r_info_type"], entry["r_info_sym"], entry["r_offset"]
        if index not in names and index < count and symbols:
            symbol = symbols.get_symbol(index)
            section = symbol["st_shndx"]
            names[index] = symbol.name or (
                sections[section].name if isinstance(section, int) and section < len(sections) else None
            )
        kind = own_names.get(number) or relocation_name(file, number)
        problem = None
        if index >= count:
            problem = f"names symbol {index}, and there are only {count}"
        elif number and not any(offset in place for place in places):
            problem = f"lies outside {target.name if target else 'what it applies to'}"
        elif not kind and (
            own_names or (relocation_name(file, 0) and number > _LARGEST_TYPE.get(file["e_machine"], 255))
        ):
            problem = f"has the unknown type {number}"
        addend = entry["r_addend"] if entry.is_RELA() else None
        where = target.name if target else table.name
        yield (
            Relocation(section=where, offset=offset, type=kind or str(number), symbol=names.get(index), addend=addend),
            problem,
        )
