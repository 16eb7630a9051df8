"""Refuses what cannot be paused safely, and notes what a pause or a second run may change."""

from collections.abc import Iterator
from dataclasses import replace

from ..instructions import KNOWN, assumes_convergence, callee, is_barrier, is_poll, read, written
from ..lowering import grid_sync, heap
from ..lowering.call_graph import reachable_functions, targets_of
from ..syntax import CLUSTER_DIRECTIVES, Function, Instruction, Module, Source, integer, refuse_all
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


def _why_undefined(name: str) -> str:
    if "Launch" in name or "GetParameterBuffer" in name:
        return "it launches another kernel. Launch that one from the host."
    return f"it calls {name}, which is not defined in this module. Include its source."


def survey(module: Module, kernel: Function) -> list[str]:
    """After `prepare`. Raises with all that is refused. Returns a note for each thing that is not deterministic."""
    functions = reachable_functions(module, kernel)
    refusals: list[tuple[Source | None, str]] = [(None, cause) for cause in unmovable(module, functions)]
    if kernel.directives.keys() & CLUSTER_DIRECTIVES:
        refusals.append((next(kernel.instructions()).source, _NO_CLUSTERS))
    for function in functions:
        known = _known_names(module, function)
        for one in function.instructions():
            if one.operation and (cause := _objection(module, function, one, set(one.names()) - known)):
                refusals.append((one.source, cause))
    if refusals:
        refuse_all(refusals)
    return [note for function in functions for note in _notes(function)]


def _known_names(module: Module, function: Function) -> set[str]:
    symbols = (*module.variables, *function.variables, *function.parameters, *function.results)
    labels = (one.name for one in function.body if not isinstance(one, Instruction))
    special = (*STEADY, *BLOCK_REGISTERS, *_TIMES, *_PLACES, *grid_sync.REGISTERS, TILE_SCRATCH)
    return {*(one.name for one in symbols), *function.registers, *labels, *special}


def _notes(function: Function) -> Iterator[str]:
    warned, of_the_grid = False, grid_sync.workspace_pointers(function)
    own = [
        one for one in function.instructions() if not (is_poll(one) and of_the_grid.intersection(read(one)))
    ]
    for one in own:
        names = set(one.names())
        if names & _TIMES:
            yield f"{one.where}: it reads a clock, so two runs may differ."
        if assumes_convergence(one) and not warned:
            warned = True
            yield f"{one.where}: it may count on a warp's lanes staying together, which only __syncwarp ensures."
        if names & _PLACES:
            yield f"{one.where}: it reads {min(names & _PLACES)}, which may be another after a pause."
    yield from unordered_atomics(replace(function, body=own))


def unordered_atomics(function: Function) -> Iterator[str]:
    used = {name for one in function.instructions() for name in read(one)}
    for one in function.instructions():
        if one.operation in ("atom", "red") and "add" in one.modifiers and "f" in one.modifiers[-1]:
            yield f"{one.source}: it adds floats atomically, in an order that depends on timing."
        elif one.operation == "atom" and used.intersection(written(one)):
            yield f"{one.source}: {USES_AN_ATOMIC}"


def _objection(module: Module, function: Function, one: Instruction, unknown: set[str]) -> str:
    """Why the instruction is refused, if it is. `unknown` has those of its names that are not declared."""
    for called in targets_of(module, function, one):
        is_defined = called in module.functions and module.functions[called].body
        if not is_defined and called not in (*PROVIDED, *heap.FUNCTIONS):
            return _why_undefined(called)
    unknown = unknown - {callee(one), *module.pointed_to}
    if any("cluster" in word for word in (*unknown, *one.modifiers)):
        return _NO_CLUSTERS
    if unknown & module.functions.keys():
        return "it takes the address of a kernel, which only the host may launch."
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
