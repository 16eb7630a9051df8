"""Finds indices of one pass that touch the same cell, by running a sample of them in plain Python."""

import linecache
import math
import random
from collections import namedtuple
from collections.abc import Iterator
from functools import reduce
from itertools import islice, product
from types import SimpleNamespace
from typing import Any

from ...declaration.items import Items, length
from ...errors import users_traceback
from ...interpreter.outputs import Out, plain_params
from ...source.references import attributes_read
from .bound import MOST_DRAWS, PASSES_PER_STEP, BoundSimulation, first_pass, next_due_pass
from .watching import UNKNOWN, Cells, Conflict, Undecided, UnknownMap, WatchedArray

STEPS = 2  # Enough to see both halves of a scheme that alternates.


def find_races(bound: BoundSimulation, size: int) -> Iterator[str]:
    """Run about `size` indices of each pass, through the start and the first steps."""
    cells = {name: Cells(*variable) for name, variable in bound.state.items()}
    every = tuple(one.every for one in bound.passes)
    pass_index, stop = next_due_pass(0, every), first_pass(min(STEPS, bound.length))
    while pass_index < stop:
        yield from _watch(bound, cells, pass_index, size)
        pass_index = next_due_pass(pass_index + 1, every)
    for k, one in enumerate(bound.passes):  # Those that come later meet a state of which nothing is known.
        for steps in (one.every, 2 * one.every):  # Twice, since only then can its random numbers repeat.
            if STEPS < steps <= bound.length:
                unknown = {name: Cells(*variable, others=UNKNOWN) for name, variable in bound.state.items()}
                yield from _watch(bound, unknown, steps * PASSES_PER_STEP + k, size)


def _watch(bound: BoundSimulation, cells: dict[str, Cells], pass_index: int, size: int) -> Iterator[str]:
    one, step = bound.passes[pass_index % PASSES_PER_STEP], pass_index // PASSES_PER_STEP - 1
    s = namedtuple("State", cells)(*map(WatchedArray, cells.values()))  # pyright: ignore
    p, finished, where = plain_params(bound), set(), f"the pass {one.function.__name__}, at step {step}"
    for number in _sample(bound, one.indices, size) if one.indices else ():
        index, out = one.indices[number], Out(bound, "", step)  # pyright: ignore[reportOptionalSubscript]
        for name, total in bound.step_totals.items():
            value = UnknownMap(shape[0]) if (shape := getattr(total, "shape", ())) else UNKNOWN
            setattr(out, name, SimpleNamespace(value=value, add=_ignore, keep_max=_ignore, keep_min=_ignore))
        for array in cells.values():
            array.index = index
        try:
            out._call(one.function, index, step, s, p, stream=(number, pass_index * MOST_DRAWS))
            finished.add(index)
        except (IndexError, UnboundLocalError) as error:
            if not any(array.conflict for array in cells.values()):
                yield f"In plain Python, index {index} of {where}, fails:\n{users_traceback(error)}"
            break
        except (Undecided, Exception):
            continue  # Compiled code may rightly go on where Python raises, as at a division by zero.
    is_whole = one.indices and len(finished) == one.indices.count
    # A host pass is not run, and may reach any array. A pass may also reach one by its position in `s`.
    named = attributes_read(one.function) | vars(one.function).get("arrays", set()) if one.indices else cells
    for name, array in cells.items():
        if array.conflict:
            yield _describe(name, where, array.conflict)
        array.end_pass(None if is_whole or not (name in named or array.touched) else finished)


def _sample(bound: BoundSimulation, indices: Items, size: int) -> list[int]:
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


def _describe(name: str, where: str, conflict: Conflict) -> str:
    lines = [f"There is a race on s.{name}[{', '.join(map(str, conflict.cell))}] in {where}:"]
    for access in (conflict.first, conflict.second):
        lines.append(f"  index {access.index} {access.kind} it, at {access.file}, line {access.line}:")
        lines.append(f"    {linecache.getline(access.file, access.line).strip()}")
    remedy = (
        "Write to a second array, split the pass in two, add to a total, or count with cuda.atomic.add. To add into "
        "the cells of a grid, declare a Sum with a `shape` among the step_totals, and write add(out.NAME, cell, value)."
    )
    return "\n".join([*lines, f"Indices run at once, so the result would depend on their timing. {remedy}"])


def _ignore(*values: Any) -> None:
    pass
