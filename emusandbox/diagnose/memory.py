"""Rules for loads and stores that fault."""

from emusandbox.diagnose.places import (
    NULL_PAGE_END,
    base_register,
    describe_mapping,
    effective_address,
    neighbour,
    operand_values,
    text_in,
)
from emusandbox.diagnose.scene import Diagnosis, Scene
from emusandbox.state import PAGE_SIZE, WRITE, Mapping

__all__ = [
    "ALIGNMENT_ADVICE",
    "bad_address",
    "general_protection",
    "past_end_of_file",
    "protection",
    "stack_overflow",
    "unaligned_access",
    "verb_for",
]

ALIGNMENT_ADVICE = (
    "Copy the value with memcpy, or declare its type packed, rather than casting an unaligned pointer. "
    "-Wcast-align=strict finds such casts."
)


def verb_for(access: str | None) -> str:
    return f"{access}s" if access else "accesses"


def unaligned_access(scene: Scene) -> Diagnosis | None:
    address = scene.trap.address
    if not scene.raised("SIGBUS") or scene.trap.code != "BUS_ADRALN" or address is None:
        return None
    if (
        address == scene.sp
        and scene.architecture.pointer_size == 8
        and "[sp" in (scene.instruction.operands if scene.instruction else "")
    ):
        explanation = f"{scene.subject} uses sp, {address:#x}, which is not aligned for it"
        return Diagnosis("unaligned-access", explanation, advice="Move sp only in steps of 16 bytes, as the ABI asks.")
    return Diagnosis(
        "unaligned-access", f"{_deed(scene)}, which is not aligned for it", operand_values(scene), ALIGNMENT_ADVICE
    )


def general_protection(scene: Scene) -> Diagnosis | None:
    """x86 gives no address for an operand that is misaligned or not canonical, so it is worked out."""
    if not scene.raised("SIGSEGV") or scene.trap.code != "SI_KERNEL" or not (instruction := scene.instruction):
        return None
    address = effective_address(scene, instruction)
    if instruction.mnemonic == "ret":
        address = scene.snapshot.pointer_at(scene.sp)
    if address is None:
        return None
    if 1 << 47 <= address < (1 << 64) - (1 << 47):
        explanation = f"{scene.subject} uses {address:#x}, which is not a canonical address"
        advice = "Look for a pointer or a return address that was never set, or was overwritten."
        return Diagnosis("bad-address", explanation, operand_values(scene) + text_in(scene, address), advice)
    if address % 16 and (need := scene.architecture.isa.describe(instruction.bytes, scene.state)):
        on_stack = scene.snapshot.mapping_at(address) == scene.snapshot.mapping_at(scene.sp)
        advice = "Keep rsp a multiple of 16 at every call, as the ABI asks." if on_stack else ALIGNMENT_ADVICE
        return Diagnosis(
            "unaligned-access", f"{scene.subject} {need}, and it is at {address:#x}", operand_values(scene), advice
        )
    return None


def stack_overflow(scene: Scene) -> Diagnosis | None:
    # With no address, it was the kernel that found no room for a signal frame.
    address = scene.sp - PAGE_SIZE if scene.trap.address is None else scene.trap.address
    if not scene.raised("SIGSEGV") or not (stack := _stack_above(scene, address)):
        return None
    if address < scene.sp - PAGE_SIZE or min(address, scene.sp) < NULL_PAGE_END:
        return None
    evidence = [f"sp is {scene.sp:#x}, and the stack's lowest address is {stack.start:#x}."]
    if fold := max(scene.walk.folds, key=lambda fold: fold.repeats, default=None):
        cycle = scene.walk.frames[fold.first : fold.first + fold.length]
        functions = [scene.symbols.function_at(frame.lookup) for frame in cycle]
        names = [function.name if function else hex(frame.pc) for function, frame in zip(functions, cycle, strict=True)]
        evidence.append(f"The stack holds {', '.join(names)}, repeated {fold.repeats:,} times.")
        advice = "Check the condition that should end the recursion."
    else:
        advice = "Look for deep recursion, a large local array or alloca, or a thread with too small a stack."
    return Diagnosis("stack-overflow", "The stack is used up", evidence, advice)


def past_end_of_file(scene: Scene) -> Diagnosis | None:
    address = scene.trap.address
    if not scene.raised("SIGBUS") or scene.trap.code != "BUS_ADRERR" or address is None:
        return None
    return Diagnosis(
        "bad-address",
        f"{_deed(scene)}, a mapped page that has no file behind it",
        [describe_mapping(scene, address)],
        "Look for a mapping that is longer than its file, or a file that was truncated after it was mapped.",
    )


def protection(scene: Scene) -> Diagnosis | None:
    address = scene.trap.address
    if not scene.raised("SIGSEGV") or address is None or not (mapping := scene.snapshot.mapping_at(address)):
        return None
    if mapping.protection & WRITE:
        return None
    if mapping.protection:
        what, advice = "read-only", "Look for a write to a string literal, a constant or code with no mprotect first."
    else:
        what, advice = (
            "inaccessible",
            "This is a guard page or a reservation: look for an overrun or a missing mprotect.",
        )
    evidence = [describe_mapping(scene, address), *operand_values(scene)]
    return Diagnosis("protection", f"{_deed(scene)}, which is {what}", evidence, advice)


def bad_address(scene: Scene) -> Diagnosis | None:
    address = scene.trap.address
    if not scene.raised("SIGSEGV") or address is None or scene.snapshot.mapping_at(address):
        return None
    evidence = operand_values(scene)
    _, base = base_register(scene) or (None, None)
    if name := scene.snapshot.labels.get(address):
        return Diagnosis("bad-address", f"{_deed(scene)}, for {name}, which nothing defines", evidence, "Link it in.")
    if address == 0 or (base == 0 and address < NULL_PAGE_END):
        explanation = f"{scene.subject} {verb_for(scene.trap.access)} through a null pointer"
        advice = "Find where that pointer should have been set, or checked."
        return Diagnosis("bad-address", explanation + (f" plus {address}" if address else ""), evidence, advice)
    if address < NULL_PAGE_END:
        advice = "So low an address is usually a null pointer plus an offset, or an integer used as a pointer."
    else:
        evidence += neighbour(scene, address) + text_in(scene, address if base is None else base)
        advice = "Look for an index out of range, or a pointer that was never set, overwritten or used after free."
    return Diagnosis("bad-address", f"{_deed(scene)}, where nothing is mapped", evidence, advice)


def _deed(scene: Scene) -> str:
    return f"{scene.subject} {verb_for(scene.trap.access)} {scene.trap.address:#x}"


def _stack_above(scene: Scene, address: int) -> Mapping | None:
    """The writable mapping just above an address that is not, if this thread has been using it as its stack."""
    above = next((each for each in scene.snapshot.mappings if each.end > address and each.protection & WRITE), None)
    if not above or above.start <= address:
        return None
    near = abs(scene.sp - above.start) <= PAGE_SIZE
    frames = scene.walk.frames[1:]
    outgrown = scene.sp < above.start and any(above.start <= (frame.sp or 0) <= above.end for frame in frames)
    return above if near or outgrown else None
