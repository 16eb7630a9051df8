"""Stencils of integers that treat the edges of their grid in each of the usual ways. One is light, and one is not."""

from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation


@dataclass(frozen=True)
class Params:
    rows: int
    columns: int
    steps: int = 3


def shape(p):
    return p.rows, p.columns


def fill(at, step, s, p, out):
    s.u[at] = (at[0] * 31 + at[1] * at[1]) % 251


def blur(at, step, s, p, out):
    i, j = at
    total = count = 0
    for y in range(i - 2, i + 3):
        for x in range(j - 2, j + 3):
            if 0 <= y < p.rows and 0 <= x < p.columns:
                total, count = total + s.u[y, x], count + 1
    s.v[at] = total + count & 255


def shift(at, step, s, p, out):
    """It reaches as far as the interior's margin, and one cell further."""
    i, j = at
    wrapped = s.v[i - 4, j] + 2 * s.v[(i + 5) % p.rows, (j + 4) % p.columns]
    s.u[at] = wrapped + 3 * s.v[min(i + 4, p.rows - 1), max(j - 5, 0)] & 255


workload = Simulation(
    [Pass(blur, over=shape), Pass(shift, over=shape)],
    start=[Pass(fill, over=shape)],
    params=Params,
    state=lambda p: dict.fromkeys("uv", (np.int32, shape(p))),
    steps=lambda p: p.steps,
)


def model(p):
    i, j = np.indices(shape(p))
    u = (i * 31 + j * j) % 251
    for _ in range(p.steps):
        v = np.lib.stride_tricks.sliding_window_view(np.pad(u + 1, 2), (5, 5)).sum(axis=(2, 3)) & 255
        clamped = v[np.minimum(i + 4, p.rows - 1), np.maximum(j - 5, 0)]
        u = np.roll(v, 4, 0) + 2 * np.roll(v, (-5, -4), (0, 1)) + 3 * clamped & 255
    return u
