"""Sums of integer unknowns with integer factors, and their bounds under linear inequalities."""

import math
from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

MOST_TRIES = 400  # Inequalities that one question may try. Past those, each unknown has only its own range.


class Linear(NamedTuple):
    constant: int
    terms: tuple[tuple[int, int], ...] = ()  # Each unknown's number and its factor, the newest last.

    def plus(self, other: "Linear | int", factor: int = 1) -> "Linear":
        if isinstance(other, int):
            return Linear(self.constant + factor * other, self.terms)
        terms = dict(self.terms)
        for unknown, own in other.terms:
            terms[unknown] = terms.get(unknown, 0) + factor * own
        kept = sorted(term for term in terms.items() if term[1])
        return Linear(self.constant + factor * other.constant, tuple(kept))

    def times(self, factor: int) -> "Linear":
        return Linear(0).plus(self, factor)

    def factor_of(self, unknown: "Linear") -> int:
        return dict(self.terms).get(unknown.terms[0][0], 0)

    @property
    def step(self) -> int:
        """Any two of its values differ by a multiple of this."""
        return math.gcd(*(factor for _, factor in self.terms))


# Sums that are known to be at most 0, by their newest unknown and whether they bound it from above.
Facts = Mapping[tuple[int, bool], tuple[Linear, ...]]


def with_facts(facts: Facts, more: Iterable[Linear]) -> Facts:
    found = dict(facts)
    for fact in (one for one in more if one.terms):
        unknown, factor = fact.terms[-1]
        found[unknown, factor > 0] = (*found.get((unknown, factor > 0), ()), fact)
    return found


class Unknowns:
    """They are numbered as they are made, and each is defined in terms of older ones."""

    def __init__(self) -> None:
        self.blocks: list[int] = []  # Where in the code each gets its value.
        self._definitions: dict[tuple[int, bool], tuple[Linear, ...]] = {}

    def new(self, low: int, high: int, block: int) -> Linear:
        made = Linear(0, ((len(self.blocks), 1),))
        self.blocks.append(block)
        self.define(made.plus(-high), Linear(low).plus(made, -1))
        return made

    def define(self, *facts: Linear) -> None:
        for key, more in with_facts({}, facts).items():
            self._definitions[key] = self._definitions.get(key, ()) + more

    def bounds(self, value: Linear, facts: Facts) -> tuple[int, int]:
        return -self.most(value.times(-1), facts), self.most(value, facts)

    def settled(self, value: Linear, facts: Facts) -> Linear:
        """With a constant for each unknown that the facts leave only one value."""
        for unknown, factor in value.terms:
            alone = Linear(0, ((unknown, 1),))
            low, high = self.bounds(alone, facts)
            value = value.plus(alone.plus(-low), -factor) if low == high else value
        return value

    def most(self, value: Linear, facts: Facts) -> int:
        """By Fourier-Motzkin elimination, from the newest unknown to the oldest."""
        tries = count()

        def most(value: Linear) -> int:
            if not value.terms:
                return value.constant
            unknown, factor = value.terms[-1]
            key, found = (unknown, factor > 0), list[int]()
            for fact in (*self._definitions[key], *facts.get(key, ())):
                if found and next(tries) >= MOST_TRIES:
                    break
                scale = abs(fact.terms[-1][1])
                found.append(most(value.times(scale).plus(fact, -abs(factor))) // scale)
            return min(found) - (min(found) - value.constant) % value.step

        return most(value)
