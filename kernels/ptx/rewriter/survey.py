"""Refuses what cannot be paused safely, and notes what a pause or a second run may change."""

from collections.abc import Iterator

from ...graphs import reachable
from ..instructions import KNOWN, assumes_convergence, callee, is_barrier, read, written
from ..syntax import CLUSTER_DIRECTIVES, INDIRECT, Function, Instruction, Module, Source, integer, refuse_all
from .variables import TILE_SCRATCH, unmovable

PROVIDED = ("vprintf", "__assertfail")  # The rewriter gives these their bodies.
BLOCK_REGISTERS = ("%ctaid", "%nctaid")
CLOCKS = ("%clock", "%clock64")
STEADY = {"%tid", "%ntid", "%laneid", "%dynamic_smem_size", "WARP_SZ", "_"}
STEADY |= {f"%lanemask_{which}" for which in ("eq", "lt", "le", "gt", "ge")}
_TIMES = {*CLOCKS, "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"}
_PLACES = {"%smid", "%nsmid", "%warpid", "%nwarpid"}

USES_AN_ATOMIC = "it uses what an atomic operation found, which depends on timing."
_NO_CLUSTERS = "the blocks of a cluster must run together. Do without clusters."
_NO_HEAP = "the device's heap cannot be saved. Give the kernel an array of the state to take its memory from."


def reachable_functions(module: Module, kernel: Function) -> list[Function]:
    """Those that have a body."""
    defined = {name: one for name, one in module.functions.items() if one.body} | {kernel.name: kernel}
    names = reachable(
        [kernel.name], lambda name: filter(defined.get, map(callee, defined[name].instructions()))
    )
    return [defined[name] for name in names]


def _why_undefined(name: str) -> str:
    if name == INDIRECT:
        return "it calls through a pointer. Call each function by name, in a switch."
    if name in ("malloc", "free", "_Znwm", "_Znam", "_ZdlPv", "_ZdaPv"):
        return _NO_HEAP
    if "Launch" in name or "GetParameterBuffer" in name:
        return "it launches another kernel. Launch that one from the host."
    return f"it calls {name}, which is not defined in this module. Include its source."


def survey(module: Module, kernel: Function) -> list[str]:
    """Raises with all that is refused. Returns a note for each thing that is not deterministic."""
    functions = reachable_functions(module, kernel)
    refusals: list[tuple[Source | None, str]] = [(None, cause) for cause in unmovable(module, functions)]
    if kernel.directives.keys() & CLUSTER_DIRECTIVES:
        refusals.append((next(kernel.instructions()).source, _NO_CLUSTERS))
    for function in functions:
        known = _known_names(module, function)
        for one in function.instructions():
            if one.operation and (cause := _objection(module, one, set(one.names()) - known)):
                refusals.append((one.source, cause))
    refusals += [
        (call.source, f"{callee(call)} calls itself. Loop, with an array as the stack.")
        for call in _recursive_calls(functions)
    ]
    if refusals:
        refuse_all(refusals)
    return [note for function in functions for note in _notes(function)]


def _known_names(module: Module, function: Function) -> set[str]:
    symbols = (*module.variables, *function.variables, *function.parameters, *function.results)
    labels = (one.name for one in function.body if not isinstance(one, Instruction))
    special = (*STEADY, *BLOCK_REGISTERS, *_TIMES, *_PLACES, TILE_SCRATCH)
    return {*(one.name for one in symbols), *function.registers, *labels, *special}


def _recursive_calls(functions: list[Function]) -> Iterator[Instruction]:
    """Those that close a cycle, in a search from the first function."""
    unseen = {one.name: one for one in functions[1:]}
    path = {functions[0].name: functions[0].instructions()}
    while path:
        one = next(path[next(reversed(path))], None)
        if one is None:
            path.popitem()
        elif (name := callee(one)) in path:
            yield one
        elif name in unseen:
            path[name] = unseen.pop(name).instructions()


def _notes(function: Function) -> Iterator[str]:
    warned = False
    for one in function.instructions():
        names = set(one.names())
        if names & _TIMES:
            yield f"{one.where}: it reads a clock, so two runs may differ."
        if assumes_convergence(one) and not warned:
            warned = True
            yield f"{one.where}: it may count on a warp's lanes staying together, which only __syncwarp ensures."
        if names & _PLACES:
            yield f"{one.where}: it reads {min(names & _PLACES)}, which may be another after a pause."
    yield from unordered_atomics(function)


def unordered_atomics(function: Function) -> Iterator[str]:
    used = {name for one in function.instructions() for name in read(one)}
    for one in function.instructions():
        if one.operation in ("atom", "red") and "add" in one.modifiers and "f" in one.modifiers[-1]:
            yield f"{one.source}: it adds floats atomically, in an order that depends on timing."
        elif one.operation == "atom" and used.intersection(written(one)):
            yield f"{one.source}: {USES_AN_ATOMIC}"


def _objection(module: Module, one: Instruction, unknown: set[str]) -> str:
    """Why the instruction is refused, if it is. `unknown` has those of its names that are not declared."""
    called = callee(one)
    if (
        called
        and called not in PROVIDED
        and not (called in module.functions and module.functions[called].body)
    ):
        return _why_undefined(called)
    unknown = unknown - {called}
    if any(name.startswith("%envreg") for name in unknown):
        return "with `grid.sync`, all blocks must run at once. End the kernel there, and launch it again."
    if any("cluster" in word for word in (*unknown, *one.modifiers)):
        return _NO_CLUSTERS
    if unknown & module.functions.keys():
        return "it takes the address of a function, which may move. Call each function by name, in a switch."
    if unknown:
        return f"{min(unknown)} is not known to be the same after a pause."
    is_plain_copy = one.modifiers[:1] == ["async"] and not {"bulk", "mbarrier"} & set(one.modifiers)
    if one.operation not in KNOWN or (one.operation == "cp" and not is_plain_copy):
        return f"the instruction {one.opcode} is not known to be safe across a pause. Use ordinary loads and stores."
    if one.opcode.startswith("cvta.param"):
        return "it takes the address of a `__grid_constant__` parameter, which moves. Leave that word out."
    if is_barrier(one):
        numbers = one.operands[1:-1] if "red" in one.modifiers else one.operands
        if "arrive" in one.modifiers or len(numbers) != 1 or integer(numbers[0]) is None:
            return "this barrier is for only some of a block's threads. Use __syncthreads or __syncwarp."
    return ""
