"""The jobs that a new user writes first: stencils, and sweeps with a cheap item."""

import math
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation, Sum, Sweep, add

f32 = np.float32


@dataclass(frozen=True)
class Params:
    n: int
    steps: int


def two_grids(update, fill, shape, over):
    """A simulation in which a step takes the grid u to v, and v back to u."""

    def there(at, step, s, p, out):
        update(s.u, s.v, at, p.n)

    def back(at, step, s, p, out):
        update(s.v, s.u, at, p.n)

    return Simulation(
        [Pass(there, over=over), Pass(back, over=over)],
        start=[Pass(fill, over=shape)],
        params=Params,
        state=lambda p: dict.fromkeys("uv", (f32, shape(p))),
        steps=lambda p: p.steps,
    )


def ripples(at, step, s, p, out):
    s.u[at] = s.v[at] = (at[0] * 7 + at[-1] * 13) % 100


def relax(a, b, at, n):
    i, j = at
    b[i, j] = f32(0.25) * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


def relax_3d(a, b, at, n):
    i, j, k = at
    b[i, j, k] = f32(1 / 6) * (
        a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k] + a[i, j, k - 1] + a[i, j, k + 1]
    )


heat = two_grids(relax, ripples, lambda p: (p.n,) * 2, lambda p: (range(1, p.n - 1),) * 2)
heat_3d = two_grids(relax_3d, ripples, lambda p: (p.n,) * 3, lambda p: (range(1, p.n - 1),) * 3)

# The D2Q9 lattice: each direction's step along a row, and its weight.
ALONG = (0, 1, 0, -1, 0, 1, -1, -1, 1)
WEIGHTS = tuple(f32(w) for w in (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4))


def shear(at, step, s, p, out):
    q, i, _ = at
    s.u[at] = WEIGHTS[q] * (1 + 0.1 * ALONG[q] * math.sin(i * 2 * math.pi / p.n))


def relaxed(f, weight, density, speed, energy):
    equilibrium = weight * density * (f32(1) + f32(3) * speed + f32(4.5) * speed * speed - energy)
    return f + f32(1.2) * (equilibrium - f)


def collide(a, b, at, n):
    i, j = at
    up, down, left, right = (i - 1) & (n - 1), (i + 1) & (n - 1), (j - 1) & (n - 1), (j + 1) & (n - 1)
    f0, f1, f2, f3, f4 = a[0, i, j], a[1, i, left], a[2, up, j], a[3, i, right], a[4, down, j]
    f5, f6, f7, f8 = a[5, up, left], a[6, up, right], a[7, down, right], a[8, down, left]
    density = f0 + f1 + f2 + f3 + f4 + f5 + f6 + f7 + f8
    ux, uy = (f1 - f3 + f5 - f6 - f7 + f8) / density, (f2 - f4 + f5 + f6 - f7 - f8) / density
    energy = f32(1.5) * (ux * ux + uy * uy)
    b[0, i, j] = relaxed(f0, WEIGHTS[0], density, f32(0), energy)
    b[1, i, j] = relaxed(f1, WEIGHTS[1], density, ux, energy)
    b[2, i, j] = relaxed(f2, WEIGHTS[2], density, uy, energy)
    b[3, i, j] = relaxed(f3, WEIGHTS[3], density, -ux, energy)
    b[4, i, j] = relaxed(f4, WEIGHTS[4], density, -uy, energy)
    b[5, i, j] = relaxed(f5, WEIGHTS[5], density, ux + uy, energy)
    b[6, i, j] = relaxed(f6, WEIGHTS[6], density, uy - ux, energy)
    b[7, i, j] = relaxed(f7, WEIGHTS[7], density, -ux - uy, energy)
    b[8, i, j] = relaxed(f8, WEIGHTS[8], density, ux - uy, energy)


lattice_boltzmann = two_grids(collide, shear, lambda p: (9, p.n, p.n), lambda p: (p.n, p.n))


def is_wanted(seed):
    """A few operations, as in a search of a random generator's seeds."""
    a = (seed * 0x5DEECE66D + 11) & (2**48 - 1)
    b = (a * 0x5DEECE66D + 11) & (2**48 - 1)
    return (a >> 36) == 1234 and (b >> 36) == 99


def try_seed(seed, p, out):
    if is_wanted(seed):
        add(out.found, 1)


def try_triple(at, p, out):
    try_seed(at[0] * 1000003 + at[1] * 1009 + at[2], p, out)


one_range = Sweep(try_seed, params=Params, items=lambda p: range(p.steps * p.n), totals={"found": Sum(int)})
nested = Sweep(
    try_triple,
    params=Params,
    items=lambda p: (range(p.steps), range(p.n), range(p.n)),
    totals={"found": Sum(int)},
)


def try_quadruple(at, p, out):
    a, b, c, d = at
    if a * a + b * b + c * c == d * d:
        add(out.found, 1)


def try_point(at, p, out):
    real, imaginary = -2 + 3 * at[1] / p.n, -1.5 + 3 * at[0] / p.n
    x = y = 0.0
    for _ in range(p.steps):
        x, y = x * x - y * y + real, 2 * x * y + imaginary
        if x * x + y * y > 4:
            return
    add(out.found, 1)


four_ranges = Sweep(
    try_quadruple, params=Params, items=lambda p: (range(p.n),) * 4, totals={"found": Sum(int)}
)
mandelbrot = Sweep(try_point, params=Params, items=lambda p: (range(p.n),) * 2, totals={"found": Sum(int)})
