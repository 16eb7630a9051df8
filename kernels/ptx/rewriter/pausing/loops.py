"""Gives each long loop a look at the clock, where it jumps back to its head, and makes those looks rare.

| loop | how |
| --- | --- |
| one that is proved to be short, with all the loops in it | needs no look, and counts as plain code below |
| innermost, with a counter and a bound | an inner loop runs as it was, to a nearer bound, and an outer one looks |
| any other innermost | its body is repeated, with its exits, and only the last copy looks |
| one that holds another, or a barrier for threads that are not in step | each turn looks |
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...bounds.arithmetic import NEGATED
from ...bounds.cost import EXPANDED, LongLoop
from ...flow import Graph, Loop
from ...instructions import assumes_convergence, is_barrier, member_mask, written
from ...syntax import BYTES, Instruction, Label, Source, Statement, code, integer
from .context import Context
from .in_step import is_fragile
from .waiting import is_waiting

MOST_COPIES = 8
UNROLLED_SIZE = 160  # Instructions.

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


@dataclass(frozen=True)
class Counter:
    """The loop goes on while `register test bound`, and adds `step` to the register once in each turn."""

    register: str
    step: int
    test: str
    bound: str
    type: str  # That of the comparison, such as "s32".
    exit: str
    offset: str = "0"  # What is added to the register before it is compared. Only `ne` allows one.


class Repeat(NamedTuple):
    """The one way back to a loop's head, which is taken while `left test right`."""

    left: str
    test: str
    right: str
    type: str
    at: int  # The index of the comparison in the latch.
    exit: str


def add_looks(context: Context, long_loops: list[LongLoop]) -> None:
    graph, loops = context.graph, [one.loop for one in long_loops]
    uncounted = [one.head for one in loops if _is_innermost(one, loops) and not _counter(graph, one)]
    ragged = {
        one.head for one in loops if one.is_natural and (one.blocks - {one.head}).intersection(uncounted)
    }
    plain = {
        one.head for one in loops if _is_innermost(one, loops) and (context.in_step or _is_plain(graph, one))
    }
    copies = {
        loop.head: max(1, min(MOST_COPIES, int(context.spacing / cost), UNROLLED_SIZE // _size(graph, loop)))
        for loop, cost in long_loops
        if loop.head in plain
    }
    # What each may cost between two of its looks, or from the last until it ends.
    strides = {
        loop.head: context.spacing
        if loop.head in plain and _splitting(context, loop, loops)
        else cost * copies.get(loop.head, 1)
        for loop, cost in long_loops
    }
    # That matters only where lanes are held back to keep a warp together.
    waiting = {loop.head for loop in loops if is_waiting(graph, loop)} if is_fragile(graph) else set()
    # A plain loop's latch is its own, once the others look.
    for loop, cost in sorted(long_loops, key=lambda one: one.loop.head in plain):
        latches = [label for label in graph.jumping_to(loop.head) if label in loop.blocks]
        loop, turns = replace(loop, latches=latches), int(context.spacing / cost)
        source = next(
            (one.source for label in latches for one in graph.blocks[label][::-1] if one.source), None
        )
        is_plain, waits = loop.head in plain, loop.head in waiting
        if is_plain and turns >= 2 and not waits and (counter := _splitting(context, loop, loops)):
            _split(context, loop, counter, turns, source)
            continue
        cost = sum(stride for head, stride in strides.items() if head in loop.blocks)
        if is_plain:
            latches = _unroll(graph, loop, copies[loop.head])
        look = context.kernel.fresh("look")
        graph.redirect(latches, loop.head, look)
        if loop.head in ragged and not context.in_step:
            # Lanes that paused here wait for those that paused in the inner loop, or they would stay a turn ahead.
            again = context.kernel.fresh("turn")
            graph.add(
                [Label(look), *context.look(again, source, cost, waits), *code(f"{again}:; bra {loop.head}")],
                after=latches[-1],
            )
        else:
            graph.add([Label(look), *context.look(loop.head, source, cost, waits)], after=latches[-1])


def _splitting(context: Context, loop: Loop, loops: list[Loop]) -> Counter | None:
    """Threads that are in step must all look in the same turn, and a block's vote is too dear for each outer turn."""
    counter, in_step = _counter(context.graph, loop), context.in_step
    if not (counter and in_step):
        return counter
    names = context.kernel.registers.keys() & {counter.register, counter.bound, counter.offset}
    is_inner = any(other.head != loop.head and loop.head in other.blocks for other in loops)
    return counter if not (in_step.is_block and is_inner) and names <= in_step.uniform else None


def _is_innermost(loop: Loop, loops: list[Loop]) -> bool:
    return loop.is_natural and not any(
        other.head != loop.head and other.head in loop.blocks for other in loops
    )


def _is_plain(graph: Graph, loop: Loop) -> bool:
    """Whether nothing in it waits for other threads, so that its cost tells its time."""
    return not any(
        is_barrier(one) or member_mask(one) or assumes_convergence(one) or one.operation == "print"
        for label in loop.blocks
        for one in graph.blocks[label]
    )


def _size(graph: Graph, loop: Loop) -> int:
    return sum(EXPANDED.get(one.operation, 1) for label in loop.blocks for one in graph.blocks[label])


def _repeat(graph: Graph, loop: Loop) -> Repeat | None:
    latch = graph.blocks[loop.latches[0]]
    if len(loop.latches) > 1 or len(latch) < 3 or latch[-2].operation != "bra" or not latch[-2].guard:
        return None
    predicate, (taken,), (other,) = latch[-2].guard.lstrip("!"), latch[-2].operands, latch[-1].operands
    index, comparison = next(
        ((n, one) for n, one in reversed(list(enumerate(latch))) if predicate in written(one)), (0, latch[-1])
    )
    if comparison.operation != "setp" or comparison.guard or len(comparison.modifiers) != 2:
        return None
    (test, kind), (result, register, bound) = comparison.modifiers, comparison.operands
    leaving = other if taken == loop.head else taken
    if (
        test not in NEGATED
        or kind[1:] not in ("32", "64")
        or kind[0] == "f"
        or result != predicate
        or leaving in loop.blocks
    ):
        return None
    if (taken == loop.head) == latch[-2].guard.startswith("!"):
        test = NEGATED[test]
    return Repeat(register, test, bound, kind, index, leaving)


def _changes(graph: Graph, loop: Loop) -> defaultdict[str, list[tuple[str, Instruction]]]:
    """The instructions that write each register, with their blocks."""
    changes = defaultdict(list)
    for label in loop.blocks:
        for instruction in graph.blocks[label]:
            for name in written(instruction):
                changes[name].append((label, instruction))
    return changes


def _counter(graph: Graph, loop: Loop) -> Counter | None:
    if not (repeat := _repeat(graph, loop)):
        return None
    register, test, bound, kind, index, leaving = repeat
    latch, changes = graph.blocks[loop.latches[0]], _changes(graph, loop)
    if bound in changes:
        register, bound, test = bound, register, _MIRRORED.get(test, test)
    offset = "0"
    for n, one in enumerate(latch[:index] if test == "ne" and len(changes[register]) == 1 else ()):
        if one.opcode == f"add.s{kind[1:]}" and one.operands[0] == register and not one.guard:
            moving, fixed = sorted(one.operands[1:], key=lambda name: not changes.get(name))
            if moving != register and not changes.get(fixed) and bound not in changes:
                register, offset, index = moving, fixed, n
                break
    if (
        bound in changes
        or len(changes[register]) != 1
        or any(register in written(one) for one in latch[index:])
    ):
        return None
    ((label, change),) = changes[register]
    is_step = (
        change.operation == "add"
        and change.modifiers in (["s" + kind[1:]], ["u" + kind[1:]])
        and not change.guard
    )
    step = integer(change.operands[2]) if is_step and change.operands[1] == register else None
    if not step or abs(step) > 2**16 or test not in ("ne", *(("lt", "le") if step > 0 else ("gt", "ge"))):
        return None
    outside = graph.blocks.keys() - loop.blocks
    repeats = label in graph.reachable(graph.successors(label), {loop.head, *outside})
    if repeats or not graph.always_passes(loop, [label]):
        return None
    return Counter(register, step, test, bound, kind.replace("b", "u"), leaving, offset)


def _split(context: Context, loop: Loop, counter: Counter, turns: int, source: Source | None) -> None:
    """The nearer bound is used only if it comes before the real one, so the inner loop never runs a turn too many."""
    graph, kernel, bits = context.graph, context.kernel, 8 * BYTES[counter.type]
    turns = 2 ** (turns.bit_length() - 1)
    count, bound, test = counter.register, kernel.register(f"b{bits}"), f"setp.{counter.test}.{counter.type}"
    limit, left = kernel.register(f"b{bits}"), kernel.register(f"b{bits}")
    is_far, goes_on = kernel.register("pred"), kernel.register("pred")
    outer, between, look = (kernel.fresh(name) for name in ("outer", "between", "look"))
    context.points[:] = [
        point._replace(resume=outer) if point.resume == loop.head else point for point in context.points
    ]
    graph.add_preheader(
        loop,
        outer,
        code(f"""
            sub.s{bits} {bound}, {counter.bound}, {counter.offset}
            sub.s{bits} {left}, {bound if counter.step > 0 else count}, {count if counter.step > 0 else bound}
            {test} {is_far}, {count}, {bound}
            setp.gt.and.u{bits} {is_far}, {left}, {(turns + 1) * abs(counter.step)}, {is_far}
            add.s{bits} {limit}, {count}, {turns * counter.step}
            selp.b{bits} {limit}, {limit}, {bound}, {is_far}"""),
    )
    (latch,) = loop.latches
    jumps = code(f"{test} {goes_on}, {count}, {limit}; @{goes_on} bra {loop.head}; bra {between}")
    graph.add([Label(latch), *graph.blocks[latch][:-2], *jumps])
    again = code(f"{between}:; {test} {goes_on}, {count}, {bound}; @!{goes_on} bra {counter.exit}; {look}:")
    graph.add(again + context.look(outer, source, context.spacing), after=latch)


def _unroll(graph: Graph, loop: Loop, copies: int) -> list[str]:
    """Returns the latches of the last copy."""
    original = {label: list(block) for label, block in graph.blocks.items() if label in loop.blocks}
    latches, last = loop.latches, list(original)[-1]
    for _ in range(copies - 1):
        names = {label: graph.function.fresh(label) for label in original}
        copy: list[Statement] = []
        for label, block in original.items():
            inner = {old: new for old, new in names.items() if old != loop.head}
            copy += [Label(names[label]), *(one.renamed(inner) for one in block if one.operation)]
        graph.add(copy, after=last)
        graph.redirect(latches, loop.head, names[loop.head])
        latches, last = [names[label] for label in loop.latches], names[list(original)[-1]]
    return latches
