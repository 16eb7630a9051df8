"""What a device reports of its launches. These cross from the worker, so they need no Numba."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .totals import Parts


@dataclass(frozen=True)
class SlowTile:
    """A tile that alone outlasted the launch budget."""

    indices: range
    seconds: float


@dataclass(frozen=True)
class Batch:
    """The results of a few consecutive launches."""

    done: range
    totals: Parts
    records: list[dict[str, NDArray[Any]]]  # Blocks of rows, in order, each by column.
    launches: list[tuple[int, int]]  # When each began and ended, in nanoseconds on the device's clock.
    slow: SlowTile | None
