"""Makes a kernel pausable. It then does this, in a grid of one dimension and of any size:

take a block: one that waits, or else the user's next, or else exit
if it waited: load its memory, and lead each thread back to where it paused
run the user's code, until it ends or pauses
if it paused: save the thread, and let the block's last thread save the shared memory
"""

import math
import re
from copy import deepcopy
from dataclasses import dataclass, replace

from ...cache import cached
from ...errors import Note, NoteKind, WorkloadError, suggest
from ..assembler import assemble, assembler_key, spilled_bytes
from ..flow import Graph
from ..inlining import inline_calls
from ..lowering import heap
from ..lowering.call_graph import reachable_functions
from ..lowering.library import library
from ..lowering.steps import DEFAULT_RESOURCES, Resources, isolate, lower, prepare
from ..printer import to_text
from ..rounding.cubins import register_count
from ..rounding.fusion import pin_roundings
from ..syntax import Function, Label, Module, Source, Statement, Symbol, code
from ..toolchain import nvrtc_key
from . import synchronisation
from .calls import functions_to_inline
from .context import Context, OwnRegisters
from .loops import add_looks, long_loops
from .memory import BlockMemory
from .pointers import fix_windows, shares_constant_pointer, stores_constant_pointers
from .resuming import FRAME, add_resumption
from .runtime import BLOCK_BYTES, NEXT, SlotLayout, call, runtime
from .survey import CLOCKS, survey
from .variables import Variables, declare_tile_scratch, relocate
from .waiting import make_way

SPACING = 8192
PASCAL = 61
REGISTER_FILE, OWN_REGISTERS = 2**16, 6
FEW_SPILLS = 32  # Bytes. The assembler puts so few where the code seldom runs.
REGISTER_STEPS = (32, 40, 48, 56, 64, 72, 80, 96, 128, 168)  # Past each, a multiprocessor holds fewer warps.
LEAVE = "leave"  # The function in which a thread that pauses copies itself to its slot.

CONTROL_PARAMETER = Symbol("param", "$sw_control", "u64")  # The kernel takes it after its own parameters.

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
    grid: tuple[int, int, int]  # An extent of 0 is given at each launch.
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


def largest(grid: tuple[int, int, int]) -> tuple[int, int, int]:
    return grid[0] or 2**31 - 1, grid[1] or 2**16 - 1, grid[2] or 2**16 - 1


def make_pausable(
    module: Module,
    name: str,
    *,
    architecture: int,
    grid: tuple[int, int, int],
    block: tuple[int, int, int],
    variables_at: int,
    dynamic_shared: int = 0,
    spacing: int = SPACING,
    resources: Resources = DEFAULT_RESOURCES,
    will_run: bool = True,
) -> Pausable:
    """Roundings are those of the native build for `architecture`. `spacing` is the instructions between looks.

    Only if it `will_run` is it assembled, to see whether it needs more registers. That can take minutes.
    """
    how = name, architecture, grid, block, variables_at, dynamic_shared, spacing, resources
    key = [assembler_key(), nvrtc_key(), module, *how]
    pausable, more = cached(key, lambda: _rewritten(deepcopy(module), *how))
    if will_run and more and spilled_bytes(pausable.ptx, architecture) > FEW_SPILLS:
        return replace(pausable, ptx=re.sub(r"\.maxnreg \d+", f".maxnreg {more}", pausable.ptx))
    return pausable


def _rewritten(
    module: Module,
    name: str,
    architecture: int,
    grid: tuple[int, int, int],
    block: tuple[int, int, int],
    variables_at: int,
    dynamic_shared: int,
    spacing: int,
    resources: Resources,
) -> tuple[Pausable, int]:
    """With the registers that it may have if it spills with the native build's, or 0."""
    kernels = [one.name for one in module.functions.values() if one.is_kernel]
    if name not in kernels:
        raise WorkloadError(f"There is no kernel {name}. {suggest(name, kernels)}")
    kernel = module.functions[name]
    _check_block(kernel, block)
    prepare(module, resources.heap)
    varying = [*survey(module, kernel), *heap.notes(module, kernel, math.prod(grid + block))]
    notes = [Note(text, NoteKind.NOT_DETERMINISTIC) for text in varying]
    if module.architecture > architecture:
        module.target = f"sm_{architecture}"
    finds_constants = stores_constant_pointers(module)
    isolate(module, kernel)
    notes += map(Note, pin_roundings(module, architecture))

    registers = register_count(assemble(to_text(module), architecture))

    module.functions |= library(_BODIES)
    syncs_grid = lower(module, kernel, resources)
    inlined = functions_to_inline(module, kernel)
    declare_tile_scratch(module)
    inline_calls(kernel, module.functions, inlined.__contains__)
    module.functions = {one.name: one for one in reversed(reachable_functions(module, kernel))}
    shared_pointer = shares_constant_pointer(module, kernel)
    variables = relocate(module, module.functions.values(), variables_at)
    for function in module.functions.values():
        fix_windows(function, finds_constants)
    context = Context(
        Graph(kernel), OwnRegisters.of(kernel), module.architecture, spacing, [], [], syncs_grid
    )
    memory = BlockMemory(context, module, dynamic_shared)
    places = _transform(context, memory, grid, math.prod(block))

    layout = memory.layout(block)
    support = runtime(module.architecture, layout, math.prod(grid), bool(context.sites), memory.has_room)
    kernel.body = context.graph.statements()
    for function in (kernel, *context.functions):
        inline_calls(function, support.functions, support.functions.__contains__)
        module.functions[function.name] = function
    kernel.parameters.append(CONTROL_PARAMETER)
    kernel.linkage = "visible"
    # The registers that are added must not keep the block from fitting.
    if "reqntid" not in kernel.directives:
        kernel.directives["maxntid"] = tuple(map(str, block))
    used = {name for one in kernel.instructions() for name in one.names()}
    kernel.registers = {name: kind for name, kind in kernel.registers.items() if name in used}
    module.functions[NEXT], module.version = support.functions[NEXT], max(module.version, support.version)
    if module.architecture < PASCAL <= support.architecture:
        # The runtime may use Pascal's instructions. A later target would forbid the shuffles of old PTX.
        module.target = f"sm_{PASCAL}"
    module.variables += [one for one in support.variables if one.name in used]
    is_free = places and not {"maxnreg", "minnctapersm"} & kernel.directives.keys()
    more = _limit_registers(kernel, registers, math.prod(block)) if is_free else 0
    needs_scratch = bool(places) and not memory.has_room
    pausable = Pausable(
        to_text(module),
        name,
        grid,
        layout,
        dynamic_shared,
        variables,
        places,
        tuple(context.sites),
        needs_scratch,
        tuple(dict.fromkeys(notes)),
        shared_pointer,
        syncs_grid,
    )
    return pausable, more


def _check_block(kernel: Function, block: tuple[int, int, int]) -> None:
    threads = math.prod(block)
    for name in filter(kernel.directives.get, ("maxntid", "reqntid")):
        bound = math.prod(map(int, kernel.directives[name]))
        if threads > bound or (name == "reqntid" and threads != bound):
            raise WorkloadError(f"`block` has {threads} threads, and the kernel's launch bounds say {bound}.")


def _limit_registers(kernel: Function, native: int, threads: int) -> int:
    """Left to itself, the assembler would halve the occupancy for the sake of code that seldom runs."""
    warps = -(-threads // 32)
    fitting = REGISTER_FILE // (32 * (warps + -warps % 4)) // 8 * 8
    same, more = (
        min(fitting, next((count for count in REGISTER_STEPS if count >= native + own), 255))
        for own in (0, OWN_REGISTERS)
    )
    kernel.directives["maxnreg"] = (str(same),)
    return more if more > same else 0


def _transform(
    context: Context, memory: BlockMemory, grid: tuple[int, int, int], threads: int
) -> tuple[Source | None, ...]:
    graph, kernel, own = context.graph, context.kernel, context.own
    start, end, back, done = (kernel.fresh(name) for name in ("start", "end", "back", "done"))
    coordinates, set_coordinates = _block_coordinates(context, grid)
    reads_clock = _redirect(context, coordinates, end)
    graph.add(code(f"{end}:; bra {done}; {done}:; ret"))
    make_way(context)
    loops = long_loops(context)
    if synchronisation.blocks_decide(graph, loops):
        first = []
        synchronisation.look_at_barriers(context)
    else:
        add_looks(context, loops)
        first = synchronisation.keep_prints(context)
        synchronisation.wait_for_the_paused(context)

    is_none = kernel.register("pred")
    opening = code(f"{start}:; ld.param.u64 {own.control}, [{CONTROL_PARAMETER.name}]")
    taken = (
        code(f"setp.eq.s64 {is_none}, {own.number}, -1; @{is_none} bra {done}; mov.u64 {own.clock_offset}, 0")
        + set_coordinates
    )
    if not context.points:
        _begin_with(graph, [*opening, *call(kernel, "next_block", own.control, result=own.number), *taken])
        return ()

    copies = any(one.operation == "cp" for block in graph.blocks.values() for one in block)
    drain = code("cp.async.wait_all" if copies else "")
    resumption = add_resumption(context, coordinates.values())
    memory.add_frame(resumption.frame_words + (2 + resumption.frame_words % 2 if reads_clock else 0))
    save_clock, load_clock = _keep_clock(context, resumption.frame_words) if reads_clock else ([], [])
    if memory.has_room:
        scratch = kernel.fresh("block")
        kernel.variables.append(Symbol("shared", scratch, "b8", BLOCK_BYTES, 8))
        opening += code(f"cvta.shared.u64 {own.block}, {scratch}")
    else:
        opening += call(kernel, "scratch_block", own.control, result=own.block)
    opening += [
        *call(kernel, "take_block", own.control, own.block, result=own.number),
        *taken,
        *resumption.constants,
    ]
    opening += code(
        f"mov.u32 {own.arrivals}, {threads}; mov.u32 {own.countdown}, {synchronisation.barriers_between_looks(context)}"
    )
    opening += code(f"mov.u32 {own.next_look}, %clock; sub.u32 {own.next_look}, {own.next_look}, 1")
    opening += [*context.jump_if(back, "is_resuming", own.block), *code(f"mov.u32 {own.place}, 0"), *first]
    _begin_with(graph, opening)

    (digest, find_digest), (pointers, find_pointers) = memory.addresses(), memory.pointers()
    loading = [
        Label(back),
        *find_digest,
        *context.jump_if(done, "has_moved", own.control, own.block, digest),
        *find_pointers,
    ]
    loading += [*memory.move_shared(is_saving=False), *code("bar.sync 0" if memory.has_shared else "")]
    loading += call(kernel, "take_place", own.control, own.block, result=own.place)
    loading += code(f"setp.eq.u32 {is_none}, {own.place}, 0; @{is_none} bra {end}")
    graph.add([*loading, *memory.move_local(is_saving=False), *load_clock, *resumption.dispatch])

    def ending() -> list[Statement]:
        if not memory.has_shared:
            return code("ret")
        last = kernel.fresh("last")
        saving = [Label(last), *memory.move_shared(is_saving=True)]
        return [*context.jump_if(last, "is_last", own.block), *code("ret"), *saving, *code("ret")]

    graph.add([Label(end), *drain, *find_pointers, *ending()])
    # As a block that all pause points share, this would be where the assembler makes lanes that part meet again.
    saved, arguments = kernel.fresh("saved"), [own.control, own.block, own.place, digest, *pointers]
    pausing = [
        *context.jump_if(saved, "pause", *arguments[:4]),
        *code(f"ret; {saved}:"),
        *memory.move_local(is_saving=True),
    ]
    context.functions.append(_outlined(kernel, LEAVE, arguments, [*pausing, *ending()]))
    for point in resumption.points:
        leaving = [
            *(call(kernel, "note_waiting", own.block) if point.is_waiting else []),
            *save_clock,
            *drain,
            *find_digest,
            *find_pointers,
            *call(kernel, LEAVE, *arguments),
            *code("exit"),
        ]
        graph.add([Label(point.pause), *graph.blocks[point.pause][:-1], *leaving])
    return tuple(point.source for point in resumption.points)


def _outlined(kernel: Function, name: str, arguments: list[str], body: list[Statement]) -> Function:
    """A function of some of the kernel's registers, from code that was written for the kernel."""
    parameters = [Symbol("param", kernel.fresh("given"), kernel.registers[one]) for one in arguments]
    loads = [
        f"ld.param.{one.type} {register}, [{one.name}]"
        for one, register in zip(parameters, arguments, strict=True)
    ]
    function = Function(
        f"$sw_{name}", False, parameters, body=code(";".join(loads)) + body, names_made=kernel.names_made
    )
    used = {name for one in function.instructions() for name in one.names()}
    function.registers = {name: kind for name, kind in kernel.registers.items() if name in used}
    function.variables = [one for one in kernel.variables if one.name in used]
    return function


def _begin_with(graph: Graph, statements: list[Statement]) -> None:
    rest, graph.blocks = graph.blocks, {}
    graph.add([*statements, *code(f"bra {graph.entry}")])
    graph.entry, graph.blocks = next(iter(graph.blocks)), graph.blocks | rest


def _block_coordinates(
    context: Context, grid: tuple[int, int, int]
) -> tuple[dict[str, str], list[Statement]]:
    """The registers that stand for `blockIdx` and `gridDim`, and the code that sets them."""
    kernel, found, bits = context.kernel, dict[str, str](), 32 if math.prod(largest(grid)) < 2**32 else 64
    rest = kernel.register(f"b{bits}")
    lines = [f"cvt.u{bits}.u64 {rest}, {context.own.number}"]
    extents, asking = [*map(str, grid)], []
    for number in (number for number, extent in enumerate(grid) if not extent):
        extents[number], given = kernel.register(f"b{bits}"), kernel.register("b32")
        asking += call(kernel, "grid_extent", context.own.control, number, result=given)
        lines.append(f"cvt.u{bits}.u32 {extents[number]}, {given}")
    for number, (axis, extent) in enumerate(zip("xyz", extents, strict=True)):
        index, size, part = (kernel.register(kind) for kind in ("b32", "b32", f"b{bits}"))
        found |= {f"%ctaid.{axis}": index, f"%nctaid.{axis}": size}
        is_last = math.prod(grid[number + 1 :]) == 1
        lines += (
            [f"mov.u{bits} {part}, {rest}; mov.u{bits} {rest}, 0"]
            if is_last
            else [f"rem.u{bits} {part}, {rest}, {extent}; div.u{bits} {rest}, {rest}, {extent}"]
        )
        lines.append(f"cvt.u32.u{bits} {size}, {extent}; cvt.u32.u{bits} {index}, {part}")
    return found, asking + code(";".join(lines))


def _redirect(context: Context, coordinates: dict[str, str], end: str) -> bool:
    """Gives the user's code its own block's number, a clock that stands still in a pause, and one way out.

    Returns whether it reads that clock.
    """
    kernel, own, reads_clock = context.kernel, context.own, False
    for label, block in list(context.graph.blocks.items()):
        statements: list[Statement] = [Label(label)]
        for one in block:
            one = replace(one, operands=tuple(coordinates.get(part, part) for part in one.operands))
            if clock := next((name for name in CLOCKS if name in one.operands), None):
                time, low, reads_clock = kernel.register("b64"), kernel.register("b32"), True
                statements += code(
                    f"mov.u64 {time}, %clock64; add.u64 {time}, {time}, {own.clock_offset}; cvt.u32.u64 {low}, {time}"
                )
                one = one.renamed({clock: low if clock == "%clock" else time})
            elif one.operation == "trap":
                failing = call(kernel, "fail", own.control, own.number, context.add_site(one.source))
                failed = kernel.fresh("failed")
                context.graph.add([Label(failed), *failing, *code(f"bra {end}")])
                one = replace(one, opcode="bra", operands=(failed,))
            elif one.operation in ("ret", "exit"):
                one = replace(one, opcode="bra", operands=(end,))
            statements.append(one)
        context.graph.add(statements, after=label)
    return reads_clock


def _keep_clock(context: Context, frame_words: int) -> tuple[list[Statement], list[Statement]]:
    """The code that saves the user's clock after the frame's registers, and the code that takes it up again."""
    offset, time = context.own.clock_offset, context.kernel.register("b64")
    cell = f"[{FRAME}+{4 * (frame_words + frame_words % 2)}]"
    save = f"mov.u64 {time}, %clock64; add.u64 {time}, {time}, {offset}; st.local.b64 {cell}, {time}"
    return code(save), code(
        f"ld.local.b64 {offset}, {cell}; mov.u64 {time}, %clock64; sub.u64 {offset}, {offset}, {time}"
    )
