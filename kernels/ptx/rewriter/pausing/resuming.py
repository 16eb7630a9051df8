"""Saves a thread's live registers in local memory at each pause point, and leads it back there.

The way back passes through the start of each loop and of each branch that the point lies in or after. The assembler
makes lanes meet again only at the end of a region that has one way in, so after a jump straight into one they would
never run together again. A barrier or a collective gathers its lanes by itself, so within its loop the way is direct.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

from ...flow import Graph
from ...instructions import CARRY, read, written
from ...liveness import live_registers, zeros
from ...syntax import BYTES, Function, Instruction, Label, Statement, code
from ..survey import STEADY
from .context import Context, PausePoint

FRAME = "$sw_frame"  # The local array that holds the saved registers.

_REPEATABLE = ("mov", "cvta", "cvt", "add", "sub", "mul", "mad", "shl", "shr", "and", "or", "setp")


class Resumption(NamedTuple):
    points: list[PausePoint]  # By place, from 1.
    frame_words: int
    constants: list[Instruction]  # To run first in each launch.
    dispatch: list[Statement]  # Takes a thread from its place to its pause point.
    saved: list[dict[str, int]]  # For each point, the first word of each register that it saves.


def add_resumption(context: Context, steady: Iterable[str]) -> Resumption:
    """`steady` names the registers that are set before all else. Each pause block is left to end in `ret`."""
    graph, kernel, place = context.graph, context.kernel, context.own.place
    preheaders = _add_preheaders(graph)
    live = live_registers(graph)
    wanted = frozenset[str]().union(*(live[point.resume] for point in context.points))
    constants = _take_constants(context, wanted, set(steady))
    fixed = {*steady, *context.own, *(name for one in constants for name in written(one))}
    live = {label: names - fixed for label, names in live_registers(graph).items()}
    offsets, words = _frame_layout(kernel, [live[point.resume] for point in context.points])

    ways = _ways(context, preheaders)
    points = sorted(context.points, key=ways.__getitem__)  # So the places within each loop are consecutive.
    hops: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, point in enumerate(points, start=1):
        saves = _moves(kernel, live[point.resume], offsets, is_saving=True)
        graph.add([Label(point.pause), *saves, *code(f"mov.u32 {place}, {number}; ret")])
        for source, target in zip(("", *ways[point]), ways[point], strict=False):
            hops[source][target].append(number)

    def dispatch(source: str) -> list[Statement]:
        found, holds = list[Statement](), kernel.register("pred")
        for target, numbers in hops[source].items():
            assert numbers[-1] - numbers[0] == len(numbers) - 1
            wanted = live[target] - live.get(source, frozenset())
            needed = [name for name in wanted if any(name in live[points[n - 1].resume] for n in numbers)]
            loads = _moves(kernel, needed, offsets, is_saving=False)
            loads += _broadcasts(context, needed)
            loads += zeros(kernel, wanted.difference(needed, [CARRY]))
            arrived = [n for n in numbers if points[n - 1].resume == target]
            if arrived == numbers:
                loads += code(f"mov.u32 {place}, 0")
            elif arrived:
                loads += code(
                    f"setp.le.u32 {holds}, {place}, {arrived[-1]}; selp.u32 {place}, 0, {place}, {holds}"
                )
            hop = kernel.fresh("hop")
            graph.add([Label(hop), *loads, *code(f"bra {target}")])
            found += code(f"setp.le.u32 {holds}, {place}, {numbers[-1]}; @{holds} bra {hop}")
        return found[:-2] + code(f"bra {hop}")  # pyright: ignore[reportPossiblyUnboundVariable]

    for head in filter(None, list(hops)):
        onward, holds = kernel.fresh("onward"), kernel.register("pred")
        graph.add([Label(onward), *dispatch(head)])
        test = code(f"{head}:; setp.ne.u32 {holds}, {place}, 0; @{holds} bra {onward}")
        graph.add([*test, *graph.blocks[head]], after=head)
    saved = [{name: offsets[name] for name in live[point.resume]} for point in points]
    return Resumption(points, words, constants, dispatch(""), saved)


def _add_preheaders(graph: Graph) -> set[str]:
    """Gives each loop an empty block by which it is entered, and returns those."""
    found = set[str]()
    for loop in graph.loops():
        if loop.is_natural:
            preheader = graph.function.fresh("enter")
            graph.add_preheader(loop, preheader, [])
            found.add(preheader)
    return found


def _ways(context: Context, preheaders: set[str]) -> dict[PausePoint, tuple[str, ...]]:
    graph, pauses = context.graph, {point.pause for point in context.points}
    dominators, loops = graph.dominators(), [loop for loop in graph.loops() if loop.is_natural]
    branches = {label for label in graph.blocks if len(set(graph.successors(label)) - pauses) > 1}

    heads_around = defaultdict[str, set[str]](set)
    for loop in loops:
        for label in loop.blocks:
            heads_around[label].add(loop.head)

    def way(point: PausePoint) -> tuple[str, ...]:
        """Two ways that share a block share all before it, which the numbering of the places needs."""
        heads = heads_around[point.resume] - {point.resume}
        found = [
            label
            for label in dominators[point.resume]
            if (label in heads or label in branches or label in preheaders) and heads_around[label] <= heads
        ]
        while point.gathers and heads and found[-1] not in heads:
            found.pop()
        return (*found, point.resume)

    return {point: way(point) for point in context.points}


def _take_constants(context: Context, wanted: frozenset[str], steady: set[str]) -> list[Instruction]:
    """Removes what computes a wanted register from parameters and thread numbers alone. That need not be saved."""
    blocks, kernel = context.graph.blocks, context.kernel
    changes = Counter(name for block in blocks.values() for one in block for name in written(one))
    parameters, found = {one.name for one in kernel.parameters}, dict[str, Instruction]()
    addresses = {one.name for one in kernel.variables if one.space != "param"}
    known = steady | STEADY | parameters | addresses
    for one in (one for block in blocks.values() for one in block):
        is_parameter = one.opcode.startswith("ld.param") and parameters.intersection(one.names())
        is_repeatable = is_parameter or (one.operation in _REPEATABLE and "cc" not in one.modifiers)
        names = written(one)
        if (
            is_repeatable
            and not one.guard
            and len(names) == 1
            and changes[names[0]] == 1
            and known.issuperset(read(one))
        ):
            found[names[0]] = one
            known.add(names[0])
    needed = set(wanted)
    for name, one in reversed(found.items()):
        needed.update(read(one) if name in needed else ())
    taken = {id(one): one for name, one in found.items() if name in needed}
    for block in blocks.values():
        block[:] = [one for one in block if id(one) not in taken]
    return list(taken.values())


def _frame_layout(kernel: Function, saved: list[frozenset[str]]) -> tuple[dict[str, int], int]:
    """The first word of each register, and how many there are. Registers that are never saved together share words."""
    sizes = {
        name: 2 if BYTES.get(kernel.registers.get(name, ""), 0) == 8 else 1
        for names in saved
        for name in names
    }
    used, offsets = [set[int]() for _ in saved], {}
    for name, size in sorted(sizes.items(), key=lambda pair: (-pair[1], pair[0])):
        sharing = [words for words, names in zip(used, saved, strict=True) if name in names]
        offsets[name] = next(at for at in count(0, size) if not any(at in words for words in sharing))
        for words in sharing:
            words.update(range(offsets[name], offsets[name] + size))
    return offsets, max((offsets[name] + size for name, size in sizes.items()), default=0)


def _moves(
    kernel: Function, names: Iterable[str], offsets: Mapping[str, int], is_saving: bool
) -> list[Statement]:
    lines, word = [], kernel.register("b32")
    for name in sorted(names):
        cell, kind = f"[{FRAME}+{4 * offsets[name]}]", kernel.registers.get(name, "")
        if name == CARRY:
            lines += (
                [f"addc.u32 {word}, 0, 0", f"st.local.b32 {cell}, {word}"]
                if is_saving
                else [f"ld.local.b32 {word}, {cell}", f"add.cc.u32 {word}, {word}, 0xffffffff"]
            )
        elif kind == "pred":
            lines += (
                [f"selp.b32 {word}, 1, 0, {name}", f"st.local.b32 {cell}, {word}"]
                if is_saving
                else [f"ld.local.b32 {word}, {cell}", f"setp.ne.b32 {name}, {word}, 0"]
            )
        else:
            lines.append(
                f"st.local.b{8 * BYTES[kind]} {cell}, {name}"
                if is_saving
                else f"ld.local.b{8 * BYTES[kind]} {name}, {cell}"
            )
    return code(";".join(lines))


def _broadcasts(context: Context, names: Iterable[str]) -> list[Statement]:
    """They change no value, but show the assembler which are uniform. Otherwise it would make slower loops."""
    kernel, lines = context.kernel, list[str]()
    for name in sorted(context.in_step.uniform.intersection(names)) if context.in_step else ():
        kind, low, high = kernel.registers[name], kernel.register("b32"), kernel.register("b32")
        first, second = (
            f"shfl.sync.idx.b32 {word}, {word}, {context.own.leader}, 31, -1" for word in (low, high)
        )
        if kind == "pred":
            lines.append(f"vote.sync.any.pred {name}, {name}, -1")
        elif BYTES[kind] == 4:
            lines += [f"mov.b32 {low}, {name}", first, f"mov.b32 {name}, {low}"]
        elif BYTES[kind] == 8:
            lines += [f"mov.b64 {{{low},{high}}}, {name}", first, second, f"mov.b64 {name}, {{{low},{high}}}"]
    return code(";".join(lines))
