"""Runs the kernel of fifth_powers.cu as it is. It needs a GPU.

    slicewise run examples/fifth_powers.py powers.zarr
    slicewise results powers.zarr

This file does what that program's `main` does: it makes the arrays, and says how to launch the kernel.
"""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import KernelPass, Simulation


@dataclass(frozen=True)
class Params:
    limit: int = 5600


def arguments(s, p):
    return np.arange(p.limit + 1, dtype=np.uint64) ** 5, s.found


search = KernelPass(
    "fifth_powers.cu:search", grid=2048, block=128, args=arguments, defines=lambda p: {"LIMIT": p.limit}
)
workload = Simulation([search], params=Params, state={"found": (np.uint32, 1)}, steps=1)
