"""Where a thread may have to pause because of others: barriers, warp collectives, and a full printf buffer.

A thread pauses by exiting, which releases any barrier or collective that waits for it. So each of those first counts
who came. If someone is missing and has paused, the others pause too, as not having passed it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from ....graphs import reachable
from ...assembler import VOLTA
from ...instructions import assumes_convergence, is_barrier, member_mask, written
from ...syntax import Instruction, Label, Statement, code
from ..runtime import call
from .context import Context


def keep_prints(context: Context) -> list[Statement]:
    """Returns the code with which a new thread begins."""
    kernel, own, graph = context.kernel, context.own, context.graph
    barriers, before = kernel.register("b64", "barriers"), len(context.points)

    def printing(one: Instruction) -> list[Statement]:
        again, is_full, (result, *arguments) = kernel.fresh("print"), kernel.register("pred"), one.operands
        site = context.add_site(one.source)
        printed = call(kernel, "print", own.control, own.number, barriers, site, *arguments, result=result)
        tail = f"setp.lt.s32 {is_full}, {result}, 0; @{is_full} bra {context.add_point(again, one.source)}"
        return [Label(again), *printed, *code(tail)]

    _replace(context, set(graph.blocks), lambda one: one.operation == "print", printing)
    if len(context.points) == before:
        return []
    _replace(
        context,
        set(graph.blocks),
        is_barrier,
        lambda one: [one, *code(f"add.u64 {barriers}, {barriers}, 1")],
    )
    return code(f"mov.u64 {barriers}, 0")


def wait_for_the_paused(context: Context) -> None:
    """Threads may meet by different instructions. So all of a kind count, unless they are known not to."""
    graph = context.graph
    if not context.points or (context.in_step and context.in_step.is_block):
        return
    fragile = {one for block in graph.blocks.values() for one in block if assumes_convergence(one)}
    counted = _first_after_a_pause(context) if context.has_same_barriers else set(graph.blocks)
    _replace(context, graph.blocks.keys() - counted, is_barrier, lambda one: [_unaligned(context, one)])
    _replace(context, counted, is_barrier, partial(_counted_barrier, context))
    if context.in_step:
        return
    if not _collectives_come_first(context):
        _count_collectives(context)
    _keep_warps_together(context, fragile.__contains__)


def _collectives_come_first(context: Context) -> bool:
    """Whether each comes before the places to pause. One beside them could miss a lane that pauses on its way out."""
    graph = context.graph
    after = graph.reachable(point.resume for point in context.points)
    before = graph.reaching(*(point.pause for point in context.points))
    return not any(
        member_mask(one) for label in graph.blocks.keys() - (before - after) for one in graph.blocks[label]
    )


def _first_after_a_pause(context: Context) -> set[str]:
    """The blocks of those barriers at which a thread may be missing. Each barrier is given a block to itself."""
    graph, fresh = context.graph, context.kernel.fresh
    _replace(
        context, set(graph.blocks), is_barrier, lambda one: [Label(fresh("at")), one, Label(fresh("past"))]
    )
    barriers = {label for label, block in graph.blocks.items() if is_barrier(block[0])}
    ends = {label for label in graph.blocks if not graph.successors(label)}
    ends -= {point.pause for point in context.points}

    def ahead(starts: Iterable[str]) -> set[str]:
        """The blocks up to the next barriers, and theirs."""
        return set(reachable(starts, lambda label: () if label in barriers else graph.successors(label)))

    found = ahead(point.resume for point in context.points)
    # A thread that pauses on its way out is missed at whichever barrier the others come to.
    leaving = {point.pause for point in context.points if ahead([point.resume]) & ends}
    for between in map(ahead, ([graph.entry], *map(graph.successors, barriers))) if leaving else ():
        if between & leaving:
            found |= between
    return found & barriers


def _unaligned(context: Context, barrier: Instruction) -> Instruction:
    modifiers = (one for one in barrier.modifiers if one != "aligned")
    return replace(barrier, opcode=".".join((context.barrier, *modifiers)))


def _count_collectives(context: Context) -> None:
    graph = context.graph
    _replace(context, set(graph.blocks), lambda one: bool(one.guard and member_mask(one)), lambda one: [one])
    for label, block in list(graph.blocks.items()):
        if any(map(member_mask, block)):
            counted = (new for run in _runs(block) for new in _counted_run(context, run))
            graph.add([Label(label), *counted], after=label)


def _runs(block: list[Instruction]) -> Iterator[list[Instruction]]:
    """Its parts. Each is one instruction, or leads from a collective to another of the same lanes."""
    start = 0
    while start < len(block):
        first, end = block[start], start + 1
        mask = member_mask(first)
        for at in range(end, len(block)) if mask else ():
            one = block[at]
            is_alike = member_mask(one) == mask and _is_aligned(one) == _is_aligned(first)
            if (
                mask in written(block[at - 1])
                or assumes_convergence(one)
                or (member_mask(one) and not is_alike)
            ):
                break
            if is_alike:
                end = at + 1
        yield block[start:end]
        start = end


def _counted_run(context: Context, run: list[Instruction]) -> list[Statement]:
    """Once all the lanes are known to be at its first instruction, none can be missing at a later one."""
    kernel, (first, *rest) = context.kernel, run
    if not (mask := member_mask(first)):
        return [first]
    if not rest or _is_aligned(first) or context.architecture < VOLTA:
        return [*_roll_call(context, first, mask), *run]
    apart, after = kernel.fresh("apart"), kernel.fresh("after")
    counted = [
        new for one in run for new in (*(_roll_call(context, one, mask) if member_mask(one) else ()), one)
    ]
    context.graph.add([Label(apart), *counted, *code(f"bra {after}")])
    present, holds = kernel.register("b32"), kernel.register("pred")
    test = f"""activemask.b32 {present}; and.b32 {present}, {present}, {mask}
        setp.ne.b32 {holds}, {present}, {mask}; @{holds} bra {apart}"""
    return [*code(test), *run, Label(after)]


def _is_aligned(collective: Instruction) -> bool:
    return "aligned" in collective.modifiers


def _keep_warps_together(context: Context, is_fragile: Callable[[Instruction], bool]) -> None:
    """Code that only assumes convergence pauses if another lane of its warp has."""
    graph = context.graph
    # Only the first such place after a pause: a way out of a branch could keep its lanes from joining the others again.
    fragile = {label for label, block in graph.blocks.items() if any(map(is_fragile, block))}
    starts = [point.resume for point in context.points]
    following = [one for label in graph.reachable(starts, fragile) for one in graph.successors(label)]
    firsts = sorted(fragile.intersection([*starts, *following]))
    gathering = {label for label in firsts if _may_wait_for_the_warp(context, label)}
    for label in firsts:
        block = graph.blocks[label]
        at = next(at for at, one in enumerate(block) if is_fragile(one))
        check = _roll_call(context, block[at], "-1" if label in gathering else "", "awaited_lanes")
        graph.add([Label(label), *block[:at], *check, *block[at:]], after=label)


def _may_wait_for_the_warp(context: Context, label: str) -> bool:
    """Whether each lane comes to this block once, or else exits, and waits for no other lane on its way."""
    graph = context.graph
    before = graph.reachable([graph.entry], [label])
    others = before - graph.reaching(label)
    return not (
        any(point.is_waiting and point.resume in before for point in context.points)
        or any(member_mask(one) for other in before for one in graph.blocks[other])
        or any(is_barrier(one) for other in others for one in graph.blocks[other])
        or any(label in loop.blocks or loop.head in others for loop in graph.loops())
    )


def _counted_barrier(context: Context, barrier: Instruction) -> list[Statement]:
    kernel, own, number = context.kernel, context.own, _number(barrier)
    again, missing, after = (kernel.fresh(name) for name in ("barrier", "missing", "after"))
    count, paused, holds = (kernel.register(kind) for kind in ("b32", "b32", "pred"))
    kind = context.barrier
    # The second barrier keeps any thread from going on and pausing, before all have read whether one had.
    decision = f"""{kind}.sync {number}; setp.ne.u32 {holds}, {paused}, 0
        @{holds} bra {context.add_point(again, barrier.source, gathers=True)}
        mov.u32 {own.arrivals}, {count}; bra {after}"""
    context.graph.add([Label(missing), *call(kernel, "is_paused", own.block, result=paused), *code(decision)])
    counting = f"""{again}:; setp.eq.u32 {holds}, 0, 0; {kind}.red.popc.u32 {count}, {number}, {holds}
        setp.ne.u32 {holds}, {count}, {own.arrivals}; @{holds} bra {missing}; {after}:"""
    return [*code(counting), *([_unaligned(context, barrier)] if "red" in barrier.modifiers else [])]


def _roll_call(context: Context, one: Instruction, mask: str, lanes: str = "paused_lanes") -> list[Statement]:
    """Pauses before an instruction if one of the runtime's `lanes` is missing. It waits for those in `mask`."""
    kernel = context.kernel
    again, missing, after = (kernel.fresh(name) for name in ("collective", "missing", "after"))
    absent, paused, holds = (kernel.register(kind) for kind in ("b32", "b32", "pred"))
    decision = f"""and.b32 {paused}, {paused}, {absent}; setp.ne.u32 {holds}, {paused}, 0
        @{holds} bra {context.add_point(again, one.source, bool(mask))}; bra {after}"""
    context.graph.add(
        [Label(missing), *call(kernel, lanes, context.own.block, result=paused), *code(decision)]
    )
    present = (
        f"setp.eq.u32 {holds}, 0, 0; vote.sync.ballot.b32 {absent}, {holds}, {mask}"
        if mask
        else f"activemask.b32 {absent}"
    )
    counting = f"""{again}:; {present}; xor.b32 {absent}, {absent}, {mask or -1}
        setp.ne.u32 {holds}, {absent}, 0; @{holds} bra {missing}; {after}:"""
    return code(counting)


def _number(barrier: Instruction) -> str:
    return barrier.operands["red" in barrier.modifiers]


def _replace(
    context: Context,
    labels: set[str],
    is_wanted: Callable[[Instruction], bool],
    replacement: Callable[[Instruction], list[Statement]],
) -> None:
    """`replacement` is given the instruction without its guard."""
    graph = context.graph
    for label, block in list(graph.blocks.items()):
        if label not in labels or not any(map(is_wanted, block)):
            continue
        statements: list[Statement] = [Label(label)]
        for one in block:
            if not is_wanted(one):
                statements.append(one)
            elif one.guard:
                end = context.kernel.fresh("skip")
                skip = Instruction("bra", (end,), f"!{one.guard}".removeprefix("!!"))
                statements += [skip, *replacement(replace(one, guard="")), Label(end)]
            else:
                statements += replacement(one)
        graph.add(statements, after=label)
