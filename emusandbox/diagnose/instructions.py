"""Rules for instructions that the core refuses."""

import posixpath

from emusandbox.cpus import all_cores
from emusandbox.diagnose.scene import Diagnosis, Scene

__all__ = [
    "bad_system_call",
    "data_as_code",
    "missing_feature",
    "privileged_instruction",
    "undefined_instruction",
    "wrong_instruction_set",
]

_STATE_TITLES = {"arm": "ARM", "thumb": "Thumb"}
_TRAP_MNEMONICS = ("udf", "ud2", "trap")  # what compilers emit for __builtin_trap


def wrong_instruction_set(scene: Scene) -> Diagnosis | None:
    """Code decoded in the wrong state can raise anything, so this is asked before the signal is."""
    if not scene.raised("SIGILL", "SIGSEGV", "SIGBUS", "SIGTRAP") or scene.trap.access == "execute":
        return None
    function = scene.symbols.function_at(scene.pc)
    marked = scene.symbols.state_at(scene.pc)
    # Without mapping symbols only a function's entry is known, and it may change state further in.
    entered = function and scene.pc - function.start < 16
    meant = marked or (function.state if function and entered else None)
    if meant == "data" and function:  # a literal pool, reached by running through the function's code
        meant = function.state
    if meant not in _STATE_TITLES or meant == scene.state:
        return None
    written, running = _STATE_TITLES[meant], _STATE_TITLES[scene.state]
    evidence = [f"The symbol table marks {scene.where(scene.pc)} as {written} code."]
    if call := scene.last_call:
        held = "".join(f", and {name} holds {value:#x}" for name, value in scene.registers_in(call.operands))
        evidence.append(f"The last call was {scene.quote(call)}{held}.")
    return Diagnosis(
        "wrong-instruction-set",
        f"{written} code{f' in {function.name}' if function else ''} is running in {running} state",
        evidence,
        "Bit 0 of a code pointer selects the state: keep it set for Thumb and clear for ARM, and branch with `bx` or "
        "`blx`. In assembly, declare each function with `.type NAME, %function`.",
    )


def bad_system_call(scene: Scene) -> Diagnosis | None:
    if not scene.raised("SIGILL") or scene.trap.code != "ILL_ILLTRP":
        return None
    return Diagnosis(
        "undefined-instruction",
        "The kernel answered a system call with SIGILL, as its number is out of range",
        advice="Check the system call's number, and that the program is built for the EABI.",
    )


def data_as_code(scene: Scene) -> Diagnosis | None:
    """Compilers also mark their trap instructions as data, and programmers any instruction written with `.word`."""
    if not scene.raised("SIGILL") or scene.symbols.state_at(scene.pc) != "data" or _is_trap(scene):
        return None
    if _verdict(scene) != "undefined":
        return None
    return Diagnosis(
        "undefined-instruction",
        "The pc is in data, which is not a valid instruction",
        [f"The symbol table marks {scene.where(scene.pc)} as data, such as a literal pool."],
        "Look for code that runs off its end, or a call that was not meant to return.",
    )


def missing_feature(scene: Scene) -> Diagnosis | None:
    if not scene.raised("SIGILL") or _verdict(scene) != "missing":
        return None
    isa, code = scene.architecture.isa, scene.code_at(scene.pc)
    features = scene.architecture.features
    *others, name = features.ordered(isa.needs(code, scene.state) - scene.core.features)
    feature = features[name]
    deed = isa.describe(code, scene.state, name) or f"needs {feature.title}"
    way_to_ask = "AT_HWCAP, AT_PLATFORM" if scene.architecture.link else "CPUID"
    evidence = [f"It also needs {features[other].title}." for other in others]
    if module := scene.symbols.module_at(scene.pc):
        evidence.append(f"The instruction is in {module.path}.")
        advice = f"Rebuild {posixpath.basename(module.path)} with {scene.core.way_to_avoid(name)}, or run"
    else:
        advice = "Emit"
    return Diagnosis(
        "missing-feature",
        f"{scene.subject} {deed}, which the {scene.core.title} lacks",
        evidence,
        f"{advice} this instruction only after checking that the core has it ({way_to_ask}).",
        feature=name,
        runs_on=[core.name for core in all_cores(scene.architecture) if isa.verdict(core, code, scene.state) == "runs"],
    )


def privileged_instruction(scene: Scene) -> Diagnosis | None:
    refused = scene.raised("SIGILL") or (scene.raised("SIGSEGV") and scene.trap.code == "SI_KERNEL")
    if not refused or _verdict(scene) != "privileged":
        return None
    deed = scene.architecture.isa.describe(scene.code_at(scene.pc), scene.state)
    return Diagnosis(
        "privileged-instruction",
        f"{scene.subject} {deed}, which only the kernel may do" if deed else f"{scene.subject} is only for the kernel",
        advice="Ask the kernel instead: clock_gettime or perf_event_open for counters, cacheflush for the caches, "
        "getauxval or /proc/cpuinfo for the core's identity.",
    )


def undefined_instruction(scene: Scene) -> Diagnosis | None:
    if not scene.raised("SIGILL") or not scene.instruction:
        return None
    if _is_trap(scene):
        return Diagnosis(
            "undefined-instruction",
            f"{scene.subject} is undefined on purpose, as a trap",
            advice="Compilers emit it for __builtin_trap, for a failed check, and on a path that they proved to have "
            "undefined behaviour. Look at what led to it.",
        )
    if _verdict(scene) == "runs":
        return Diagnosis(
            "undefined-instruction",
            f"{scene.subject} raised SIGILL, although the {scene.core.title} has such an instruction",
            ["Its registers or its spare bits may make it unpredictable, and a core is then free to refuse it."],
            "Look for a jump into data, or for a bad encoding in generated code. With a core file, check --cpu.",
        )
    return Diagnosis(
        "undefined-instruction",
        f"No known core has the instruction with the bytes {scene.instruction.bytes.hex(' ')}",
        [f"The last call was {scene.quote(scene.last_call)}."] if scene.last_call else [],
        "Look for a jump into data or into the middle of an instruction, or for a bad encoding in generated code.",
    )


def _verdict(scene: Scene) -> str | None:
    return (
        scene.architecture.isa.verdict(scene.core, scene.code_at(scene.pc), scene.state) if scene.instruction else None
    )


def _is_trap(scene: Scene) -> bool:
    return scene.instruction is not None and scene.instruction.mnemonic.startswith(_TRAP_MNEMONICS)
