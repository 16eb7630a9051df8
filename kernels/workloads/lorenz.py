"""The largest Lyapunov exponent of the Lorenz system, with sigma = 10, rho = 28 and beta = 8/3.

Each lane follows one orbit and a tangent vector by fourth-order Runge-Kutta. The vector's growth over each
block of time is one sample of the exponent.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import Chains, Sum, add, normal, random_stream

SIGMA, RHO, BETA = 10.0, 28.0, 8.0 / 3.0
BLOCK_TIME = 10.0
SETTLING_BLOCKS = 4  # for the orbit to reach the attractor, and the vector its direction of fastest growth

Vector = tuple[float, float, float, float, float, float]


@dataclass(frozen=True)
class Params:
    lanes: int = 96
    steps: int = 1_300_000
    dt: float = 0.01
    seed: np.uint64 = np.uint64(0)  # noqa: RUF009

    def __post_init__(self) -> None:
        if not 1e-8 <= self.dt <= 0.05:
            raise ValueError(f"expected dt from 1e-8 to 0.05, not {self.dt}.")


def slope(q: Vector) -> Vector:
    x, y, z, u, v, w = q
    return (
        SIGMA * (y - x),
        x * (RHO - z) - y,
        x * y - BETA * z,
        SIGMA * (v - u),
        u * (RHO - z) - x * w - v,
        u * y + x * v - BETA * w,
    )


def moved(q: Vector, k: Vector, h: float) -> Vector:
    return (
        q[0] + h * k[0],
        q[1] + h * k[1],
        q[2] + h * k[2],
        q[3] + h * k[3],
        q[4] + h * k[4],
        q[5] + h * k[5],
    )


def runge_kutta(q: Vector, dt: float) -> Vector:
    a = slope(q)
    b = slope(moved(q, a, dt / 2))
    c = slope(moved(q, b, dt / 2))
    d = slope(moved(q, c, dt))
    return moved(moved(moved(moved(q, a, dt / 6), b, dt / 3), c, dt / 3), d, dt / 6)


def block_steps(dt: float) -> Any:
    return np.int32(BLOCK_TIME / dt + 0.5)


def start(lane: int, s: Any, p: Params, out: Any) -> None:
    stream = random_stream(p.seed, out)
    s.x, s.y, s.z = 8.0 * normal(stream), 8.0 * normal(stream), 24.0 + 8.0 * normal(stream)
    s.u = 1.0
    s.left = block_steps(p.dt)


def step(lane: int, n: int, s: Any, p: Params, out: Any) -> None:
    s.x, s.y, s.z, s.u, s.v, s.w = runge_kutta((s.x, s.y, s.z, s.u, s.v, s.w), p.dt)
    s.left = np.int32(s.left - 1)  # Without the cast, each step would test for overflow.
    if s.left == 0:
        s.left = block_steps(p.dt)
        length = math.sqrt(s.u * s.u + s.v * s.v + s.w * s.w)
        s.u, s.v, s.w = s.u / length, s.v / length, s.w / length
        if n >= SETTLING_BLOCKS * s.left:
            exponent = math.log(length) / (s.left * p.dt)
            add(out.blocks, 1)
            add(out.exponents, exponent)
            add(out.exponent_squares, exponent * exponent)


def summary(results: Any, p: Params) -> dict[str, float]:
    """The error errs on the safe side: a block's luck is partly undone by the next."""
    blocks = results.totals["blocks"]
    mean = results.totals["exponents"] / blocks if blocks else math.nan
    if blocks < 2:
        return {"exponent": mean, "exponent_error": math.nan}
    variance = max(0.0, results.totals["exponent_squares"] / blocks - mean * mean)
    return {"exponent": mean, "exponent_error": math.sqrt(variance / (blocks - 1))}


workload = Chains(
    start,
    step,
    params=Params,
    lanes=lambda p: p.lanes,
    steps=lambda p: p.steps,
    state={**dict.fromkeys("xyzuvw", float), "left": np.int32},
    totals={"blocks": Sum(int), "exponents": Sum(float), "exponent_squares": Sum(float)},
    summary=summary,
    extend="steps",
    version=1,
)
