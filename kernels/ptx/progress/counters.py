"""Finds the code that steers each loop, and where a pause saves the registers of that code.

It serves only an estimate. A loop that a branch may pass by is taken to change nothing, as is nearly true of the few
turns that the compiler splits off when it unrolls.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, Self

from ...graphs import reachable
from ..flow import Graph
from ..instructions import is_poll, written
from ..syntax import BYTES, Instruction, integer

MOST_LOOPS = 200  # Past that, only those with the most blocks are looked at.
LONGEST_CHAIN = 60  # Of instructions that lead to one value.
OUTSIDE = -1  # In place of a loop's number.
_UNKNOWN = 0  # The number of the first value.


class Formula(NamedTuple):
    """How to compute a value. Besides PTX's opcodes there are "text", "counter", "choice" and "unknown"."""

    opcode: str
    operands: Sequence[int]  # The numbers of other values. A load has its offset, and then any address.
    text: str = ""  # A number or a special register. For a load, a constant's name or a parameter's number.
    loop: int = OUTSIDE  # The innermost in which it is computed.


class ExitTest(NamedTuple):
    """A comparison that each turn makes, of values that follow from one counter."""

    comparison: int
    stays: bool  # The result with which the loop goes on.
    counter: int  # Its value as a turn begins.
    first: int
    following: int  # Its value in the next turn.
    is_first: bool  # Whether the test comes before a turn's work.


class SteeredLoop(NamedTuple):
    parent: int
    size: int  # Its instructions, without those of the loops in it. It is 0 if it only retries an atomic.
    tests: Sequence[ExitTest]  # There are none if it has another way out, such as a `break`.
    gates: Sequence[Sequence[int]]  # Predicates, each with the value that it must have for the loop to begin.
    # The loops with the same parent that may come before it, and after it.
    earlier: Sequence[int]
    later: Sequence[int]
    # All that may steer the loops in it, each with its first value and its next.
    counters: Sequence[Sequence[int]] = ()


class SavedValue(NamedTuple):
    value: int
    word: int  # Its first, among the thread's.
    size: int  # In bytes.
    counter: int = -1  # The counter that it follows from, if it changes with each turn.
    is_stale: bool = False  # Whether it is then still that of the turn before.


class SavedPlace(NamedTuple):
    loop: int  # The innermost around it.
    saved: Sequence[SavedValue]
    is_between_turns: bool = False


@dataclass(frozen=True)
class LoopCounters:
    values: Sequence[Formula] = ()
    loops: Sequence[SteeredLoop] = ()  # Each comes after its parent.
    places: Sequence[SavedPlace] = ()  # As the kernel's.

    @classmethod
    def of(cls, values: Any = (), loops: Any = (), places: Any = ()) -> Self:
        """From the lists that JSON makes of its fields."""
        return cls(
            [Formula(*one) for one in values],
            [
                SteeredLoop(parent, size, [ExitTest(*one) for one in tests], *rest)
                for parent, size, tests, *rest in loops
            ],
            [SavedPlace(loop, [SavedValue(*one) for one in saved], *rest) for loop, saved, *rest in places],
        )


class _Holder(NamedTuple):
    """A register that holds a value, within a loop."""

    register: str
    value: int
    counter: int = -1
    block: str = ""  # Where it is written in each turn, if it follows from a counter.


class CounterSearch:
    """It is made from the user's code, and `at_places` is asked once the pauses have been added."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._dominators = graph, graph.dominators()
        self._predecessors = graph.predecessors()
        self._branches_before = cache(self._branches_before)
        natural = [one for one in graph.loops() if one.is_natural]
        self._loops = sorted(natural, key=lambda one: -len(one.blocks))[:MOST_LOOPS]
        self._heads = {one.head: number for number, one in enumerate(self._loops)}
        self._innermost = defaultdict[str, int](lambda: OUTSIDE)
        self._parents = list[int]()
        for number, loop in enumerate(self._loops):
            self._parents.append(self._innermost[loop.head])
            self._innermost.update(dict.fromkeys(loop.blocks, number))
        self._writes = defaultdict[str, dict[str, list[int]]](dict)  # By register, and then by block.
        for label, block in graph.blocks.items():
            for index, one in enumerate(block):
                for name in written(one):
                    self._writes[name].setdefault(label, []).append(index)
        self._values, self._origins = [Formula("unknown", [])], dict[tuple[str, str, int], int]()
        self._holders = [list[_Holder]() for _ in self._loops]
        sizes = defaultdict[int, int](int)
        for label, block in graph.blocks.items():
            sizes[self._innermost[label]] += len(block)
        successors = {label: graph.successors(label) for label in graph.blocks}
        after = [self._after(number, successors) for number in range(len(self._loops))]
        self._found = [
            SteeredLoop(
                parent,
                0 if self._is_retry(number) else sizes[number],
                self._tests(number),
                list(self._gates(number)),
                [other for other, later in enumerate(after) if number in later],
                after[number],
                [],
            )
            for number, parent in enumerate(self._parents)
        ]
        for counter, (opcode, _, _, number) in enumerate(self._values.copy()):
            if opcode == "counter" and number in self._parents:
                counters = [*self._found[number].counters, [counter, *self._first_and_next(counter)]]
                self._found[number] = self._found[number]._replace(counters=counters)

    def at_places(
        self, labels: Sequence[str], frames: Sequence[Mapping[str, int]], start: int
    ) -> LoopCounters:
        """A place has the block at which a thread goes on, and each saved register's first word, from `start`."""
        graph, predecessors = self._graph, self._graph.predecessors()
        successors = {label: graph.successors(label) for label in graph.blocks}
        # The loops have gained blocks, and some a loop around them.
        members = [
            self._turn_from(number, successors) & self._turn_from(number, predecessors)
            for number in range(len(self._loops))
        ]

        def place(label: str, words: Mapping[str, int]) -> SavedPlace:
            around = [number for number, blocks in enumerate(members) if label in blocks]
            known = label if label in self._dominators or not around else self._loops[around[-1]].head
            saved = [
                SavedValue(
                    one.value,
                    start + words[one.register],
                    BYTES.get(graph.function.registers[one.register], 4),
                    one.counter,
                    one.block not in self._dominators[known],
                )
                for number in around
                for one in self._holders[number]
                if one.register in words
            ]
            if not around:
                return SavedPlace(OUTSIDE, saved)
            head = self._loops[around[-1]].head
            ahead = set(
                reachable([label], lambda one: set(successors[one]) & members[around[-1]] - {head})
            ) - {head}
            return SavedPlace(
                around[-1], saved, label == head or (known == head and ahead.isdisjoint(self._heads))
            )

        return LoopCounters(self._values, self._found, list(map(place, labels, frames)))

    def _turn_from(self, number: int, edges: Mapping[str, list[str]]) -> set[str]:
        """The blocks to which these lead from a loop's head, within one turn of its parent."""
        parent = self._parents[number]
        end = "" if parent == OUTSIDE else self._loops[parent].head
        return set(reachable([self._loops[number].head], lambda label: set(edges[label]) - {end}))

    def _after(self, number: int, successors: Mapping[str, list[str]]) -> list[int]:
        parent, reached = self._parents[number], self._turn_from(number, successors)
        others = (other for head, other in self._heads.items() if head in reached and other != number)
        return [other for other in others if self._parents[other] == parent]

    def _exits(self, number: int) -> Iterator[tuple[str, int, bool]]:
        """Each block that can leave the loop, with a condition and the result that it must have to stay."""
        loop, blocks = self._loops[number], self._graph.blocks
        for label in sorted(loop.blocks):
            jump, outside = blocks[label][-2:][0], set(self._graph.successors(label)) - loop.blocks
            if all(any(one.operation == "trap" for one in blocks[target]) for target in outside):
                continue
            predicate = self._value(jump.guard.lstrip("!"), label) if jump.operation == "bra" else _UNKNOWN
            stays = (jump.operands[0] in loop.blocks) != jump.guard.startswith("!") if predicate else True
            yield from ((label, *one) for one in self._conditions(predicate, stays))

    def _tests(self, number: int) -> list[ExitTest]:
        loop, tests = self._loops[number], list[ExitTest]()
        passed = loop.blocks.intersection(*((*self._dominators[one], one) for one in loop.latches))
        for label, condition, stays in self._exits(number):
            counters = self._counters(condition, number)
            is_in_each_turn = label in passed and self._innermost[label] == number
            if not (
                is_in_each_turn and len(counters) == 1 and self._values[condition].opcode.startswith("setp")
            ):
                return []
            is_first = label == loop.head and label not in loop.latches
            tests.append(ExitTest(condition, stays, *self._counting(counters[0], number), is_first))
        return tests

    def _is_retry(self, number: int) -> bool:
        """Whether it goes on only until a compare-and-swap succeeds."""
        parts = (self._values[part] for _, one, _ in self._exits(number) for part in self._parts(one))
        return number not in self._parents and any(
            ".cas" in one.opcode and one.loop == number for one in parts
        )

    def _gates(self, number: int) -> Iterator[list[int]]:
        loop = self._loops[number]
        for label, following in pairwise((*self._dominators[loop.head], loop.head)):
            jump, is_beside = (
                self._graph.blocks[label][-2:][0],
                self._innermost[label] == self._parents[number],
            )
            is_only_way = [one for one in self._predecessors[following] if one not in loop.blocks] == [label]
            if is_beside and jump.operation == "bra" and jump.guard and is_only_way:
                is_taken = (jump.operands[0] == following) != jump.guard.startswith("!")
                yield [self._value(jump.guard.lstrip("!"), label), is_taken]

    def _conditions(self, predicate: int, result: bool) -> Iterator[tuple[int, bool]]:
        """Those that must all have some result for the predicate to have this one."""
        opcode, operands, *_ = self._values[predicate]
        if opcode in ("mov.pred", "not.pred", "and.pred" if result else "or.pred"):
            for operand in operands:
                yield from self._conditions(operand, result != (opcode == "not.pred"))
        else:
            yield predicate, result

    def _parts(self, value: int) -> list[int]:
        return reachable([value], lambda one: self._values[one].operands)

    def _counters(self, value: int, loop: int) -> list[int]:
        parts = ((part, self._values[part]) for part in self._parts(value))
        return [part for part, one in parts if one.opcode == "counter" and one.loop == loop]

    def _first_and_next(self, counter: int) -> tuple[int, int]:
        name, loop = self._values[counter].text, self._loops[self._values[counter].loop]
        return self._value(name, self._dominators[loop.head][-1]), self._value(name, loop.latches[0])

    def _counting(self, counter: int, number: int) -> tuple[int, int, int]:
        """The counter, its first value and its next. Any register on the way to that one tells the turn."""
        first, following = self._first_and_next(counter)
        way = [part for part in self._parts(following) if counter in self._parts(part)[1:]]
        self._holders[number] += [
            _Holder(register, value, counter, label)
            for (register, label, _), value in self._origins.items()
            if value in way
        ]
        return counter, first, following

    def _value(self, name: str, label: str, before: float = math.inf, depth: int = 0) -> int:
        """That of an operand, before an instruction of this block or at its end."""
        if name not in self._graph.function.registers:
            return self._added(Formula("text", [], name))
        writes = self._writes[name]
        for block in (label, *reversed(self._dominators[label])) if depth < LONGEST_CHAIN else ():
            own = [at for at in writes.get(block, ()) if block != label or at < before]
            if own:
                make = self._result
            elif block in self._heads and label in self._loops[self._heads[block]].blocks:
                make = self._at_head
            elif len(writes) > 1 and not self._branches_before(block).isdisjoint(writes):
                make = self._at_join
            else:
                continue
            if (origin := (name, block, own[-1] if own else -1)) not in self._origins:
                self._origins[origin] = _UNKNOWN  # Meanwhile, for a loop with several ways in.
                self._origins[origin] = self._added(make(*origin, depth + 1))
            return self._origins[origin]
        return _UNKNOWN

    def _branches_before(self, join: str) -> set[str]:
        """The blocks between it and its nearest dominator. A loop's head has none."""
        fork = set(self._dominators[join][-1:])

        def before(label: str) -> set[str]:
            return set(self._predecessors[label]) - fork

        return set() if join in self._heads else set(reachable(before(join), before))

    def _at_join(self, name: str, join: str, _: int, depth: int) -> Formula:
        between, loop = self._branches_before(join), self._innermost[join]

        @cache
        def from_end_of(label: str, steps: int) -> int:
            jump, choices = self._graph.blocks[label][-2:][0], list[int]()
            for target in (one for one in self._graph.successors(label) if one == join or one in between):
                has_come = target == join or target in self._heads or depth + steps >= LONGEST_CHAIN
                choices.append(
                    self._value(name, label, depth=depth + steps)
                    if has_come
                    else from_end_of(target, steps + 1)
                )
            if len(choices) == 1:
                return choices[0]
            if len(choices) > 2 or jump.operation != "bra":
                return _UNKNOWN
            predicate = self._value(jump.guard.lstrip("!"), label, depth=depth + steps)
            ordered = choices[::-1] if jump.guard.startswith("!") else choices
            return self._added(Formula("choice", [predicate, *ordered], loop=loop))

        copy = f"mov.{self._graph.function.registers[name]}"
        return Formula(copy, [from_end_of(self._dominators[join][-1], 0)], loop=loop)

    def _at_head(self, name: str, head: str, _: int, depth: int) -> Formula:
        number = self._heads[head]
        if not self._loops[number].blocks.isdisjoint(self._writes[name]):
            return Formula("counter", [], name, number)
        entering = self._value(name, self._dominators[head][-1], depth=depth)
        self._holders[number].append(_Holder(name, len(self._values)))
        return Formula(f"mov.{self._graph.function.registers[name]}", [entering], loop=self._parents[number])

    def _result(self, name: str, label: str, index: int, depth: int) -> Formula:
        one, loop = self._graph.blocks[label][index], self._innermost[label]
        is_load = one.operation == "ld" and not is_poll(one)
        if one.guard or not (is_load or one.operands[0] == name):
            return Formula("unknown", [], loop=loop)
        text, operands = self._address(one, name) if is_load else ("", one.operands[1:])
        return Formula(one.opcode, [self._value(part, label, index, depth) for part in operands], text, loop)

    def _address(self, load: Instruction, name: str) -> tuple[str, list[str]]:
        kernel, (base, _, offset) = self._graph.function, load.operands[1].strip("[]").partition("+")
        at = str((integer(offset) or 0) + written(load).index(name) * BYTES[load.modifiers[-1]])
        numbers = {one.name: str(number) for number, one in enumerate(kernel.parameters)}
        if "param" in load.modifiers and base not in numbers:  # A function's result.
            return "", [base]
        return ("", [at, base]) if base in kernel.registers else (numbers.get(base, base), [at])

    def _added(self, value: Formula) -> int:
        self._values.append(value)
        return len(self._values) - 1
