"""What the host must know of a compiled kernel, and the arguments of each launch. It needs no Numba."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...declaration.workload import packed
from ...errors import Note
from ...faults import Caution, CodeFault
from ...language.maps import overflowed, step_overflowed
from ...language.state import Variable
from ...language.totals import Sum, Total
from .result_buffer import CHECK_BITS, FAILED_CHECK, OVERFLOWED, ResultLayout, TotalPlace


class LaunchArgs(NamedTuple):
    """A launch's arguments, after the addresses of its memory."""

    stop: int  # The item, step or pass index not to reach.
    # A sweep's most items, the nanoseconds of a lap of chains, or a simulation's first pass.
    shape_argument: int
    budget: int  # Nanoseconds for the launch.
    tile_time: int  # Nanoseconds for one tile.
    capacity: int  # How many records the buffer holds.


@dataclass(frozen=True)
class MapPlace:
    total: Sum
    number: int  # Counting from 1.
    offset: int  # In bytes.


@dataclass(frozen=True)
class StepMapPlace:
    total: Sum
    number: int  # Counting on from the campaign's maps.
    first: int  # Its first cell, in words from the step totals' result buffer.
    magnitudes: TotalPlace

    @property
    def size(self) -> int:
        return math.prod(self.total.shape)


@dataclass(frozen=True)
class KernelSpec:
    """What a back end and a launch loop must know of a kernel. The defaults are for a workload that has none."""

    floats: frozenset[int] = frozenset()  # The widths of those that the user's code computes with.
    totals: dict[str, Total] = field(default_factory=dict)
    columns: dict[str, np.dtype[Any]] = field(default_factory=dict)
    layout: ResultLayout = field(default_factory=lambda: ResultLayout.of({}, 1, 0))
    row_words: int = 0  # The width of the buffer for records, or 0 if it needs none.
    rows_per_call: int = 0  # The most rows from one call, where that is limited.
    width: int = 0  # The most threads that it could ever use.
    # Coordinates, which follow the inputs in memory.
    tables: dict[str, NDArray[Any]] = field(default_factory=dict)
    maps: dict[str, MapPlace] = field(default_factory=dict)
    state: dict[str, Variable] = field(default_factory=dict)
    offsets: dict[str, int] = field(default_factory=dict)  # Where each variable of the state starts.
    state_bytes: int = 0
    memory_bytes: int = 0  # The state, and the maps that follow it.
    control_words: int = 0
    thread_words: int = 0  # Further words of control for each thread.
    has_host_passes: bool = False
    block_size: int = 0  # The threads in a block of a GPU, or 0 for whatever fills it best.
    # Numbers of registers for a thread, each with the bytes that may then be spilled. The first that fits is taken.
    register_limits: tuple[tuple[int, int], ...] = ()
    whole_grid: bool = False  # Blocks wait for each other, so all must run at once.
    step_maps: dict[str, StepMapPlace] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    cautions: tuple[Caution, ...] = ()  # Of lines that may run only on the CPU.
    faults: tuple[CodeFault, ...] = ()
    # What each check of an integer says when it fails, and its number. It is filled in as the kernel is emitted.
    checks: dict[str, int] = field(default_factory=dict)

    def failed_check(self, results: NDArray[np.uint64], index: int) -> str:
        """Why an item, a lane or an index of a pass raised in the launch with this buffer, if a check is the cause."""
        owner, number = divmod(int(results[FAILED_CHECK]), 2**CHECK_BITS)
        return list(self.checks)[number - 1] if number and owner == ~index % 2 ** (64 - CHECK_BITS) else ""

    def check_maps(self, results: NDArray[np.uint64]) -> None:
        """Raises if the launch with this result buffer overflowed a map."""
        for name, place in (self.maps | self.step_maps).items():
            if results[OVERFLOWED] == place.number:
                raise (overflowed if isinstance(place, MapPlace) else step_overflowed)(name, place.total)


def input_offsets(inputs: Mapping[str, NDArray[Any]]) -> tuple[dict[str, int], int]:
    """Where each input starts in the one allocation that holds them all, and its size."""
    return packed({name: array.nbytes for name, array in inputs.items()})
