"""Makes a group of recursive functions into one function with a loop, in which a thread can pause.

A call pushes the registers that it needs afterwards, and then the callee's *frame*: the number of the place to return
to, the parameters, the results and the local variables. Calls and returns then go to the head of the loop, which jumps
to the place that `GOAL` names. So lanes at different depths run together.

A return into a loop of the user's passes through that loop's head. The assembler makes lanes meet again only in a
region that has one way in.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from ...graphs import reachable
from ..flow import Graph
from ..inlining import adopt_names, in_local_memory
from ..instructions import callee
from ..liveness import live_registers, zeros
from ..syntax import BYTES, Function, Instruction, Label, Module, Statement, code
from .call_graph import called_by
from .call_sequences import CallSequence, replace_calls
from .stack import GOAL, TOP, Stack

_LEAVING = 0  # The goal of a return to a function outside the group.


class _Frame(NamedTuple):
    size: int
    offsets: dict[str, int]  # Of each variable. The place to return to comes first.


def remove_recursion(module: Module, stack: Stack) -> bool:
    """Returns whether there was any."""
    calls = {name: called_by(module, one) for name, one in module.functions.items()}
    below = {name: set(reachable(own, lambda other: calls.get(other, ()))) for name, own in calls.items()}
    recursive = {name for name in calls if name in below[name]}
    # A function on the way from one recursion to another is a member too, or each call would get a copy of the second.
    members = {
        name: module.functions.pop(name)
        for name in calls
        if below[name] & recursive and any(name in below[one] for one in recursive)
    }

    @cache
    def group_of(names: tuple[str, ...]) -> _Recursion:
        group = _Recursion([deepcopy(members[name]) for name in names], stack, len(module.functions))
        module.functions[group.function.name] = group.function
        return group

    def from_outside(caller: Function, sequence: CallSequence) -> list[Statement]:
        called = callee(sequence.call)
        group = group_of(tuple(name for name in members if name == called or name in below[called]))
        return group.call_from_outside(caller, sequence)

    for function in list(module.functions.values()):
        replace_calls(function, members.__contains__, partial(from_outside, function))
    return bool(members)


class _Recursion:
    def __init__(self, members: list[Function], stack: Stack, number: int) -> None:
        self.function = function = Function(f"$sw_recursion_{number}", is_kernel=False)
        self._entries = {one.name: number for number, one in enumerate(members, start=1)}
        self._stack, self._members = stack, {one.name: one for one in members}
        self._frames = {one.name: _frame_of(one, stack) for one in members}
        self._head, self._places = function.fresh("dispatch"), len(members)
        self._dispatch: list[Statement] = [Label(self._head)]
        bodies = [statement for one in members for statement in self._body_of(one)]
        function.body = [*self._dispatch, Instruction("ret"), *bodies]

    def call_from_outside(self, caller: Function, sequence: CallSequence) -> list[Statement]:
        entering, leaving = self._passing(caller, sequence, _LEAVING, 0)
        return [*entering, *code(f"call {self.function.name}, ()", sequence.call.source), *leaving]

    def _passing(
        self, caller: Function, sequence: CallSequence, place: int, pushed: int
    ) -> tuple[list[Statement], list[Statement]]:
        """The code that makes the callee's frame above so many bytes, and the code that takes both away."""
        name, source = callee(sequence.call), sequence.call.source
        frame, formals = self._frames[name], sequence.formals(self._members[name])
        offsets = {given: frame.offsets[formal] - frame.size for given, formal in formals.items()}
        entering = [
            *self._stack.grow(caller, str(pushed + frame.size), source),
            *code(
                f"st.local.u32 [{TOP}+{-frame.size}], {place}; mov.u32 {GOAL}, {self._entries[name]}", source
            ),
            *_on_the_stack(caller, sequence.stores, TOP, offsets),
        ]
        popping = code(f"sub.u64 {TOP}, {TOP}, {pushed + frame.size}", source)
        return entering, [*_on_the_stack(caller, sequence.loads, TOP, offsets), *popping]

    def _body_of(self, member: Function) -> list[Statement]:
        """With names of the group's function."""
        frame, base = self._frames[member.name], self._stack.lower_allocas(member)
        calls = dict[str, CallSequence]()

        def marked(sequence: CallSequence) -> list[Statement]:
            """Until its live registers are known, a call is a block that only reads and writes its values."""
            calls[label := member.fresh("call")] = sequence
            return [Label(label), *sequence.stores, *sequence.loads, Label(member.fresh("after"))]

        replace_calls(member, self._entries.__contains__, marked)
        offsets = {name: at - frame.size for name, at in frame.offsets.items()}
        member.body = _on_the_stack(member, member.body, base, offsets)
        member.variables = [one for one in member.variables if one.name not in offsets]
        graph = Graph(member)
        for block in graph.blocks.values():
            returning = f"ld.local.u32 {GOAL}, [{TOP}+{-frame.size}]; bra {self._head}"
            block[:] = [
                new
                for one in block
                for new in (_guarded(returning, one) if one.operation == "ret" else [one])
            ]
        ways = self._make_calls(graph, {label: one for label, one in calls.items() if label in graph.blocks})
        names = adopt_names(self.function, replace(member, body=graph.statements()))
        self._dispatch += _renamed(ways, names)
        return _renamed(graph.statements(), names)

    def _make_calls(self, graph: Graph, calls: Mapping[str, CallSequence]) -> list[Statement]:
        """Returns its part of the switch at the head."""
        member, (live, heads) = graph.function, _liveness_and_heads(graph, self._head)
        # From each loop's head, or from "" for the switch: the goals that lead on to each label.
        hops = defaultdict[str, dict[int, str]](dict)
        hops[""][self._entries[member.name]] = graph.entry
        graph.blocks[graph.entry].insert(0, Instruction("mov.u32", (GOAL, "0")))
        for label, sequence in calls.items():
            self._places += 1
            (after,), back, source = graph.successors(label), member.fresh("back"), sequence.call.source
            loaded = {name for one in sequence.loads for name in one.names()}
            kept = sorted(member.registers.keys() & live[after] - loaded)
            pushed, saves, restores = self._pushing(member, kept, self._frames[callee(sequence.call)].size)
            entering, leaving = self._passing(member, sequence, self._places, pushed)
            graph.add([Label(label), *entering, *saves, *code(f"bra {self._head}", source)])
            arriving = [*code(f"{back}:; mov.u32 {GOAL}, 0"), *restores, *leaving, *code(f"bra {after}")]
            graph.add(arriving, after=label)
            way = [*heads[label], back]
            for start, target in zip(("", *way), way, strict=False):
                hops[start][self._places] = target

        def switch(start: str) -> list[Statement]:
            found, is_goal = list[Statement](), member.register("pred")
            for goal, target in hops[start].items():
                unset = member.registers.keys() & live.get(target, frozenset()) - live.get(start, frozenset())
                hop = member.fresh("hop")
                graph.add([Label(hop), *zeros(member, unset), *code(f"bra {target}")])
                found += code(f"setp.eq.u32 {is_goal}, {GOAL}, {goal}; @{is_goal} bra {hop}")
            return found

        for head in filter(None, list(hops)):
            graph.add([Label(head), *switch(head), *graph.blocks[head]], after=head)
        return switch("")

    def _pushing(
        self, function: Function, names: list[str], above: int
    ) -> tuple[int, list[Statement], list[Statement]]:
        """The bytes that these registers take under a frame, and the code that saves and restores them."""
        sizes = {name: BYTES.get(function.registers[name], 2) for name in names}
        pushed, saves, restores = self._stack.rounded(sum(sizes.values())), list[str](), list[str]()
        at, word = -above - pushed, function.register("b16")
        for name in sorted(names, key=lambda name: -sizes[name]):
            cell, bits = f"[{TOP}+{at}]", 8 * sizes[name]
            if function.registers[name] == "pred":
                saves.append(f"selp.b16 {word}, 1, 0, {name}; st.local.b16 {cell}, {word}")
                restores.append(f"ld.local.b16 {word}, {cell}; setp.ne.b16 {name}, {word}, 0")
            else:
                saves.append(f"st.local.b{bits} {cell}, {name}")
                restores.append(f"ld.local.b{bits} {name}, {cell}")
            at += sizes[name]
        return pushed, code(";".join(saves)), code(";".join(restores))


def _frame_of(function: Function, stack: Stack) -> _Frame:
    variables = [
        *function.parameters,
        *function.results,
        *(one for one in function.variables if one.space == "local"),
    ]
    offsets, size = dict[str, int](), 4
    for one in sorted(variables, key=lambda one: max(one.alignment, BYTES[one.type])):
        size += -size % max(one.alignment, BYTES[one.type])
        offsets[one.name], size = size, size + one.size
    return _Frame(stack.rounded(size), offsets)


def _on_the_stack(
    function: Function, statements: Iterable[Statement], base: str, offsets: Mapping[str, int]
) -> list[Statement]:
    """The same code, for variables that lie at these offsets from `base`."""
    found = list[Statement]()
    for one in statements:
        if isinstance(one, Instruction):
            addresses = {name: function.register("b64") for name in one.names() if name in offsets}
            found += code(
                ";".join(f"add.s64 {to}, {base}, {offsets[name]}" for name, to in addresses.items())
            )
            one = in_local_memory(one.renamed(addresses), function.registers)
        found.append(one)
    return found


def _liveness_and_heads(graph: Graph, outside: str) -> tuple[dict[str, frozenset[str]], dict[str, list[str]]]:
    """For each block: its live registers, and the heads of the loops around it from the outermost on."""
    graph.blocks[outside] = [Instruction("ret")]
    live, heads = live_registers(graph), defaultdict[str, list[str]](list)
    for loop in sorted(graph.loops(), key=lambda loop: -len(loop.blocks)):
        for label in loop.blocks if loop.is_natural else ():
            heads[label].append(loop.head)
    del graph.blocks[outside]
    return live, heads


def _guarded(text: str, like: Instruction) -> list[Instruction]:
    return [replace(one, guard=like.guard) for one in code(text, like.source) if isinstance(one, Instruction)]


def _renamed(statements: Iterable[Statement], names: Mapping[str, str]) -> list[Statement]:
    return [Label(names[one.name]) if isinstance(one, Label) else one.renamed(names) for one in statements]
