"""Refuses what cannot be paused safely, and notes what a pause or a second run may change."""

from collections.abc import Iterator

from ..instructions import KNOWN, assumes_convergence, callee, is_barrier, read, written
from ..syntax import Function, Instruction, Module, integer, refuse

PROVIDED = ("vprintf", "__assertfail")  # The rewriter gives these their bodies.
BLOCK_REGISTERS = ("%ctaid", "%nctaid")
CLOCKS = ("%clock", "%clock64")
STEADY = {"%tid", "%ntid", "%laneid", "%dynamic_smem_size", "WARP_SZ", "_"}
STEADY |= {f"%lanemask_{which}" for which in ("eq", "lt", "le", "gt", "ge")}
_TIMES = {*CLOCKS, "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"}
_PLACES = {"%smid", "%nsmid", "%warpid", "%nwarpid"}

USES_AN_ATOMIC = "it uses what an atomic operation found, which depends on timing."
_NO_HEAP = "the device's heap cannot be saved. Give the kernel an array of the state to take its memory from."


def reachable_functions(module: Module, kernel: Function) -> list[Function]:
    found = {kernel.name: kernel}
    for function in (waiting := [kernel]):
        for instruction in function.instructions():
            if (name := callee(instruction)) and name not in found and name not in PROVIDED:
                if name not in module.functions or not module.functions[name].body:
                    refuse(instruction, _why_undefined(name))
                waiting.append(found.setdefault(name, module.functions[name]))
    return list(found.values())


def _why_undefined(name: str) -> str:
    if name in ("malloc", "free", "_Znwm", "_Znam", "_ZdlPv", "_ZdaPv"):
        return _NO_HEAP
    if "Launch" in name or "GetParameterBuffer" in name:
        return "it launches another kernel. Launch that one from the host."
    return f"it calls {name}, which is not defined in this module. Include its source."


def survey(module: Module, function: Function) -> Iterator[str]:
    """Raises for what is refused. Gives a note for each thing that is not deterministic."""
    declared = {
        one.name for one in (*module.variables, *function.variables, *function.parameters, *function.results)
    }
    declared |= {
        *function.registers,
        *(one.name for one in function.body if not isinstance(one, Instruction)),
    }
    declared |= {*STEADY, *BLOCK_REGISTERS, *_TIMES, *_PLACES}
    warned = False
    for one in (one for one in function.instructions() if one.operation):
        names = set(one.names())
        _check(one, names - declared - {callee(one)}, module)
        if names & _TIMES:
            yield f"{one.source}: it reads a clock, so two runs may differ."
        if assumes_convergence(one) and not warned:
            warned = True
            yield f"{one.source}: it may count on a warp's lanes staying together, which only __syncwarp ensures."
        if names & _PLACES:
            yield f"{one.source}: it reads {min(names & _PLACES)}, which may be another after a pause."
    yield from unordered_atomics(function)


def unordered_atomics(function: Function) -> Iterator[str]:
    used = {name for one in function.instructions() for name in read(one)}
    for one in function.instructions():
        if one.operation in ("atom", "red") and "add" in one.modifiers and "f" in one.modifiers[-1]:
            yield f"{one.source}: it adds floats atomically, in an order that depends on timing."
        elif one.operation == "atom" and used.intersection(written(one)):
            yield f"{one.source}: {USES_AN_ATOMIC}"


def _check(one: Instruction, unknown: set[str], module: Module) -> None:
    if any(name.startswith("%envreg") for name in unknown):
        refuse(
            one, "with `grid.sync`, all blocks must run at once. End the kernel there, and launch it again."
        )
    if any("cluster" in word for word in (*unknown, *one.modifiers)):
        refuse(one, "the blocks of a cluster must run together. Do without clusters.")
    if unknown & module.functions.keys():
        refuse(
            one,
            "it takes the address of a function, which may move. Call each function by name, in a switch.",
        )
    if unknown:
        refuse(one, f"{min(unknown)} is not known to be the same after a pause.")
    is_plain_copy = one.modifiers[:1] == ["async"] and not {"bulk", "mbarrier"} & set(one.modifiers)
    if one.operation not in KNOWN or (one.operation == "cp" and not is_plain_copy):
        refuse(
            one,
            f"the instruction {one.opcode} is not known to be safe across a pause. Use ordinary loads and stores.",
        )
    if one.opcode.startswith("cvta.param"):
        refuse(
            one, "it takes the address of a `__grid_constant__` parameter, which moves. Leave that word out."
        )
    if is_barrier(one):
        numbers = one.operands[1:-1] if "red" in one.modifiers else one.operands
        if "arrive" in one.modifiers or len(numbers) != 1 or integer(numbers[0]) is None:
            refuse(
                one, "this barrier is for only some of a block's threads. Use __syncthreads or __syncwarp."
            )
