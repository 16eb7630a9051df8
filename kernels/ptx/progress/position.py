"""How far one paused thread has come. All turns of a loop are taken to last as long as each other."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..syntax import BYTES
from .counters import OUTSIDE, ExitTest, LoopCounters, SavedPlace
from .values import Number, Unknown, literal, result, typed

# An inner loop whose turns are not known counts as so many, where two loops are weighed against each other.
SOME_TURNS = 100
_NO_ANSWER = Unknown, ArithmeticError, ValueError, RecursionError

# The bytes at an offset from a parameter's number, a constant's name, or "" for global memory. It may raise `Unknown`.
Reader = Callable[[str, int, int], bytes]


class Share(NamedTuple):
    """The share done is at least `least`, and at most `doubt` more."""

    least: float
    doubt: float


NOT_KNOWN = Share(0, 1)


class _Count(NamedTuple):
    test: ExitTest
    first: Number
    step: Number
    turns: int


class ThreadPosition:
    """Of a thread in a loop. `specials` has such as its "%tid.x", and `words` are those that it saved."""

    def __init__(
        self, counters: LoopCounters, specials: Mapping[str, int], words: Sequence[int], read: Reader
    ) -> None:
        self._values, self._loops, self._specials, self._read = (
            counters.values,
            counters.loops,
            specials,
            read,
        )
        self._place: SavedPlace = counters.places[words[0] - 1]
        self._saved = {
            one.value: sum(word << 32 * n for n, word in enumerate(words[one.word :][: -(-one.size // 4)]))
            for one in self._place.saved
        }
        self._known: dict[int, Number] = {
            one.value: self._saved[one.value] for one in self._place.saved if one.counter < 0
        }
        self._counts: dict[int, _Count | None] = {}
        self._around = [self._place.loop]  # The loops that it is in, from the outermost.
        while (parent := self._loops[self._around[0]].parent) != OUTSIDE:
            self._around.insert(0, parent)

    def share(self) -> Share:
        least, doubt = 0.0, 1.0
        for number in self._around:
            if not (count := self._count(number)) or (done := self._turns_done(count, number)) is None:
                break
            self._known[count.test.counter] = count.first + done * count.step
            loop, own = self._loops[number], self._cost(number)
            earlier, later = (sum(map(self._cost, others)) for others in (loop.earlier, loop.later))
            whole = earlier + own + later
            least += doubt * (earlier + own * done / count.turns) / whole
            doubt *= own / count.turns / whole
        return Share(least, doubt)

    def _cost(self, number: int, turns_if_unknown: int = 0) -> float:
        """In instructions."""
        if number not in self._around and not all(map(self._may_hold, self._loops[number].gates)):
            return 0
        count = self._count(number)
        inner = (self._cost(n, SOME_TURNS) for n, one in enumerate(self._loops) if one.parent == number)
        turns = count.turns if count else turns_if_unknown
        return turns and turns * (self._loops[number].size + sum(inner))

    def _may_hold(self, gate: Sequence[int]) -> bool:
        with suppress(*_NO_ANSWER):
            return typed(self._value(gate[0]), "pred") == gate[1]
        return True

    def _count(self, number: int) -> _Count | None:
        """By the test that ends it soonest."""
        if number not in self._counts:
            counts = list[_Count]()
            for test in self._loops[number].tests:
                with suppress(*_NO_ANSWER):
                    counts.append(self._count_by(test, number))
            self._counts[number] = min(counts, key=lambda one: one.turns, default=None)
        return self._counts[number]

    def _count_by(self, test: ExitTest, loop: int) -> _Count:
        """It takes the counter and the comparison to be linear, and then sees whether the last turn bears that out."""
        opcode, (left, right, *_), *_ = self._values[test.comparison]
        kind, counter_kind = opcode.rpartition(".")[2], self._kind(test.following)
        first = typed(self._value(test.first), counter_kind)

        def step_from(counter: Number) -> Number:
            return _difference(
                self._value(test.following, loop, {test.counter: counter}), counter, counter_kind
            )

        def gap(turn: int) -> Number:
            known = {test.counter: first + turn * step}
            return typed(self._value(right, loop, known), kind) - typed(self._value(left, loop, known), kind)

        def stays(turn: int) -> bool:
            return bool(self._value(test.comparison, loop, {test.counter: first + turn * step})) == test.stays

        step = step_from(first)
        distance, closing = gap(0), _difference(gap(0), gap(1), kind)
        if opcode.startswith(("setp.eq", "setp.ne")) and kind[0] != "f":
            # The counter may wrap around on its way.
            distance, closing = typed(distance if closing > 0 else -distance, f"u{kind[1:]}"), abs(closing)
        last = max(0, int(distance // closing))
        last += stays(last)
        is_steady = math.isclose(step_from(first + last // 2 * step), step, rel_tol=1e-3)
        if stays(last) or not is_steady or (last and not stays(last - 1)):
            raise Unknown
        return _Count(test, first, step, max(1, last + (not test.is_first)))

    def _turns_done(self, count: _Count, loop: int) -> int | None:
        counter = count.test.counter
        for one in (one for one in self._place.saved if one.counter == counter):
            with suppress(*_NO_ANSWER):
                kind = self._kind(one.value)
                first, second = (
                    self._value(one.value, loop, {counter: count.first + turn * count.step})
                    for turn in (0, 1)
                )
                step = _difference(second, first, kind)
                # Counted from the middle, so that a difference of more than half the type's range keeps its sign.
                middle = count.turns // 2
                beyond = _difference(self._saved[one.value], typed(first, kind) + middle * step, kind)
                done = middle + round(beyond / step) + one.is_stale
                if -1 <= done <= 1.05 * count.turns + 1:  # Or its bounds were not what they seemed.
                    return min(max(done, 0), count.turns - 1)
        return None

    def _kind(self, number: int) -> str:
        """The type of a value, as far as a copy does not hide it."""
        opcode, operands, *_ = self._values[number]
        if opcode.startswith("mov.b") and "." in self._values[operands[0]].opcode:
            return self._kind(operands[0])
        if (kind := opcode.split(".")[-2 if opcode.startswith("cvt.") else -1]) not in BYTES:
            raise Unknown
        return kind

    def _value(
        self, number: int, loop: int | None = None, in_turn: dict[int, Number] | None = None
    ) -> Number:
        """`in_turn` has the values of one turn of this loop."""
        opcode, operands, text, own_loop = self._values[number]
        known = in_turn if in_turn and own_loop == loop else self._known
        if opcode == "choice":  # Only the way that was taken need be known.
            is_first = typed(self._value(operands[0], loop, in_turn), "pred")
            return self._value(operands[1 if is_first else 2], loop, in_turn)
        if number not in known:
            given = [self._value(one, loop, in_turn) for one in operands]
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


def _difference(a: Number, b: Number, kind: str) -> Number:
    """Of integers, the one that is nearest to 0 if they wrap around."""
    return typed(a, kind) - typed(b, kind) if kind[0] == "f" else typed(a - b, f"s{kind[1:]}")
