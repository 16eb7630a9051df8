"""Every pair of a set of points: how their distances are spread, and which pairs nearly touch.

python -c "import numpy as np; np.save('points.npy', np.random.default_rng(0).random((20_000, 3)))"
slicewise run examples/closest_pairs.py pairs.zarr --input points=points.npy -p within=0.002
slicewise results pairs.zarr --csv
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from slicewise.kernels import Histogram, Min, Sum, Sweep, add, emit, keep_min, tally

BINS = 100


@dataclass(frozen=True)
class Params:
    points: NDArray[np.float64]  # An input: one row for each point.
    within: float = 0.001  # Pairs closer than this become records.
    bin_width: float = 0.02

    def __post_init__(self):
        if self.points.ndim != 2:
            raise ValueError(f"points needs two dimensions, and its shape is {self.points.shape}.")
        if not np.isfinite(self.points).all():
            raise ValueError("points holds NaN or infinity.")
        if not self.bin_width > 0:
            raise ValueError("bin_width must be above 0.")


def distance(points, i, j):
    squares = 0.0
    for axis in range(points.shape[1]):
        squares += (points[i, axis] - points[j, axis]) ** 2
    return math.sqrt(squares)


def visit(item, p, out):
    i, j = item
    if i >= j:
        return
    d = distance(p.points, i, j)
    add(out.length, d)
    keep_min(out.closest, d)
    tally(out.distances, int(min(d / p.bin_width, BINS - 1)))
    if d < p.within:
        emit(out, i, j, d)


def summary(results, p):
    pairs = results.totals["distances"].sum()
    return {"pairs": pairs, "mean_distance": results.totals["length"] / max(pairs, 1)}


workload = Sweep(
    visit,
    params=Params,
    items=lambda p: (range(len(p.points)), range(len(p.points))),
    totals={"length": Sum(float), "closest": Min(float), "distances": Histogram(BINS)},
    records={"i": np.int32, "j": np.int32, "distance": np.float64},
    summary=summary,
)
