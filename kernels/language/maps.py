"""Maps: totals that are arrays. A cell is an int64 that counts units of the resolution, so cells add in any order."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..errors import ResultError, WorkloadError
from .totals import Sum, Total

MOST_CELLS = 2**27
CELL_BYTES = 8
MOST_UNITS = 2.0**63


def maps_among(totals: Mapping[str, Total]) -> dict[str, Sum]:
    maps = {name: total for name, total in totals.items() if isinstance(total, Sum) and total.shape}
    if (cells := sum(math.prod(total.shape) for total in maps.values())) > MOST_CELLS:
        raise WorkloadError(
            f"The totals with a `shape` have {cells:,} cells, and the limit is {MOST_CELLS:,}, which is 512 cubed."
        )
    return maps


def add_cells(name: str, total: Sum, a: NDArray[np.int64], b: NDArray[np.int64]) -> NDArray[np.int64]:
    summed = a + b
    if ((a ^ summed) & (b ^ summed)).min() < 0:
        raise overflowed(name, total)
    return summed


def overflowed(name: str, total: Sum) -> ResultError:
    return _overflow(f"A cell of the total {name} overflowed: it holds", total)


def step_overflowed(name: str, total: Sum) -> ResultError:
    cause = f"The step total {name} overflowed: over all its cells, the magnitudes that one step adds may sum"
    return _overflow(cause, total)


def _overflow(cause: str, total: Sum) -> ResultError:
    remedy = "Declare a coarser `resolution`" if total.resolution else "Add smaller values"
    return ResultError(
        f"{cause} up to {MOST_UNITS * (total.resolution or 1):.2g}. {remedy}, and start a new store."
    )
