"""Makes a kernel pausable. It then does this, in a grid of one dimension and of any size:

take a block: one that waits, or else the user's next, or else exit
if it waited: load its memory, and lead each thread back to where it paused
run the user's code, until it ends or pauses
if it paused: save the thread, and let the block's last thread save the shared memory
"""

import math
from dataclasses import replace

from ...addresses import Dimensions
from ...bounds.cost import LongLoop
from ...flow import Graph
from ...progress.counters import CounterSearch, LoopCounters
from ...syntax import Function, Label, Source, Statement, Symbol, code
from ..runtime import BLOCK_BYTES, call
from ..survey import CLOCKS
from . import synchronisation
from .context import Context
from .in_step import in_step, meets_at_the_same_barriers
from .loops import add_looks
from .memory import BlockMemory
from .resuming import FRAME, add_resumption
from .waiting import make_way

LEAVE = "leave"  # The function in which a thread that pauses copies itself to its slot.
# The kernel takes these after its own parameters: its `Control`, and how many blocks make the first wave.
CONTROL_PARAMETER, WAVE_PARAMETER = Symbol("param", "$sw_control", "u64"), Symbol("param", "$sw_wave", "u32")


def add_pauses(
    context: Context, memory: BlockMemory, grid: Dimensions, long_loops: list[LongLoop]
) -> tuple[tuple[Source | None, ...], LoopCounters]:
    """Returns the line of each place at which a thread can pause, and what tells there how far it has come."""
    graph, kernel, own = context.graph, context.kernel, context.own
    if not (context.prints or context.syncs_grid):
        looping = [one.loop for one in long_loops]
        context.in_step = in_step(graph, looping, context.block)
        is_block_in_step = bool(context.in_step and context.in_step.is_block)
        context.has_same_barriers = is_block_in_step or meets_at_the_same_barriers(graph, looping)
    search = CounterSearch(graph)
    start, end, back, done = (kernel.fresh(name) for name in ("start", "end", "back", "done"))
    coordinates, set_coordinates = _block_coordinates(context, grid)
    reads_clock = _redirect(context, coordinates, end)
    graph.add(code(f"{end}:; bra {done}; {done}:; ret"))
    make_way(context)
    loops = {loop.head: loop for loop in graph.loops()}  # They may have gained blocks.
    add_looks(
        context, [one._replace(loop=loops[one.loop.head]) for one in long_loops if one.loop.head in loops]
    )
    first = synchronisation.keep_prints(context)
    synchronisation.wait_for_the_paused(context)

    is_none = kernel.register("pred")
    opening = code(f"{start}:; ld.param.u64 {own.control}, [{CONTROL_PARAMETER.name}]")
    if memory.has_room:
        scratch = kernel.fresh("block")
        kernel.variables.append(Symbol("shared", scratch, "b8", BLOCK_BYTES, 8))
        opening += code(f"cvta.shared.u64 {own.block}, {scratch}")
    else:
        opening += call(kernel, "scratch_block", own.control, result=own.block)
    wave = kernel.register("b32")
    opening += code(f"ld.param.u32 {wave}, [{WAVE_PARAMETER.name}]")
    opening += call(kernel, "take_block", own.control, own.block, wave, result=own.number)
    opening += code(f"setp.eq.s64 {is_none}, {own.number}, -1; @{is_none} bra {done}")
    opening += [*code(f"mov.u64 {own.clock_offset}, 0; mov.u32 {own.leader}, 0"), *set_coordinates]
    if not context.points:
        _begin_with(graph, opening)
        return (), LoopCounters()

    copies = any(one.operation == "cp" for block in graph.blocks.values() for one in block)
    drain = code("cp.async.wait_all" if copies else "")
    resumption = add_resumption(context, coordinates.values())
    frame_at = memory.add_frame(
        resumption.frame_words + (2 + resumption.frame_words % 2 if reads_clock else 0)
    )
    counters = search.at_places([one.resume for one in resumption.points], resumption.saved, frame_at)
    save_clock, load_clock = _keep_clock(context, resumption.frame_words) if reads_clock else ([], [])
    opening += resumption.constants
    opening += code(
        f"mov.u32 {own.arrivals}, {math.prod(context.block)}; mov.u32 {own.countdown}, {context.spacing - 1}"
    )
    opening += call(kernel, "first_look", own.block, result=own.next_look)
    opening += call(kernel, "set_warps_look", own.block, own.next_look) if context.in_step else []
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
    loading += code(f"setp.eq.u32 {is_none}, {own.place}, 0")
    if context.in_step:
        loading += code(f"""vote.sync.ballot.b32 {own.leader}, !{is_none}, -1; bfind.u32 {own.leader}, {own.leader}
            shfl.sync.idx.b32 {own.place}, {own.place}, {own.leader}, 31, -1""")
    loading += code(f"@{is_none} bra {end}")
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
    return tuple(point.source for point in resumption.points), counters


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


def _block_coordinates(context: Context, grid: Dimensions) -> tuple[dict[str, str], list[Statement]]:
    """The registers that stand for `blockIdx` and `gridDim`, and the code that sets them."""
    kernel, own, found, setting = context.kernel, context.own, dict[str, str](), list[Statement]()
    for number, (axis, extent) in enumerate(zip("xyz", grid, strict=True)):
        index, size = kernel.register("b32"), kernel.register("b32")
        found |= {f"%ctaid.{axis}": index, f"%nctaid.{axis}": size}
        if extent == 1:
            setting += code(f"mov.u32 {index}, 0")
        else:
            setting += call(kernel, "block_index", own.block, number, result=index)
        if extent:
            setting += code(f"mov.u32 {size}, {extent}")
        else:
            setting += call(kernel, "grid_extent", own.control, number, result=size)
    return found, setting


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
                failing = call(kernel, "fail", own.control, own.number, context.trap_site(one.source))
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
