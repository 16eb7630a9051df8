"""Rewrites a kernel into its forms, the pausable and the direct ones, in one module."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...cache import cached
from ...errors import Note, NoteKind, WorkloadError, suggest
from ..addresses import Dimensions
from ..assembler import assemble, assembler_key
from ..bounds.cost import CostBound, Prices
from ..bounds.outline import outline_of
from ..flow import Graph
from ..inlining import inline_calls
from ..lowering import heap
from ..lowering.call_graph import reachable_functions
from ..lowering.library import library
from ..lowering.steps import DEFAULT_RESOURCES, Resources, isolate, lower, prepare
from ..printer import to_text
from ..progress.counters import LoopCounters
from ..rounding.cubins import register_count
from ..rounding.fusion import pin_roundings
from ..syntax import Function, Module, Source
from ..toolchain import nvrtc_key
from .calls import functions_to_inline
from .direct import DirectForm, direct_kernels
from .pausing.context import Context, OwnRegisters
from .pausing.form import CONTROL_PARAMETER, WAVE_PARAMETER, add_pauses
from .pausing.memory import BlockMemory
from .pointers import fix_windows, shares_constant_pointer, stores_constant_pointers
from .registers import SPARSE_THREADS, limit_registers, without_spills
from .runtime import NEXT, SlotLayout, runtime
from .survey import survey
from .variables import Variables, declare_tile_scratch, relocate

SPACING = 8192
PASCAL = 61
LONGEST_DIRECT = 2**25  # The cost of a thread that no budget has room for.

_BODIES = """.version 7.0 .target sm_50 .address_size 64
.func (.param .b32 count) vprintf(.param .b64 format, .param .b64 arguments) {
    .reg .b64 f, a; .reg .b32 c;
    ld.param.b64 f, [format]; ld.param.b64 a, [arguments]; print c, f, a; st.param.b32 [count], c; ret;
}
.func __assertfail(.param .b64 message, .param .b64 file, .param .b32 line, .param .b64 function, .param .b64 size) {
    trap;
}"""


@dataclass(frozen=True)
class Pausable:
    """All that is needed to launch the kernel, or to finish a launch that another process began."""

    ptx: str
    kernel: str
    grid: Dimensions  # An extent of 0 is given at each launch.
    layout: SlotLayout
    dynamic_shared: int
    variables: Variables
    # Where a thread with each place, from 1, is paused. Without any, none ever is.
    places: tuple[Source | None, ...]
    sites: tuple[Source | None, ...]
    needs_scratch: bool  # Whether each block of a launch needs `BLOCK_BYTES` of device memory.
    notes: tuple[Note, ...]  # What may differ between two runs, or from the native kernel.
    # A line that leaves a pointer to constant data in the state. It means nothing to the kernels of another module.
    shared_pointer: Source | None = None
    syncs_grid: bool = False  # Then all of a launch's blocks must be under way together.
    direct: DirectForm | None = None
    counters: LoopCounters = field(default_factory=LoopCounters)
    # Format 2 made kernels with no loop that began all their blocks, whatever the time.
    watches_clock: bool = True
    is_restored: bool = False  # Whether it comes from a checkpoint, which another release may have written.


class _Launches(NamedTuple):
    """What all launches of the kernel have in common."""

    grid: Dimensions
    block: Dimensions
    dynamic_shared: int
    samples: Sequence[Sequence[bytes]]
    are_ever_short: bool
    are_sparse: bool


def largest(grid: Dimensions) -> Dimensions:
    return grid[0] or 2**31 - 1, grid[1] or 2**16 - 1, grid[2] or 2**16 - 1


def make_pausable(
    module: Module,
    name: str,
    *,
    architecture: int,
    grid: Dimensions,
    block: Dimensions,
    variables_at: int,
    dynamic_shared: int = 0,
    spacing: int = SPACING,
    resources: Resources = DEFAULT_RESOURCES,
    will_run: bool = True,
    samples: Sequence[Sequence[bytes]] = (),
    is_ever_short: bool = True,
    is_sparse: bool = False,
) -> Pausable:
    """Roundings are those of the native build for `architecture`. `spacing` is the cost between looks at the clock.

    Every launch must have those parts of the arguments in which all `samples` agree. There is a direct form only if
    the kernel `is_ever_short`. Only if it `will_run` is it assembled, to see whether it needs more registers. If its
    grid is not known, but `is_sparse`, it may take more.
    """
    launches = _Launches(grid, block, dynamic_shared, samples, is_ever_short, is_sparse)
    how = name, architecture, launches, variables_at, spacing, resources
    key = [assembler_key(), nvrtc_key(), module, *how]
    pausable, more = cached(key, lambda: _rewritten(deepcopy(module), *how))
    if not will_run:
        return pausable
    return replace(pausable, ptx=without_spills(pausable.ptx, name, more, architecture))


def _rewritten(
    module: Module,
    name: str,
    architecture: int,
    launches: _Launches,
    variables_at: int,
    spacing: int,
    resources: Resources,
) -> tuple[Pausable, int]:
    """With the registers that it may have if it spills with the native build's, or 0."""
    kernels = [one.name for one in module.functions.values() if one.is_kernel]
    if name not in kernels:
        raise WorkloadError(f"There is no kernel {name}. {suggest(name, kernels)}")
    kernel, grid, threads = module.functions[name], launches.grid, math.prod(launches.block)
    _check_block(kernel, threads)
    prepare(module, resources.heap)
    varying = [*survey(module, kernel), *heap.notes(module, kernel, math.prod(grid) * threads)]
    notes = [Note(text, NoteKind.NOT_DETERMINISTIC) for text in varying]
    if module.architecture > architecture:
        module.target = f"sm_{architecture}"
    finds_constants = stores_constant_pointers(module)
    isolate(module, kernel)
    notes += map(Note, pin_roundings(module, architecture))
    registers = register_count(assemble(to_text(module), architecture))

    module.functions |= library(_BODIES)
    syncs_grid, is_open_ended = lower(module, kernel, resources)
    launches = launches._replace(are_ever_short=launches.are_ever_short and not is_open_ended)
    inlined = functions_to_inline(module, kernel)
    declare_tile_scratch(module)
    inline_calls(kernel, module.functions, inlined.__contains__)
    module.functions = {one.name: one for one in reversed(reachable_functions(module, kernel))}
    shared_pointer = shares_constant_pointer(module, kernel)
    variables = relocate(module, module.functions.values(), variables_at)
    for function in module.functions.values():
        fix_windows(function, finds_constants)

    context = Context(
        Graph(kernel), OwnRegisters.of(kernel), module.architecture, spacing, launches.block, syncs_grid
    )
    outline, loops = outline_of(context.graph, Prices(architecture, module.functions).of)
    bound = CostBound(outline, launches.block)
    direct = (
        direct_kernels(kernel, grid, context.trap_site) if _may_be_short(context, bound, launches) else []
    )
    extents = [(one or 1, most) for one, most in zip(grid, largest(grid), strict=True)]
    long_loops = bound.long_loops(loops, extents, launches.samples, spacing)
    memory = BlockMemory(context, module, launches.dynamic_shared)
    places, counters = add_pauses(context, memory, grid, long_loops)
    kernel.body = context.graph.statements()
    kernel.parameters += [CONTROL_PARAMETER, WAVE_PARAMETER]

    layout = memory.layout(launches.block)
    support = runtime(module.architecture, layout, grid, context.prints, memory.has_room)
    _link(module, [kernel, *direct, *context.functions], support, launches.block)
    for form in direct:
        limit_registers(form, registers, threads, architecture)
    blocks = SPARSE_THREADS // threads if launches.are_sparse else math.prod(grid)
    more = limit_registers(kernel, registers, threads, architecture, blocks)
    pausable = Pausable(
        to_text(module),
        name,
        grid,
        layout,
        launches.dynamic_shared,
        variables,
        places,
        tuple(context.sites),
        not memory.has_room,
        tuple(dict.fromkeys(notes)),
        shared_pointer,
        syncs_grid,
        DirectForm(bound, *(one.name for one in direct)) if direct else None,
        counters,
    )
    return pausable, more


def _check_block(kernel: Function, threads: int) -> None:
    for name in filter(kernel.directives.get, ("maxntid", "reqntid")):
        bound = math.prod(map(int, kernel.directives[name]))
        if threads > bound or (name == "reqntid" and threads != bound):
            raise WorkloadError(f"`block` has {threads} threads, and the kernel's launch bounds say {bound}.")


def _may_be_short(context: Context, bound: CostBound, launches: _Launches) -> bool:
    """A thread that prints may have to pause for room, however short it is."""
    if not launches.are_ever_short or context.prints:
        return False
    is_known = all(launches.grid) and bound.is_fixed_by(launches.samples)
    return not is_known or bound.of_launch(launches.samples[0], launches.grid) <= LONGEST_DIRECT


def _link(module: Module, functions: list[Function], support: Module, block: Dimensions) -> None:
    """Puts the functions in the module, with what they need of the runtime."""
    for function in functions:
        inline_calls(function, support.functions, support.functions.__contains__)
        used = {name for one in function.instructions() for name in one.names()}
        function.registers = {name: kind for name, kind in function.registers.items() if name in used}
        module.functions[function.name] = function
        module.variables += [
            one for one in support.variables if one.name in used and one not in module.variables
        ]
    for kernel in (one for one in functions if one.is_kernel):
        kernel.linkage = "visible"
        if (
            "reqntid" not in kernel.directives
        ):  # The registers that are added must not keep the block from fitting.
            kernel.directives["maxntid"] = tuple(map(str, block))
    module.functions[NEXT], module.version = support.functions[NEXT], max(module.version, support.version)
    if module.architecture < PASCAL <= support.architecture:
        # The runtime may use Pascal's instructions. A later target would forbid the shuffles of old PTX.
        module.target = f"sm_{PASCAL}"
