"""Rules for a pc at which nothing can run."""

from emusandbox.diagnose.places import NULL_PAGE_END, describe_mapping, text_in
from emusandbox.diagnose.scene import Diagnosis, Scene
from emusandbox.state import EXECUTE

__all__ = ["not_executable", "undefined_symbol", "wild_jump"]


def not_executable(scene: Scene) -> Diagnosis | None:
    address = _fetched(scene)
    mapping = None if address is None else scene.snapshot.mapping_at(address)
    if address is None or not mapping or mapping.protection & EXECUTE:
        return None
    return Diagnosis(
        "not-executable",
        f"Execution reached {address:#x}, in memory that is not executable",
        [describe_mapping(scene, address), *_call_to_pc(scene)],
        "If this is generated code, mprotect it with PROT_EXEC and flush the cache before running it. "
        "Otherwise a code pointer or a return address is corrupt.",
    )


def undefined_symbol(scene: Scene) -> Diagnosis | None:
    name = scene.snapshot.labels.get(scene.pc)
    if _fetched(scene) is None or not name or scene.snapshot.mapping_at(scene.pc):
        return None
    return Diagnosis(
        "bad-address",
        f"{name} was called, but nothing defines it",
        _call_to_pc(scene),
        f"Link it in, or supply it from Python with functions={{{name!r}: ...}}.",
    )


def wild_jump(scene: Scene) -> Diagnosis | None:
    address = _fetched(scene)
    if address is None or scene.snapshot.mapping_at(address):
        return None
    called = _call_to_pc(scene)
    if called and address < NULL_PAGE_END:
        explanation = (
            "A call went through a null pointer" if address == 0 else f"A call went to {address:#x}, near null"
        )
        return Diagnosis("bad-address", explanation, called, "Find where that function pointer should have been set.")
    if called:
        explanation, advice = f"A call went to {address:#x}", "Find where that code pointer came from."
    else:
        explanation = f"Execution reached {address:#x}"
        advice = "Look for an overwritten return address or a bad jump. -fstack-protector-all catches most overruns."
    pointer = scene.architecture.join(address, scene.state)
    return Diagnosis("bad-address", f"{explanation}, where nothing is mapped", called + text_in(scene, pointer), advice)


def _fetched(scene: Scene) -> int | None:
    """The address of the code that could not be fetched, if that is the fault. A core file does not give the access."""
    trap = scene.trap
    if trap.code == "SI_KERNEL" and scene.raised("SIGSEGV") and not scene.snapshot.mapping_at(scene.pc):
        return scene.pc  # x86 gives no address that is not canonical
    fetch = trap.access == "execute" or (trap.access is None and trap.address == scene.pc)
    return trap.address if fetch and scene.raised("SIGSEGV") else None


def _call_to_pc(scene: Scene) -> list[str]:
    """Evidence of the last call, provided that it went straight to the pc."""
    if not (call := scene.last_call):
        return []
    if call.operands.lstrip("#") == hex(scene.pc):
        return [f"It was called by {scene.quote(call)}."]
    return [
        f"It was called by {scene.quote(call)}, and {name} holds {value:#x}."
        for name, value in scene.registers_in(call.operands)[:1]
        if scene.architecture.split(value)[0] == scene.pc
    ]
