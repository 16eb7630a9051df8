"""Carries what is known of the variables along every path of a function, and round its loops."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from .arithmetic import intervals
from .arithmetic.intervals import EXACT, INT32, INT64, UINT32, UINT64, ZERO, Interval, exactly
from .ir_internals import Step, TypedCode
from .values import (
    Iteration,
    Mixed,
    Number,
    Value,
    Variables,
    each_number,
    either,
    given_that,
    merged,
    of_type,
    unrelated,
)

# At a billion turns a second, this many take two years. So `steps += 1` needs no check in any loop.
MOST_TURNS = 2**56
# A bound that keeps moving goes on to the next of these.
_LOWS, _HIGHS = (
    (0, -1, INT32.low, -(2**62), INT64.low),
    (INT32.high, UINT32.high, 2**62, INT64.high, UINT64.high),
)
PATIENCE = 20_000  # After this many statements, a loop's variables are taken to hold anything.

Edges = dict[int, Variables]  # By the block that they lead to.


class Required(NamedTuple):
    """Where a variable must lie as a loop begins, or else an index within that would be out of bounds."""

    name: str
    allowed: Interval
    access: Step


class Flow:
    """`apply(step, variables)` changes the variables as one statement does. `required` is by a loop's head."""

    def __init__(
        self, code: TypedCode, apply: Callable[[Step, Variables], None], required: dict[int, list[Required]]
    ) -> None:
        self._code, self._apply, self._required, self._spent = code, apply, required, 0
        # For each loop: the variables to which each turn adds 1, as they are at its head.
        self.counters: dict[int, Variables] = {}

    def run(self) -> None:
        """The last time that each statement is applied, its variables hold all that they ever can."""
        first = next(iter(self._code.blocks))
        assert first not in self._code.loops
        self._region(self._code.blocks, first, {})

    def _region(self, labels: Collection[int], first: int, variables: Variables) -> Edges:
        """Gives the edges that leave these blocks, or go back to the first."""
        edges: Edges = {}
        for label in filter(labels.__contains__, self._code.blocks):
            if label == first:
                leaving = self._block(label, dict(variables))
            elif label in edges:
                leaving = (self._loop if label in self._code.loops else self._block)(label, edges.pop(label))
            else:
                continue
            for following, known in leaving:
                edges[following] = merged(edges.get(following), known)
        assert all(label == first or label not in labels for label in edges)
        return edges

    def _block(self, label: int, variables: Variables) -> Iterator[tuple[int, Variables]]:
        *steps, last = self._code.blocks[label]
        self._spent += len(steps)
        for step in (*steps, last):
            self._apply(step, variables)
        if last.kind == "jump":
            yield last.detail[0], variables
        elif last.kind == "branch":
            test = variables.get(last.operands[0])
            test = test if isinstance(test, Number) else Number(INT64)
            if test.range != ZERO:
                yield last.detail[0], given_that(variables, test.if_true)
            if ZERO.within(test.range):
                yield last.detail[1], given_that(variables, test.if_false)

    def _loop(self, head: int, entry: Variables) -> Iterator[tuple[int, Variables]]:
        labels = self._code.loops[head].blocks
        for name, allowed, _ in self._required.get(head, ()):
            if number := entry.get(name):
                entry = given_that(entry, ((number, number.range.meet(allowed) or allowed),))
        assigned = {step.target for label in labels for step in self._code.blocks[label]} & entry.keys()
        iterated = [
            entry.get(step.operands[0]) for step in self._code.blocks[head] if step.kind == "iternext"
        ]
        turns = min([MOST_TURNS, *(one.most for one in iterated if isinstance(one, Iteration))])
        guess, is_last = {name: entry[name] for name in assigned}, False
        while True:
            if self._spent > PATIENCE:
                guess = {name: of_type(_anything(guess[name]), self._code.types[name]) for name in assigned}
                is_last = True
            guess = {name: unrelated(value) for name, value in guess.items()}
            edges = self._region(labels, head, entry | guess)
            back = edges.pop(head, guess)
            reached = {name: _at_head(entry[name], guess[name], back.get(name), turns) for name in assigned}
            if is_last or reached == guess:
                break
            # Once a guess holds all that it leads to, so does what it leads to, and that is closer.
            is_last = all(either(guess[name], reached[name]) == guess[name] for name in assigned)
            guess = reached if is_last else {n: _widened(guess[n], reached[n]) for n in assigned}
        self.counters[head] = {n: one for n, one in guess.items() if _step(one, back.get(n)) == exactly(1)}
        before = _offsets_from_entry(entry, guess, back, turns)
        for label, variables in edges.items():
            yield label, {name: each_number(one, before) for name, one in variables.items()}


def _anything(like: Value) -> Value:
    """Any value, which is still one of Python's integers if it was."""
    if isinstance(like, tuple):
        return tuple(map(_anything, like))
    if isinstance(like, Mixed):
        return Mixed(INT64)
    return Number(intervals.ANY, like.is_plain) if isinstance(like, Number) else None


def _step(guess: Value, back: Value) -> Interval | None:
    """What one turn adds to a variable."""
    if not (isinstance(guess, Number) and isinstance(back, Number)):
        return None
    return back.offsets.get(next(iter(guess.offsets)))


def _drift(guess: Value, back: Value, turns: int) -> Interval | None:
    """How far a variable can move in the whole loop, if each turn only adds to it."""
    return (step := _step(guess, back)) and intervals.multiply(step, Interval(0, turns))


def _at_head(entry: Value, guess: Value, back: Value, turns: int) -> Value:
    both = either(entry, back)
    if isinstance(both, Number) and (drift := _drift(guess, back, turns)):
        return replace(both, range=both.range.meet(intervals.add(entry.range, drift)) or both.range)
    return both


def _widened(guess: Value, reached: Value) -> Value:
    if isinstance(guess, tuple) and isinstance(reached, tuple) and len(guess) == len(reached):
        return tuple(_widened(*pair) for pair in zip(guess, reached, strict=True))
    both = either(guess, reached)
    if isinstance(both, Mixed) and both != guess:
        has_grown = isinstance(guess, Mixed) and both.range != guess.range
        return Mixed(both.range.hull(EXACT) if has_grown else both.range)
    if not isinstance(both, Number):
        return both if both == guess else None
    low, high = both.range
    if low < guess.range.low:
        low = next(one for one in _LOWS if one <= low)
    if high > guess.range.high:
        high = next(one for one in _HIGHS if one >= high)
    return replace(both, range=Interval(low, high))


def _offsets_from_entry(
    entry: Variables, guess: Variables, back: Variables, turns: int
) -> Callable[..., Any]:
    """Ties a number that leaves the loop to those from before it, so that an outer loop sees its drift too."""
    earlier: dict[object, dict[object, Interval]] = {}
    for name, value in guess.items():
        if isinstance(entry[name], Number) and (drift := _drift(value, back.get(name), turns)):
            moved = {token: intervals.add(one, drift) for token, one in entry[name].offsets.items()}
            earlier[next(iter(value.offsets))] = moved

    def tied(number: Number) -> Number:
        further = {
            token: intervals.add(one, number.offsets[own])
            for own in earlier.keys() & number.offsets.keys()
            for token, one in earlier[own].items()
        }
        return replace(number, offsets={**further, **number.offsets}) if further else number

    return tied
