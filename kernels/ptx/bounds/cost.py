"""The most that a thread can cost, in the cycles for which its warp holds one of a multiprocessor's four schedulers.

It counts every branch as taken, since a warp's lanes may take them all.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from ..addresses import Dimensions
from ..flow import Loop
from ..instructions import WARP_WIDE, callee
from ..syntax import BYTES, Function, Instruction
from .outline import Outline, Word
from .turns import Given, Range, most_turns

GLOBAL_ACCESS, SHARED_ACCESS, TRANSCENDENTAL, SLOW_DOUBLE = 16, 4, 8, 32
INTEGER_DIVISION = 32, 160  # Of up to 32 bits, and of 64.
LONGEST_SLEEP = 2**21  # A millisecond, which is the most that `nanosleep` takes.
FAST_DOUBLES = (60, 70, 80, 90, 100)
EXACT_PROOFS, MOST_PROOFS = 24, 2**12

# The assembler makes many instructions of each.
EXPANDED = {"div": 16, "rem": 16, "sqrt": 16, "rcp": 16}
_WEIGHTS: dict[str, int] = EXPANDED | dict.fromkeys(
    ("sin", "cos", "ex2", "lg2", "rsqrt", "tanh"), TRANSCENDENTAL
)
_WEIGHTS |= dict.fromkeys((*WARP_WIDE, "bar", "barrier"), SHARED_ACCESS)
_WEIGHTS |= {"nanosleep": LONGEST_SLEEP, "atom": 2 * GLOBAL_ACCESS, "red": 2 * GLOBAL_ACCESS, "": 0}


class Prices:
    """`functions` has those that are still called, none of which has a loop."""

    def __init__(self, architecture: int, functions: Mapping[str, Function]) -> None:
        self._double = 2 if architecture in FAST_DOUBLES else SLOW_DOUBLE
        self._of_call = cache(lambda name: sum(map(self.of, functions[name].instructions())))
        self._functions = functions

    def of(self, one: Instruction) -> float:
        operation, modifiers = one.operation, one.modifiers
        if operation in ("ld", "ldu", "st", "cp"):
            is_near = "shared" in modifiers or "local" in modifiers
            return (
                1
                if "param" in modifiers or "const" in modifiers
                else SHARED_ACCESS
                if is_near
                else GLOBAL_ACCESS
            )
        if callee(one) in self._functions:
            return self._of_call(callee(one))
        if operation in EXPANDED and modifiers[-1][0] in "su":
            return INTEGER_DIVISION[BYTES[modifiers[-1]] == 8]
        is_double = "f64" in modifiers and operation not in ("mov", "selp")
        return _WEIGHTS.get(operation, 1) * (self._double if is_double else 1)


class LongLoop(NamedTuple):
    loop: Loop
    cost: float  # Of one turn, with the short loops within it.


@dataclass
class CostBound:
    """Of one kernel, with blocks of one shape."""

    outline: Outline
    block: Dimensions
    _words: list[Word] = field(init=False)
    _proofs: dict[object, float] = field(default_factory=dict, compare=False)
    _first: list[int] = field(default_factory=list, compare=False)  # The words of the first launch.
    _varying: set[int] = field(default_factory=set, compare=False)

    def __post_init__(self) -> None:
        self._words = self.outline.words

    def of_launch(self, arguments: Sequence[bytes], grid: Dimensions) -> float:
        """A proof takes milliseconds. So after a few, each covers all values with as many bits as those that vary."""
        if not self.outline.loops:
            return self.outline.own_cost
        key = (*grid, *[arguments[number][at : at + size] for number, at, size in self._words])
        if (cost := self._proofs.get(key)) is not None:
            return cost
        values = [*grid, *(int.from_bytes(one, "little") for one in key[3:])]  # pyright: ignore
        self._first = self._first or values
        self._varying.update(at for at, value in enumerate(values) if value != self._first[at])
        widened = self._varying if len(self._proofs) >= EXACT_PROOFS else ()
        ranges = tuple(_alike(value) if at in widened else (value, value) for at, value in enumerate(values))
        if ranges not in self._proofs:
            given = self._given(ranges[:3], zip(self._words, ranges[3:], strict=True))
            turns = list(takewhile(math.isfinite, most_turns(self.outline, given)))
            self._proofs[ranges] = (
                self._turn_costs(turns)[-1] if len(turns) == len(self.outline.loops) else math.inf
            )
        if len(self._proofs) < MOST_PROOFS:
            self._proofs[key] = self._proofs[ranges]
        return self._proofs[ranges]

    def long_loops(
        self, loops: Sequence[Loop], grid: Sequence[Range], samples: Sequence[Sequence[bytes]], limit: float
    ) -> list[LongLoop]:
        """Those that may cost more than the limit, in a launch with the words in which all `samples` agree."""
        turns = list(most_turns(self.outline, self._given(grid, self._fixed(samples))))
        costs = self._turn_costs(turns)
        wholes = [count and count * cost for count, cost in zip(turns, costs, strict=False)]
        # Short loops may follow one another. Of those in one parent, as many are left alone as fit the limit together.
        is_long, spent = [False] * len(loops), defaultdict[int | None, float](float)
        for index in sorted(range(len(loops)), key=wholes.__getitem__):
            parent = self.outline.loops[index].parent
            spent[parent] += wholes[index]
            is_long[index] = spent[parent] > limit
        costs = self._turn_costs([0 if long else count for count, long in zip(turns, is_long, strict=True)])
        return [LongLoop(loop, cost) for loop, cost, long in zip(loops, costs, is_long, strict=False) if long]

    def is_fixed_by(self, samples: Sequence[Sequence[bytes]]) -> bool:
        """Whether they agree in all that the cost depends on."""
        return bool(samples) and len(self._fixed(samples)) == len(self._words)

    def _fixed(self, samples: Sequence[Sequence[bytes]]) -> list[tuple[Word, Range]]:
        seen = {
            word: {
                int.from_bytes(one[word.argument][word.offset :][: word.size], "little") for one in samples
            }
            for word in self._words
        }
        return [(word, (min(values), min(values))) for word, values in seen.items() if len(values) == 1]

    def _turn_costs(self, turns: Sequence[float]) -> list[float]:
        """Of one turn of each loop, and last of the whole kernel."""
        loops = self.outline.loops
        costs = [*(loop.own_cost for loop in loops), self.outline.own_cost]
        for index in reversed(range(len(loops))):
            parent = loops[index].parent
            costs[-1 if parent is None else parent] += turns[index] and turns[index] * costs[index]
        return costs

    def _given(self, grid: Sequence[Range], words: Iterable[tuple[Word, Range]]) -> Given:
        given: dict[Word | str, Range] = {"%laneid": (0, min(32, math.prod(self.block)) - 1)}
        for axis, threads, blocks in zip("xyz", self.block, grid, strict=True):
            given |= {f"%ntid.{axis}": (threads, threads), f"%tid.{axis}": (0, threads - 1)}
            given |= {f"%nctaid.{axis}": blocks, f"%ctaid.{axis}": (0, blocks[1] - 1)}
        return given | dict(words)


def _alike(value: int) -> Range:
    """The numbers with as many bits."""
    end = 2 ** value.bit_length()
    return end // 2, end - 1
