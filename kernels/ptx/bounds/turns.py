"""The most turns that each loop of an outline can take, in any thread of a launch.

A value that changes by a constant in each turn is a sum, with the number of the turn among its unknowns. That bounds
loops which count. Any other loop is followed turn by turn, which bounds those that halve or double a value.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .arithmetic import Arithmetic, Quotients, limits, test_of
from .linear import Facts, Linear, Unknowns, with_facts
from .outline import LoopOutline, Outline, Value, Word

DEEPEST = 50  # Of a value that is computed by a longer chain, nothing is known.
FOLLOWED_TURNS = 66
COUNTLESS = 2**128  # More turns than any loop will take.

Range = tuple[int, int]
# The least and the greatest value of words, and of registers such as "%ntid.x". Of any other, nothing is known.
Given = Mapping[Word | str, Range]
Comparison = tuple[str, str, Linear, Linear]  # The test that holds, the type, and both sides.


def most_turns(outline: Outline, given: Given) -> Iterator[float]:
    """For each time that the loop is entered. One that no thread can reach has 0."""
    return map(_Prover(outline, given).turns, outline.loops)


class _Step(NamedTuple):
    """The constant that each turn adds to a carried value."""

    size: int
    is_widened: bool  # Then only its low 32 bits count so, as when an `int` is kept as a 64-bit index.


class _Prover:
    """It is asked about the loops in order."""

    def __init__(self, outline: Outline, given: Given) -> None:
        self._outline, self._given, self._unknowns = outline, given, Unknowns()
        self._carried = {number for loop in outline.loops for number in loop.carried}
        self._values, self._quotients = dict[int, Linear](), Quotients()
        self._facts: dict[int | None, Facts | None] = {None: {}}  # By path. None if it cannot be taken.
        self._depth = 0

    def turns(self, loop: LoopOutline) -> float:
        if self._facts_on(loop.head) is None:
            return 0
        if not loop.ways_on:
            return math.inf
        steps = {number: step for number in loop.carried if (step := self._step(loop, number))}
        starts = {number: self._either(loop.head, first) for number, (first, _) in loop.carried.items()}

        def count_up_to(last: int) -> Linear:
            turn = self._unknowns.new(0, last, loop.head)
            for number, step in steps.items():
                self._values[number] = starts[number].plus(turn, step.size)
                if step.is_widened:
                    self._values[number] = self._values[number].plus(self._anything(loop.head, "s32"), 2**32)
            return turn

        # A first guess ignores wrapping. It stands if no turn up to the guess gives a greater one.
        last = 0
        for _ in range(3 if steps else 0):
            with self._supposing():
                needed = self._last_turn(loop, count_up_to(last))
            if needed <= last:
                count_up_to(last)
                return last + 1
            if (last := needed) > COUNTLESS:
                break
        turns = self._followed(loop, {number: one for number, one in starts.items() if number not in steps})
        count_up_to(int(min(turns, COUNTLESS)))
        return turns

    def _last_turn(self, loop: LoopOutline, turn: Linear) -> int:
        found = [2 * COUNTLESS]
        for way in loop.ways_on:
            before, predicate, expected = self._outline.paths[way]
            assert before is not None
            arithmetic = self._at(before)
            for test, kind, left, right in self._comparisons(predicate, expected):
                if test == "ne":
                    found += self._meeting_turn(loop, turn, kind, left.plus(right, -1))
                    continue
                for fact in arithmetic.comparison(test, kind, left, right):
                    if (step := fact.factor_of(turn)) > 0:
                        found.append(arithmetic.bounds(turn.times(step).plus(fact, -1))[1] // step + 1)
        return min(found)

    def _meeting_turn(self, loop: LoopOutline, turn: Linear, kind: str, gap: Linear) -> list[int]:
        """The turn by which it has been 0, if it is certain not to step over that."""
        step = gap.factor_of(turn)
        first = gap.plus(turn, -step)
        if not step or any(self._unknowns.blocks[unknown] in loop.blocks for unknown, _ in first.terms):
            return []
        arithmetic = self._at(loop.head)
        distance = arithmetic.read(first.times(-1 if step > 0 else 1), f"u{kind[1:]}")
        is_met = not (distance.constant % step or distance.step % step)
        return [arithmetic.bounds(distance)[1] // abs(step)] if is_met else []

    def _followed(self, loop: LoopOutline, starts: Mapping[int, Linear]) -> float:
        """If it ends soon, its carried values are given the ranges that they had."""
        arithmetic = self._at(loop.head)
        history = [{number: arithmetic.bounds(value) for number, value in starts.items()}]
        while starts and len(history) <= FOLLOWED_TURNS:
            with self._supposing():
                self._values |= {number: arithmetic.between(*ends) for number, ends in history[-1].items()}
                if any(self._facts_on(way) is None for way in loop.ways_on):
                    break
                last = self._at(loop.ways_on[-1], loop.head)
                following = {
                    one: last.bounds(self._either(loop.head, loop.carried[one][1])) for one in starts
                }
            # A range that only creeps, as that of a counter with no known bound, will end no loop soon.
            if not any(_leaps(history[-1][one], following[one]) for one in starts):
                return math.inf
            history.append({one: _within_64_bits(ends) for one, ends in following.items()})
        else:
            return math.inf
        for number in starts:
            lows, highs = zip(*(ranges[number] for ranges in history), strict=True)
            self._values[number] = arithmetic.between(min(lows), max(highs))
        return len(history)

    @contextmanager
    def _supposing(self) -> Iterator[None]:
        """What is worked out meanwhile is then forgotten."""
        kept = dict(self._values), dict(self._quotients), dict(self._facts)
        yield
        self._values, self._quotients, self._facts = kept

    def _step(self, loop: LoopOutline, number: int) -> _Step | None:
        with self._supposing():
            before = self._value(number)
            change = self._either(loop.head, loop.carried[number][1]).plus(before, -1)
        low, high = limits(self._outline.values[number].opcode.removeprefix("join."))
        if is_widened := bool(change.step % (high - low + 1)):
            low, high = limits("s32")
        size = high - low + 1
        return None if change.step % size else _Step((change.constant - low) % size + low, is_widened)

    def _either(self, block: int, numbers: Sequence[int]) -> Linear:
        return self._at(block).either([(self._value(one), self._facts_on(block) or {}) for one in numbers])

    def _at(self, path: int, block: int | None = None) -> Arithmetic:
        facts = self._facts_on(path) or {}
        return Arithmetic(self._unknowns, self._quotients, facts, path if block is None else block)

    def _facts_on(self, path: int) -> Facts | None:
        waiting: list[int] = []
        unknown: int | None = path
        while unknown is not None and unknown not in self._facts:
            waiting.append(unknown)
            unknown = self._outline.paths[unknown].before
        for number in reversed(waiting):
            before, predicate, expected = self._outline.paths[number]
            facts = self._facts[before]
            if facts is not None and before is not None and predicate is not None:
                facts = self._narrowed(facts, before, predicate, expected)
            self._facts[number] = facts
        return self._facts[path]

    def _narrowed(self, facts: Facts, block: int, predicate: int, expected: bool) -> Facts | None:
        for comparison in self._comparisons(predicate, expected):
            arithmetic = Arithmetic(self._unknowns, self._quotients, facts, block)
            more = arithmetic.comparison(*comparison)
            if any(self._unknowns.most(one.times(-1), facts) < 0 for one in more):
                return None
            facts = with_facts(facts, more)
        return facts

    def _comparisons(self, predicate: int | None, expected: bool, depth: int = 4) -> list[Comparison]:
        """Some that hold if the predicate is as expected."""
        if predicate is None or not depth:
            return []
        opcode, _, operands, _ = self._outline.values[predicate]
        if opcode.startswith("setp"):
            left, right = map(self._value, operands)
            return [(test_of(opcode, expected), opcode.rpartition(".")[2], left, right)]
        if opcode in ("mov.pred", "not.pred", "and.pred" if expected else "or.pred"):
            expected = expected != (opcode == "not.pred")
            return [found for one in operands for found in self._comparisons(one, expected, depth - 1)]
        return []

    def _value(self, number: int) -> Linear:
        if number not in self._values:
            value = self._outline.values[number]
            self._depth += 1
            is_hidden = self._depth > DEEPEST or number in self._carried
            found = self._anything(value.block) if is_hidden else self._computed(value)
            self._depth -= 1
            self._values.setdefault(number, found)
        return self._values[number]

    def _anything(self, block: int, kind: str = "b64") -> Linear:
        return self._unknowns.new(*limits(kind), block)

    def _computed(self, value: Value) -> Linear:
        opcode, block, operands, detail = value
        if isinstance(detail, int):
            return Linear(detail)
        if opcode in ("word", "special") and detail in self._given:
            return self._at(0).between(*self._given[detail])  # pyright: ignore[reportArgumentType]
        if isinstance(detail, Word):
            return self._anything(block, f"u{8 * detail.size}")
        if isinstance(detail, range):
            return self._at(block).between(detail[0], detail[-1])
        if opcode == "unknown":
            return self._anything(block, str(detail))
        if opcode == "special" or opcode.endswith("pred") or opcode.startswith("setp"):
            return self._anything(block)
        if isinstance(detail, tuple):
            ways = list(map(self._facts_on, detail))
        elif opcode.startswith("selp"):
            facts = self._facts_on(block) or {}
            ways = [self._narrowed(facts, block, operands[2], expected) for expected in (True, False)]
        else:
            return self._at(block).result(opcode, [self._value(one) for one in operands])
        choices = [
            (self._value(one), way) for one, way in zip(operands, ways, strict=False) if way is not None
        ]
        if not choices:
            return self._anything(block)
        return self._at(block).either(choices, are_computed=opcode.startswith("selp"))


def _within_64_bits(ends: Range) -> Range:
    return ends if max(map(abs, ends)) <= 2**64 else limits("b64")


def _leaps(before: Range, after: Range) -> bool:
    """Whether an end has halved or doubled, or nearly, and is still within 64 bits."""
    sizes = [sorted((abs(old), abs(new))) for old, new in zip(before, after, strict=True)]
    return any(3 * small < 2 * large < 2**66 for small, large in sizes)
