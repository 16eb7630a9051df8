"""Which indices of a pass, and which steps, are the likeliest to show a fault."""

import math
import random
from functools import reduce
from itertools import islice, product, zip_longest

from ...declaration.items import Items, length
from ...introspection.references import codes_in, references, users_functions
from .bound import PASSES_PER_STEP, BoundPass, BoundSimulation

# Of a campaign that may end early. Its `steps` is only a limit, near which the user's arithmetic need not hold.
LIKELY_STEPS = 2**20


def sample_of(bound: BoundSimulation, indices: Items, size: int) -> list[int]:
    """Boxes of neighbours at both ends and in the middle, indices a round number or a row apart, and some at random."""
    if indices.count <= size:
        return list(range(indices.count))
    lengths, numbers = [length(axis) for axis in indices.axes], []
    side = max(2, round((size / 6) ** (1 / len(lengths))))
    for half in range(3):
        ranges = [range(first := (n - min(n, side)) * half // 2, first + min(n, side)) for n in lengths]
        corners = islice(product(*ranges), size)
        numbers += [
            reduce(lambda flat, pair: flat * pair[0] + pair[1], zip(lengths, at, strict=True), 0)
            for at in corners
        ]
    extents = {
        n
        for variable in bound.state.values()
        for n in (*variable.shape, math.isqrt(math.prod(variable.shape)))
    }
    scalars = {value for value in (bound.params | bound.derived).values() if type(value) is int}
    apart = {*extents, *scalars, *(2**n for n in range(40)), *(10**n for n in range(12)), indices.count // 2}
    numbers += [start + distance for distance in sorted(apart) for start in (0, indices.count // 2 + side)]
    numbers += [indices.count // 2 + side, *map(random.Random(0).randrange, [indices.count] * (size // 2))]
    return sorted({number for number in numbers if 0 <= number < indices.count})


def later_passes(bound: BoundSimulation) -> list[int]:
    """The pass indices at which each Python pass may do what it does not in the first steps, the likeliest first."""
    each = [
        [(step + 1) * PASSES_PER_STEP + k for step in _later_steps(bound, one)]
        for k, one in enumerate(bound.passes)
        if one.indices and one.every
    ]
    return [index for alike in zip_longest(*each) for index in alike if index is not None]


def _later_steps(bound: BoundSimulation, one: BoundPass) -> list[int]:
    """Its last run, its first two, those around each integer that it names, and others at doubling intervals."""
    last = (min(bound.length, LIKELY_STEPS) if bound.may_end_early else bound.length) // one.every
    runs = [last, 1, 2, last - 1]
    runs += [number // one.every + after for number in _integers(bound, one) for after in (1, 2, 0)]
    runs += [2**n + after for n in range(2, last.bit_length()) for after in (0, 1)]
    return [run * one.every - 1 for run in dict.fromkeys(runs) if 1 <= run <= last]


def _integers(bound: BoundSimulation, one: BoundPass) -> list[int]:
    values = [*bound.params.values(), *bound.derived.values()]
    for function in users_functions(one.function):
        values += references(function).values()
        values += [constant for code in codes_in(function) for constant in code.co_consts]
    return sorted({value for value in values if type(value) is int}, reverse=True)
