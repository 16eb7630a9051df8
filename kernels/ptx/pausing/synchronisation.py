"""Where a thread may have to pause because of others: barriers, warp collectives, and a full printf buffer.

A thread pauses by exiting, which releases any barrier or collective that waits for it. So each of those first counts
who came. If someone is missing and has paused, the others pause too, as not having passed it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..flow import Graph, Loop
from ..instructions import assumes_convergence, is_barrier, member_mask, written
from ..syntax import Instruction, Label, Statement, code
from .context import Context
from .runtime import call

INSTRUCTIONS_PER_BARRIER = 64  # A guess, for how many barriers may come between two looks at the clock.


def blocks_decide(graph: Graph, loops: list[Loop]) -> bool:
    """Whether each turn of each long loop has a barrier. Then a block can pause as one."""
    with_barriers = [label for label, block in graph.blocks.items() if any(map(is_barrier, block))]
    prints = any(one.operation == "print" for block in graph.blocks.values() for one in block)
    return bool(loops) and not prints and all(graph.always_passes(loop, with_barriers) for loop in loops)


def look_at_barriers(context: Context) -> None:
    """All threads pass the same number of barriers, so their countdowns end at the same one."""
    countdown, kernel = context.own.countdown, context.kernel

    def looking(barrier: Instruction, _: list[Instruction]) -> list[Statement]:
        look, after, is_due = kernel.fresh("look"), kernel.fresh("after"), kernel.register("pred")
        late, test = context.is_late()
        vote = f"""bar.red.or.pred {late}, {_number(barrier)}, {late}
            mov.u32 {countdown}, {barriers_between_looks(context)}
            @{late} bra {context.add_point(after, barrier.source, gathers=True)}; bra {after}"""
        context.graph.add([Label(look), *test, *code(vote)])
        count = f"""sub.u32 {countdown}, {countdown}, 1; setp.eq.u32 {is_due}, {countdown}, 0
            @{is_due} bra {look}; {after}:"""
        return [barrier, *code(count)]

    graph = context.graph
    counting = set(graph.blocks)
    for label, block in list(graph.blocks.items()):
        barriers = [one for one in block if is_barrier(one)]
        if 1 < len(barriers) < barriers_between_looks(context) and not any(one.guard for one in barriers):
            # Unless the countdown ends among them, a copy of the block passes them all with no look.
            slow, is_near = kernel.fresh("counting"), kernel.register("pred")
            test = f"""setp.le.u32 {is_near}, {countdown}, {len(barriers)}; @{is_near} bra {slow}
                sub.u32 {countdown}, {countdown}, {len(barriers)}"""
            graph.add([Label(slow), *block])
            graph.add([Label(label), *code(test), *block], after=label)
            counting = counting - {label} | {slow}
    _replace(context, counting, is_barrier, looking)


def barriers_between_looks(context: Context) -> int:
    return max(1, context.spacing // INSTRUCTIONS_PER_BARRIER)


def keep_prints(context: Context) -> list[Statement]:
    """Returns the code with which a new thread begins."""
    kernel, own, graph = context.kernel, context.own, context.graph
    barriers, before = kernel.register("b64", "barriers"), len(context.points)

    def printing(one: Instruction, _: list[Instruction]) -> list[Statement]:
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
        lambda one, _: [one, *code(f"add.u64 {barriers}, {barriers}, 1")],
    )
    return code(f"mov.u64 {barriers}, 0")


def wait_for_the_paused(context: Context) -> None:
    graph = context.graph
    after_a_pause = graph.reachable(point.resume for point in context.points)
    if any(is_barrier(one) for label in after_a_pause for one in graph.blocks[label]):
        # All of them, since two warps may meet at one barrier by different instructions.
        _replace(context, set(graph.blocks), is_barrier, lambda one, _: _counted_barrier(context, one))
    counted = partial(_counted_collective, context)
    _replace(
        context,
        graph.reachable(point.resume for point in context.points),
        lambda one: bool(member_mask(one)),
        counted,
    )
    # Only the first such place after a pause: a way out of a branch could keep its lanes from joining the others again.
    fragile = {label for label, block in graph.blocks.items() if any(map(assumes_convergence, block))}
    starts = [point.resume for point in context.points]
    following = [one for label in graph.reachable(starts, fragile) for one in graph.successors(label)]
    for label in sorted(fragile.intersection([*starts, *following])):
        _replace(
            context,
            {label},
            assumes_convergence,
            partial(counted, waits=_may_wait_for_the_warp(graph, label)),
        )


def _may_wait_for_the_warp(graph: Graph, label: str) -> bool:
    """Whether each lane either comes to this block once, or exits without waiting for any other."""
    others = {one for one in graph.reachable([graph.entry], [label]) if label not in graph.reachable([one])}
    waits = any(is_barrier(one) or member_mask(one) for other in others for one in graph.blocks[other])
    return not waits and not any(label in loop.blocks or loop.head in others for loop in graph.loops())


def _counted_barrier(context: Context, barrier: Instruction) -> list[Statement]:
    kernel, own, number = context.kernel, context.own, _number(barrier)
    again, missing, after = (kernel.fresh(name) for name in ("barrier", "missing", "after"))
    count, paused, holds = (kernel.register(kind) for kind in ("b32", "b32", "pred"))
    # After a resume a warp's lanes may come one by one, which only `barrier` allows.
    kind = "barrier" if context.architecture >= 70 else "bar"
    # The second barrier keeps any thread from going on and pausing, before all have read whether one had.
    decision = f"""{kind}.sync {number}; setp.ne.u32 {holds}, {paused}, 0
        @{holds} bra {context.add_point(again, barrier.source, gathers=True)}
        mov.u32 {own.arrivals}, {count}; bra {after}"""
    context.graph.add([Label(missing), *call(kernel, "is_paused", own.block, result=paused), *code(decision)])
    counting = f"""{again}:; setp.eq.u32 {holds}, 0, 0; {kind}.red.popc.u32 {count}, {number}, {holds}
        setp.ne.u32 {holds}, {count}, {own.arrivals}; @{holds} bra {missing}; {after}:"""
    return [
        *code(counting),
        *(
            [replace(barrier, opcode=f"{kind}.{'.'.join(barrier.modifiers)}")]
            if "red" in barrier.modifiers
            else []
        ),
    ]


def _counted_collective(
    context: Context, one: Instruction, earlier: list[Instruction], waits: bool = False
) -> list[Statement]:
    """Code that only assumes convergence pauses if any lane of its warp has. If it `waits`, it gathers them too."""
    kernel, mask = context.kernel, member_mask(one)
    for other in reversed(earlier):  # Nobody can have paused since the last check in this block.
        if mask in written(other):
            break
        if member_mask(other) == mask and (mask or assumes_convergence(other)):
            return [one]
    mask = "-1" if waits else mask
    again, missing, after = (kernel.fresh(name) for name in ("collective", "missing", "after"))
    absent, paused, holds = (kernel.register(kind) for kind in ("b32", "b32", "pred"))
    decision = f"""and.b32 {paused}, {paused}, {absent}; setp.ne.u32 {holds}, {paused}, 0
        @{holds} bra {context.add_point(again, one.source, bool(mask))}; bra {after}"""
    context.graph.add(
        [Label(missing), *call(kernel, "paused_lanes", context.own.block, result=paused), *code(decision)]
    )
    present = (
        f"setp.eq.u32 {holds}, 0, 0; vote.sync.ballot.b32 {absent}, {holds}, {mask}"
        if mask
        else f"activemask.b32 {absent}"
    )
    counting = f"""{again}:; {present}; xor.b32 {absent}, {absent}, {mask or -1}
        setp.ne.u32 {holds}, {absent}, 0; @{holds} bra {missing}; {after}:"""
    return [*code(counting), one]


def _number(barrier: Instruction) -> str:
    return barrier.operands["red" in barrier.modifiers]


def _replace(
    context: Context,
    labels: set[str],
    is_wanted: Callable[[Instruction], bool],
    replacement: Callable[[Instruction, list[Instruction]], list[Statement]],
) -> None:
    """`replacement` is given the instruction without its guard, and the unguarded ones before it in its block."""
    graph = context.graph
    for label, block in list(graph.blocks.items()):
        if label not in labels or not any(map(is_wanted, block)):
            continue
        statements: list[Statement] = [Label(label)]
        for index, one in enumerate(block):
            if not is_wanted(one):
                statements.append(one)
            elif one.guard:
                skip = Instruction(
                    "bra", (end := context.kernel.fresh("skip"),), f"!{one.guard}".removeprefix("!!")
                )
                statements += [skip, *replacement(replace(one, guard=""), []), Label(end)]
            else:
                statements += replacement(
                    one, [other for other in block[:index] if not (other.guard and is_wanted(other))]
                )
        graph.add(statements, after=label)
