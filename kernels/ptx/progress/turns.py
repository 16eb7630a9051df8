"""How many turns the loops of one thread take, and what they cost."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

from ..syntax import BYTES
from .counters import OUTSIDE, ExitTest, LoopCounters
from .values import Number, Unknown, literal, result, typed

MOST_STEPPED = 64  # A counter with unequal steps, such as one that is halved, is followed for so many turns.
NO_ANSWER = Unknown, ArithmeticError, ValueError, RecursionError

# The bytes at an offset from a parameter's number, a constant's name, or "" for global memory. It may raise `Unknown`.
Reader = Callable[[str, int, int], bytes]


class TooCostly(Exception):
    """An `Allowance` is spent."""


@dataclass
class Allowance:
    """How many more values may be computed. Nested loops would otherwise take any number."""

    left: int

    def spend(self) -> None:
        self.left -= 1
        if self.left < 0:
            raise TooCostly


class Work(NamedTuple):
    instructions: float
    is_open: bool = False  # Whether it may be any amount more, since a loop has no count.


class Count(NamedTuple):
    test: ExitTest
    first: Number
    step: Number
    turns: int


class ThreadLoops:
    """`specials` has such as the thread's "%tid.x", and `known` any values that it has saved."""

    def __init__(
        self,
        counters: LoopCounters,
        specials: Mapping[str, int],
        read: Reader,
        allowance: Allowance,
        known: Mapping[int, Number] = {},
    ) -> None:
        self._values, self._loops, self._allowance = counters.values, counters.loops, allowance
        self._specials, self._read, self._known = specials, read, dict(known)

    def cost_inside(self, parent: int = OUTSIDE) -> Work:
        """That of one turn of this loop, or of the whole thread."""
        inner = self.cost_of([n for n, one in enumerate(self._loops) if one.parent == parent])
        return Work(inner.instructions + (parent != OUTSIDE and self._loops[parent].size), inner.is_open)

    def cost_of(self, numbers: Sequence[int]) -> Work:
        """That of those of these loops that the thread may enter."""
        costs = [self.cost(one) for one in numbers if all(map(self._may_hold, self._loops[one].gates))]
        return Work(sum(one.instructions for one in costs), any(one.is_open for one in costs))

    def cost(self, number: int) -> Work:
        """Its middle turn stands for all."""
        if count := self.count(number):
            turns, turn = count.turns, self.in_turn(number, count.turns // 2).cost_inside(number)
        else:
            turns, turn = self._stepped_turns(number), self.cost_inside(number)
        is_open = turn.is_open or (not turns and turn.instructions > 0)
        return Work(float(turns or 1) * turn.instructions, is_open)  # NumPy's integers would overflow.

    def in_turn(self, number: int, turn: int, saved: Mapping[int, Number] = {}) -> Self:
        """The same thread in this turn of a loop. What it knew of any other turn is forgotten."""
        other, inside = copy.copy(self), {number}
        for n, one in enumerate(self._loops):
            inside |= {n} if one.parent in inside else set()
        other._known = {n: value for n, value in self._known.items() if self._values[n].loop not in inside}
        other._known |= {n: value for n, value in saved.items() if self._values[n].loop == number}
        for counter, start, following in self._loops[number].counters:
            with suppress(*NO_ANSWER):
                first = typed(self.value(start), self.kind(following))
                step = self._step(counter, following, first)
                if math.isclose(
                    self._step(counter, following, first + (turn + 1) * step), step, rel_tol=1e-3
                ):
                    other._known[counter] = first + turn * step
        return other

    def count(self, number: int) -> Count | None:
        """By the test that ends it soonest. If any test cannot be followed, the loop may end at any time."""
        with suppress(*NO_ANSWER):
            counts = [self._count_by(test, number) for test in self._loops[number].tests]
            return min(counts, key=lambda one: one.turns, default=None)
        return None

    def _stepped_turns(self, number: int) -> int | None:
        for test in self._loops[number].tests:
            if self._is_long(test, number):
                continue
            with suppress(*NO_ANSWER):
                counter = self.value(test.first)
                for turns in range(1, MOST_STEPPED + 1):
                    if bool(self.value(test.comparison, number, {test.counter: counter})) != test.stays:
                        return turns
                    counter = self.value(test.following, number, {test.counter: counter})
            if (
                self._is_few(test.first)
                and self._values[self._values[test.comparison].operands[1]].text == "0"
            ):
                return 1  # It counts down the turns that are left over by unrolling.
        return None

    def _is_long(self, test: ExitTest, loop: int) -> bool:
        """Whether the test lets a counter with equal steps go on past `MOST_STEPPED` turns, without following each."""
        with suppress(*NO_ANSWER):
            return self._count_by(test, loop).turns > MOST_STEPPED
        with suppress(*NO_ANSWER):
            first = typed(self.value(test.first), self.kind(test.following))
            step = self._step(test.counter, test.following, first)
            far = first + MOST_STEPPED * step
            is_steady = step > 0 and self._step(test.counter, test.following, far) == step
            is_bound = not self._values[test.comparison].opcode.startswith(("setp.eq", "setp.ne"))
            return (
                is_steady
                and is_bound
                and bool(self.value(test.comparison, loop, {test.counter: far})) == test.stays
            )
        return False

    def _is_few(self, number: int) -> bool:
        """Whether a mask keeps a value small, whatever it is."""
        opcode, operands, *_ = self._values[number]
        if opcode.startswith(("mov", "neg")):
            return self._is_few(operands[0])
        return opcode.startswith("and.b") and self._values[operands[1]].text in ("1", "3", "7", "15")

    def _step(self, counter: int, following: int, start: Number) -> Number:
        after = self.value(following, self._values[counter].loop, {counter: start})
        return difference(after, start, self.kind(following))

    def _may_hold(self, gate: Sequence[int]) -> bool:
        with suppress(*NO_ANSWER):
            return typed(self.value(gate[0]), "pred") == gate[1]
        return True

    def _count_by(self, test: ExitTest, loop: int) -> Count:
        """It takes the counter and the comparison to be linear, and then sees whether the last turn bears that out."""
        opcode, (left, right, *_), *_ = self._values[test.comparison]
        kind, counter_kind = opcode.rpartition(".")[2], self.kind(test.following)
        first = typed(self.value(test.first), counter_kind)

        def gap(turn: int) -> Number:
            known = {test.counter: first + turn * step}
            return typed(self.value(right, loop, known), kind) - typed(self.value(left, loop, known), kind)

        def stays(turn: int) -> bool:
            return bool(self.value(test.comparison, loop, {test.counter: first + turn * step})) == test.stays

        step = self._step(test.counter, test.following, first)
        distance, closing = gap(0), difference(gap(0), gap(1), kind)
        if opcode.startswith(("setp.eq", "setp.ne")) and kind[0] != "f":
            # The counter may wrap around on its way.
            distance, closing = typed(distance if closing > 0 else -distance, f"u{kind[1:]}"), abs(closing)
        last = max(0, int(distance // closing))
        last += stays(last)
        is_steady = math.isclose(
            self._step(test.counter, test.following, first + last // 2 * step), step, rel_tol=1e-3
        )
        if stays(last) or not is_steady or (last and not stays(last - 1)):
            raise Unknown
        return Count(test, first, step, max(1, last + (not test.is_first)))

    def kind(self, number: int) -> str:
        """The type of a value, as far as a copy does not hide it."""
        opcode, operands, *_ = self._values[number]
        if opcode.startswith("mov.b") and "." in self._values[operands[0]].opcode:
            return self.kind(operands[0])
        if (kind := opcode.split(".")[-2 if opcode.startswith("cvt.") else -1]) not in BYTES:
            raise Unknown
        return kind

    def value(self, number: int, loop: int | None = None, in_turn: dict[int, Number] | None = None) -> Number:
        """`in_turn` has the values of one turn of this loop."""
        opcode, operands, text, own_loop = self._values[number]
        known = in_turn if in_turn and own_loop == loop else self._known
        if opcode == "choice":  # Only the way that was taken need be known.
            is_first = typed(self.value(operands[0], loop, in_turn), "pred")
            return self.value(operands[1 if is_first else 2], loop, in_turn)
        if number not in known:
            self._allowance.spend()
            given = [self.value(one, loop, in_turn) for one in operands]
            if opcode == "text":
                known[number] = self._specials[text] if text in self._specials else literal(text)
            elif opcode.startswith("ld."):
                known[number] = self._loaded(opcode.split("."), text, int(sum(given)))
            else:
                known[number] = result(opcode, given)
        return known[number]

    def _loaded(self, words: list[str], name: str, offset: int) -> Number:
        """As memory is now, which is taken to be as it was."""
        if {"shared", "local"} & set(words) or bool(name) != bool({"param", "const"} & set(words)):
            raise Unknown
        return typed(int.from_bytes(self._read(name, offset, BYTES[words[-1]]), "little"), words[-1])


def difference(a: Number, b: Number, kind: str) -> Number:
    """Of integers, the one that is nearest to 0 if they wrap around."""
    return typed(a, kind) - typed(b, kind) if kind[0] == "f" else typed(a - b, f"s{kind[1:]}")
