"""The kernel of programs_2_fields.py, long enough for a real GPU to pause in. Never edit it: a store depends on it."""

import numpy as np
from slicewise.kernels import KernelPass, Simulation

ROUNDS = 200_000

walk = KernelPass(
    "programs_2_fields.cu:walk",
    grid=3,
    block=2,
    args=lambda step, s, p: (s.walkers, step, ROUNDS, -1),
    to_symbols=lambda s, p: {"multiplier": 7},
)
kernel = Simulation(
    [walk], state={"walkers": (np.dtype([("x", "u4"), ("visits", "i2")], align=True), 6)}, steps=2
)
