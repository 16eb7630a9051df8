"""Sweeps that call a function in CUDA C, and a pass of which one index outlasts a launch."""

import math
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import CFunction, Pass, Simulation, Sum, Sweep, add

f32 = np.float32
is_prime = CFunction("../../examples/wieferich.cu:is_prime")
is_rare = CFunction("hashing.cuh:is_rare")


@dataclass(frozen=True)
class Params:
    stop: int = 2**32
    bodies: int = 131_072
    steps: int = 25


def count(n, p, out):
    if is_prime(n):
        add(out.primes, 1)


def count_hashes(n, p, out):
    if is_rare(n):
        add(out.found, 1)


def scatter(i, step, s, p, out):
    for k in range(3):
        s.x[i, k] = math.sin(i * (k + 1.37))


def kick(i, step, s, p, out):
    ax = ay = az = f32(0)
    px, py, pz = s.x[i, 0], s.x[i, 1], s.x[i, 2]
    for j in range(p.bodies):
        dx, dy, dz = s.x[j, 0] - px, s.x[j, 1] - py, s.x[j, 2] - pz
        r2 = dx * dx + dy * dy + dz * dz + f32(0.01)
        w = f32(1) / (r2 * math.sqrt(r2))
        ax, ay, az = ax + dx * w, ay + dy * w, az + dz * w
    s.v[i, 0] += ax * f32(1e-8)
    s.v[i, 1] += ay * f32(1e-8)
    s.v[i, 2] += az * f32(1e-8)


def drift(i, step, s, p, out):
    for k in range(3):
        s.x[i, k] += s.v[i, k] * f32(1e-3)


primes = Sweep(count, items=lambda p: range(p.stop), params=Params, totals={"primes": Sum(int)})
hashes = Sweep(count_hashes, items=lambda p: range(p.stop), params=Params, totals={"found": Sum(int)})
n_body = Simulation(
    [Pass(one, over=lambda p: p.bodies) for one in (kick, drift)],
    start=[Pass(scatter, over=lambda p: p.bodies)],
    params=Params,
    state=lambda p: dict.fromkeys("xv", (f32, (p.bodies, 3))),
    steps=lambda p: p.steps,
)
