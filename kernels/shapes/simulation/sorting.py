"""`SortPass`: a counting sort of particles into cells, made of ordinary passes.

    count each cell's particles  ->  sum the counts, which gives each cell's end  ->  fill each cell from its end
    ->  sort each cell, since its particles arrived in any order

It works in place, so a checkpoint holds nothing for it but its results.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ...declaration.items import Items
from ...declaration.workload import Given
from ...errors import WorkloadError, suggest
from ...language.outputs import local_array
from ...language.state import Variable
from ...python.transforms.stand_ins import ATOMICS
from .bound import BoundPass

atomic_add = ATOMICS["add"]
BATCH = 16


@dataclass(frozen=True, eq=False)
class SortPass:
    """Sorts particles into cells. Its arguments name arrays of the state, whose lengths give the sizes.

    Afterwards cell `c` holds the particles `s.order[s.starts[c] : s.starts[c + 1]]`, in rising order.

    Args:
        keys: The cell of each particle, which an earlier pass has written.
        order: Takes the particles' numbers, cell by cell.
        starts: Takes where each cell begins in `order`, and last the number of particles.
        every: As for a `Pass`.
    """

    keys: str
    _: KW_ONLY
    order: str
    starts: str
    every: Given[int] = 1

    def __post_init__(self) -> None:
        names = self.keys, self.order, self.starts
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            raise WorkloadError(
                'A SortPass names three different arrays, like SortPass("cell", order="order", starts="starts").'
            )


def sorting_passes(sort: SortPass, state: Mapping[str, Variable], every: int) -> list[BoundPass]:
    """Stores depend on their names and sizes, and the random streams of later passes on their number."""
    _check_arrays(sort, state)
    names = sort.keys, sort.order, sort.starts
    keys, order, starts = map(list(state).index, names)
    particles, cells = state[sort.keys].shape[0], state[sort.starts].shape[0] - 1
    # The counts are summed within groups of this many, and then between groups.
    group = math.isqrt(cells) + 1
    outside = (
        f"s.{sort.keys} holds a cell outside 0 to {cells - 1}, the last that s.{sort.starts} has room for"
    )

    def clear(cell: Any, step: Any, s: Any, p: Any, out: Any) -> None:
        s[starts][cell] = 0

    def count(particle: Any, step: Any, s: Any, p: Any, out: Any) -> None:
        cell = np.int64(s[keys][particle])
        if not 0 <= cell < cells:
            raise IndexError(outside)
        atomic_add(s[starts], cell, 1)

    def sum_within(first: Any, step: Any, s: Any, p: Any, out: Any) -> None:
        _accumulate(s[starts], first, min(first + group, cells + 1), 1)

    def sum_between(_: Any, step: Any, s: Any, p: Any, out: Any) -> None:
        _accumulate(s[starts], group - 1, cells + 1, group)

    def add_earlier(cell: Any, step: Any, s: Any, p: Any, out: Any) -> None:
        if cell >= group and (cell + 1) % group:
            s[starts][cell] += s[starts][cell - cell % group - 1]

    def place(turn: Any, step: Any, s: Any, p: Any, out: Any) -> None:
        particle = particles - 1 - turn  # So a cell is as nearly in order as the turns were.
        cell = np.int64(s[keys][particle])
        if 0 <= cell < cells:  # A launch that is already queued goes on after `count` has raised.
            s[order][_take_last(s[starts], cell)] = particle

    def sort_cell(cell: Any, step: Any, s: Any, p: Any, out: Any) -> None:
        _shell_sort(s[order], np.int64(s[starts][cell]), np.int64(s[starts][cell + 1]))

    stages = {
        clear: range(cells + 1),
        count: range(particles),
        sum_within: range(0, cells + 1, group),
        sum_between: range(1),
        add_earlier: range(cells + 1),
        place: range(particles),
        sort_cell: range(cells),
    }
    for function in stages:
        # Slicewise's own functions are not looked into, so these tell the fingerprint and the race finder.
        function.__name__ = f"{function.__name__} of SortPass({', '.join(names)})"
        vars(function)["arrays"] = {sort.order, sort.starts}
    return [BoundPass(function, Items.of(over), every) for function, over in stages.items()]


def _take_last(ends: Any, cell: Any) -> Any:
    """In a pass itself, this would draw the warning that its result depends on the order of the threads."""
    return atomic_add(ends, cell, -1) - 1


def _accumulate(values: Any, first: Any, end: Any, stride: Any) -> None:
    """It loads a batch before it stores any of it, or each load would wait for the last."""
    total, batch = 0, local_array(BATCH, np.int64)
    for start in range(first, end, BATCH * stride):
        for n in range(BATCH):
            batch[n] = values[np.uint64(min(start + n * stride, end - 1))]
        for n in range(BATCH):
            total += batch[n]
            if start + n * stride < end:
                values[np.uint64(start + n * stride)] = total


def _shell_sort(values: Any, first: Any, end: Any) -> None:
    gap = 1
    while gap < (end - first) // 9:
        gap = 3 * gap + 1
    while gap:
        for index in range(first + gap, end):
            value, hole = values[index], index
            while hole - gap >= first and values[hole - gap] > value:
                values[hole] = values[hole - gap]
                hole -= gap
            values[hole] = value
        gap //= 3


def _check_arrays(sort: SortPass, state: Mapping[str, Variable]) -> None:
    for name in (sort.keys, sort.order, sort.starts):
        if name not in state:
            raise WorkloadError(f"A SortPass names {name}, which is not in the state. {suggest(name, state)}")
        dtype, shape = state[name]
        if dtype not in (np.int32, np.int64) or len(shape) != 1:
            raise WorkloadError(
                f"A SortPass takes arrays of np.int32 or np.int64 with one axis, and {name} is {dtype} with the "
                f"shape {shape}."
            )
    (particles,), (places,), (starts,) = (state[name].shape for name in (sort.keys, sort.order, sort.starts))
    if places != particles:
        raise WorkloadError(
            f"{sort.keys} has {particles:,} particles, and {sort.order} has room for {places:,}. Give them one length."
        )
    if starts < 2:
        raise WorkloadError(
            f"{sort.starts} has room for no cell. Make it one longer than the number of cells."
        )
    for name in (sort.order, sort.starts):
        if particles > np.iinfo(state[name].dtype).max:
            raise WorkloadError(f"{name} cannot count {particles:,} particles. Make it np.int64.")
