"""Interleaves the code of the indices that a thread takes together, so that all their loads are under way at once.

The assembler will not, since for all it knows the arrays overlap. But no index may read what another one writes.

    turn the branches of a strip into guards  ->  sort its instructions by how many loads each must wait for in turn
"""

import re
from collections import Counter
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from ....ptx.flow import Graph
from ....ptx.instructions import COMPUTING, read, written
from ....ptx.liveness import live_registers
from ....ptx.syntax import Function, Instruction, Label, Statement, code

# These mark a strip. They are instructions, so that the parser keeps them.
START, NEXT_INDEX, END = (Instruction("pmevent", (str(number),)) for number in range(3))

NEAR = 2**23  # An instruction has room for an offset below this.
_ADDRESS = re.compile(r"\[(%\w+)\+(-?\d+)\]")
_ACCESSES = {"ld", "st", "atom", "red"}
_DEAR = {"div", "rem", "sqrt", "rcp", "f64"}  # These are never run for a branch that is not taken.


def interleave(kernel: Function) -> None:
    """Removes the marks. A strip with a loop or a call stays as it is."""
    kernel.body = [
        new
        for one in kernel.body
        for new in ([Label(kernel.fresh("mark")), one] if one in (START, END) else [one])
    ]
    graph = Graph(kernel)
    live = live_registers(graph)
    ends = [label for label, block in graph.blocks.items() if block[0] == END]
    for start in [label for label, block in graph.blocks.items() if block[0] == START]:
        _interleave_strip(graph, start, ends, live[start])
    kernel.body = [one for one in graph.statements() if one not in (START, NEXT_INDEX, END)]


def _interleave_strip(graph: Graph, start: str, ends: list[str], live: frozenset[str]) -> None:
    inside = graph.reachable([start], avoiding=ends)
    leaving = {successor for label in inside for successor in graph.successors(label)} - inside
    if len(leaving) != 1 or not (order := _in_order(graph, start, inside)):
        return
    (end,) = leaving
    always = {label for label in inside if end not in graph.reachable([start], avoiding=[label])}
    if any(NEXT_INDEX in graph.blocks[label] for label in inside - always):
        return
    instructions = _with_near_offsets(graph.function, _guarded(graph, order, always, live))
    graph.blocks = {label: block for label, block in graph.blocks.items() if label not in order[1:]}
    graph.add([Label(start), *_by_waits(instructions), *code(f"bra {end}")])


def _in_order(graph: Graph, start: str, inside: set[str]) -> list[str]:
    """Each block after all that lead to it. Nothing, unless they only compute and access memory, and have no loop."""
    allowed = COMPUTING | _ACCESSES | {START.operation}
    for one in (one for label in inside for one in graph.blocks[label]):
        if one.operation != "bra" and (one.guard or one.operation not in allowed):
            return []
    before = {label: graph.jumping_to(label) for label in graph.blocks if label in inside and label != start}
    if not all(inside.issuperset(labels) for labels in before.values()) or inside & {
        *graph.jumping_to(start)
    }:
        return []
    try:
        return list(TopologicalSorter({start: [], **before}).static_order())
    except CycleError:
        return []


def _guarded(graph: Graph, order: list[str], always: set[str], live: frozenset[str]) -> list[Instruction]:
    """The blocks without their branches. Cheap arithmetic needs no guard if its register holds nothing yet."""
    kernel, found, holding = graph.function, list[Statement](), set(live)
    guards = {label: kernel.register("pred") for label in order if label not in always}
    found += code(";".join(f"mov.pred {guard}, 0" for guard in guards.values()))
    for label in order:
        guard = guards.get(label, "")
        going = kernel.register("pred")  # Whether the thread has come here, and has taken no branch so far.
        found += code(f"mov.pred {going}, {guard or 1}")
        for one in graph.blocks[label]:
            if one.operation == "bra":
                found += _branch(kernel, one.guard, going, guards.get(one.operands[0]))
                continue
            is_cheap = one.operation in COMPUTING and _DEAR.isdisjoint(one.opcode.split("."))
            if guard and not (is_cheap and holding.isdisjoint(written(one))):
                # Or the assembler would keep each register's last value for the whole kernel.
                new = [name for name in written(one) if name not in holding and name in kernel.registers]
                for name, kind in zip(new, map(kernel.registers.__getitem__, new), strict=True):
                    found += code(f"mov.{kind} {name}, {kernel.register(kind, 'undefined')}")
                one = replace(one, guard=guard)
            found.append(one)
            holding.update(written(one))
    return [one for one in found if isinstance(one, Instruction)]


def _branch(kernel: Function, condition: str, going: str, target: str | None) -> list[Statement]:
    """Adds the threads that take a branch to the guard of its target, if that has one."""
    taken = kernel.register("pred")
    lines = f"and.pred {taken}, {going}, {condition or going}; xor.pred {going}, {going}, {taken}"
    return code(f"{lines}; or.pred {target}, {target}, {taken}" if target else lines)


def _with_near_offsets(kernel: Function, instructions: list[Instruction]) -> list[Instruction]:
    """The assembler adds a far offset anew for each guarded access. Neighbouring cells can share that sum."""
    found, sums = list[Statement](), dict[tuple[str, int], str]()
    unit = kernel.register("b32")  # This is `NEAR`, but the assembler would undo a sum with a constant.
    found += code(f"mov.u32 {unit}, %nctaid.z; mul.lo.u32 {unit}, {unit}, {NEAR}")
    for one in instructions:
        for n, address in enumerate(map(_ADDRESS.fullmatch, one.operands)):
            if one.guard and address and (far := (int(address[2]) + NEAR) // (2 * NEAR) * 2 * NEAR):
                if (address[1], far) not in sums:
                    sums[address[1], far] = kernel.register("b64")
                    found += code(
                        f"mad.wide.s32 {sums[address[1], far]}, {unit}, {far // NEAR}, {address[1]}"
                    )
                near = f"[{sums[address[1], far]}+{int(address[2]) - far}]"
                one = replace(one, operands=(*one.operands[:n], near, *one.operands[n + 1 :]))
        found.append(one)
        sums = {key: name for key, name in sums.items() if key[0] not in written(one)}
    return [one for one in found if isinstance(one, Instruction)]


def _by_waits(instructions: list[Instruction]) -> list[Instruction]:
    """Two instructions keep their order if one writes what the other uses. Each index has a memory of its own."""
    index, waits = 0, list[int]()
    ready, used = (
        Counter[object](),
        Counter[object](),
    )  # By register or memory: when it can be read, and written.
    for one in instructions:
        index += one == NEXT_INDEX
        inputs, outputs = [*read(one)], [*written(one)]
        if one.operation in _ACCESSES:
            is_plain = one.operation in ("ld", "st") and one.modifiers[0] == "global"
            memory = [f"of index {index}"] if is_plain else [f"of index {index}", "of all"]
            (inputs if is_plain and one.operation == "ld" else outputs).extend(memory)
        waits.append(wait := max([0, *(ready[name] for name in inputs), *(used[name] for name in outputs)]))
        for name in inputs + outputs:
            used[name] = max(used[name], wait)
        for name in outputs:
            is_loaded = one.operation in ("ld", "atom") and name in written(one)
            ready[name] = max(ready[name], wait + is_loaded)
    return [one for _, one in sorted(zip(waits, instructions, strict=True), key=lambda pair: pair[0])]
