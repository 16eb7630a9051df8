"""Each item emits a record of 16 bytes, and does next to nothing else."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Sweep, emit


@dataclass(frozen=True)
class Params:
    stop: int


def visit(n, p, out):
    emit(out, n, np.uint64(n) * np.uint64(0x9E3779B97F4A7C15))


workload = Sweep(visit, params=Params, items=lambda p: range(p.stop), records={"n": np.int64, "x": np.uint64})
