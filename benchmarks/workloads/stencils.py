"""Stencils and an N-body sum, written as a new user would. baselines/stencils.cu has each pass as a plain kernel."""

import math
from dataclasses import dataclass

import numpy as np
from slicewise.kernels import Pass, Simulation

f32 = np.float32


@dataclass(frozen=True)
class Params:
    n: int
    steps: int


def on_grid(passes, fill, names, dtype=f32, axes=2):
    def shape(p):
        return (p.n,) * axes

    return Simulation(
        [Pass(one, over=shape) for one in passes],
        start=[Pass(fill, over=shape)],
        params=Params,
        state=lambda p: dict.fromkeys(names.split(), (dtype, shape(p))),
        steps=lambda p: p.steps,
    )


def there_and_back(update):
    def there(at, step, s, p, out):
        update(s.u, s.v, at, p.n)

    def back(at, step, s, p, out):
        update(s.v, s.u, at, p.n)

    return there, back


def ripples(at, step, s, p, out):
    s.u[at] = (at[0] * 7 + at[-1] * 13) % 100 / 100


def magnetic(at, step, s, p, out):
    i, j = at
    if j + 1 < p.n:
        s.hx[i, j] -= f32(0.5) * (s.u[i, j + 1] - s.u[i, j])
    if i + 1 < p.n:
        s.hy[i, j] += f32(0.5) * (s.u[i + 1, j] - s.u[i, j])


def electric(at, step, s, p, out):
    i, j = at
    if i > 0 and j > 0:
        s.u[i, j] += f32(0.5) * (s.hy[i, j] - s.hy[i - 1, j] - s.hx[i, j] + s.hx[i, j - 1])


fdtd = on_grid([magnetic, electric], ripples, "u hx hy")


def leap(now, other, at, n):
    """The wave equation, to fourth order in space. `other` holds the last values, and takes the next."""
    i, j = at
    if 2 <= i < n - 2 and 2 <= j < n - 2:
        near = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
        far = now[i - 2, j] + now[i + 2, j] + now[i, j - 2] + now[i, j + 2]
        other[i, j] = f32(1.4) * now[i, j] - other[i, j] + f32(0.16) * near - f32(0.01) * far


wave = on_grid(there_and_back(leap), ripples, "u v")


def around(a, i, j, n):
    return a[(i - 1) % n, j] + a[(i + 1) % n, j] + a[i, (j - 1) % n] + a[i, (j + 1) % n] - f32(4) * a[i, j]


def react(u, v, next_u, next_v, at, n):
    i, j = at
    rate = u[i, j] * v[i, j] * v[i, j]
    next_u[i, j] = u[i, j] + f32(0.16) * around(u, i, j, n) - rate + f32(0.035) * (f32(1) - u[i, j])
    next_v[i, j] = v[i, j] + f32(0.08) * around(v, i, j, n) + rate - f32(0.1) * v[i, j]


def react_there(at, step, s, p, out):
    react(s.u, s.v, s.u2, s.v2, at, p.n)


def react_back(at, step, s, p, out):
    react(s.u2, s.v2, s.u, s.v, at, p.n)


def seed_both(at, step, s, p, out):
    s.u[at], s.v[at] = 1, (at[0] * 7 + at[1] * 13) % 100 / 200


gray_scott = on_grid([react_there, react_back], seed_both, "u v u2 v2")


def live(a, b, at, n):
    i, j = at
    count = 0
    for di in range(-1, 2):
        for dj in range(-1, 2):
            count += a[(i + di) % n, (j + dj) % n]
    b[i, j] = 1 if count == 3 or (count == 4 and a[i, j]) else 0


def soup(at, step, s, p, out):
    s.u[at] = (at[0] * at[0] * 31 + at[1] * at[1] * 17 + at[0] * at[1]) % 1009 < 400


life = on_grid(there_and_back(live), soup, "u v", np.uint8)


def conduct(a, b, at, n):
    """Diffusion between insulating walls."""
    i, j, k = at
    b[i, j, k] = 0.4 * a[i, j, k] + 0.1 * (
        a[max(i - 1, 0), j, k]
        + a[min(i + 1, n - 1), j, k]
        + a[i, max(j - 1, 0), k]
        + a[i, min(j + 1, n - 1), k]
        + a[i, j, max(k - 1, 0)]
        + a[i, j, min(k + 1, n - 1)]
    )


insulated = on_grid(there_and_back(conduct), ripples, "u v", float, axes=3)


def overrelax(u, at, n, colour):
    i, j = at
    if 0 < i < n - 1 and 0 < j < n - 1 and (i + j) % 2 == colour:
        u[i, j] += 1.5 * (0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) - u[i, j])


def red(at, step, s, p, out):
    overrelax(s.u, at, p.n, 0)


def black(at, step, s, p, out):
    overrelax(s.u, at, p.n, 1)


red_black = on_grid([red, black], ripples, "u", float)


def smooth(a, b, at, n):
    i, j = at
    total, count = f32(0), 0
    for y in range(i - 2, i + 3):
        for x in range(j - 2, j + 3):
            if 0 <= y < n and 0 <= x < n:
                total, count = total + a[y, x], count + 1
    b[i, j] = total / f32(count)


blur = on_grid(there_and_back(smooth), ripples, "u v")


def carry(a, b, at, n):
    """Burgers' equation, with differences taken upwind."""
    i, j = at
    here = a[i, j] - f32(0.5)
    if here > 0:
        slope = f32(2) * a[i, j] - a[i - 1, j] - a[i, j - 1]
    else:
        slope = a[(i + 1) % n, j] + a[i, (j + 1) % n] - f32(2) * a[i, j]
    b[i, j] = a[i, j] - f32(0.2) * here * slope


upwind = on_grid(there_and_back(carry), ripples, "u v")


def separate(a, b, at, n):
    """Allen and Cahn's equation, with a Laplacian of nine points."""
    i, j = at
    up, down, left, right = (i - 1) % n, (i + 1) % n, (j - 1) % n, (j + 1) % n
    sides = a[up, j] + a[down, j] + a[i, left] + a[i, right]
    corners = a[up, left] + a[up, right] + a[down, left] + a[down, right]
    b[i, j] = a[i, j] + 0.02 * (4 * sides + corners - 20 * a[i, j]) + 0.05 * (a[i, j] - a[i, j] ** 3)


phase_field = on_grid(there_and_back(separate), ripples, "u v", float)


def flow(difference):
    return difference * math.exp(-difference * difference)


def denoise(a, b, at, n):
    """Perona and Malik's diffusion, which spares edges."""
    i, j = at
    if 0 < i < n - 1 and 0 < j < n - 1:
        here = a[i, j]
        vertical = flow(a[i - 1, j] - here) + flow(a[i + 1, j] - here)
        b[i, j] = here + f32(0.2) * (vertical + flow(a[i, j - 1] - here) + flow(a[i, j + 1] - here))


edges = on_grid(there_and_back(denoise), ripples, "u v")


def average(a, b, at, n):
    i, j, k = at
    if 0 < i < n - 1 and 0 < j < n - 1 and 0 < k < n - 1:
        total = f32(0)
        for di in range(-1, 2):
            for dj in range(-1, 2):
                for dk in range(-1, 2):
                    total += a[i + di, j + dj, k + dk]
        b[i, j, k] = total * f32(1 / 27)


box_filter = on_grid(there_and_back(average), ripples, "u v", axes=3)


def accelerate(at, step, s, p, out):
    """Shallow water on a staggered grid."""
    i, j = at
    if i + 1 < p.n:
        s.vy[i, j] = f32(0.95) * s.vy[i, j] - f32(0.05) * (s.u[i + 1, j] - s.u[i, j])
    if j + 1 < p.n:
        s.vx[i, j] = f32(0.95) * s.vx[i, j] - f32(0.05) * (s.u[i, j + 1] - s.u[i, j])


def fill_up(at, step, s, p, out):
    i, j = at
    above = s.vy[i - 1, j] if i > 0 else f32(0)
    left = s.vx[i, j - 1] if j > 0 else f32(0)
    s.u[i, j] -= f32(0.05) * (f32(1) + s.u[i, j]) * (s.vy[i, j] - above + s.vx[i, j] - left)


shallow_water = on_grid([accelerate, fill_up], ripples, "u vx vy")


def scatter_bodies(i, step, s, p, out):
    for axis in range(3):
        s.u[axis, i] = math.sin(i * (axis + 1.3))


def attract(i, step, s, p, out):
    x, y, z = s.u[0, i], s.u[1, i], s.u[2, i]
    ax = ay = az = f32(0)
    for j in range(p.n):
        dx, dy, dz = s.u[0, j] - x, s.u[1, j] - y, s.u[2, j] - z
        squared = dx * dx + dy * dy + dz * dz + f32(0.01)
        pull = f32(1) / (squared * math.sqrt(squared))
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    s.v[0, i] += f32(1e-7) * ax
    s.v[1, i] += f32(1e-7) * ay
    s.v[2, i] += f32(1e-7) * az


def drift(i, step, s, p, out):
    for axis in range(3):
        s.u[axis, i] += f32(0.01) * s.v[axis, i]


n_body = Simulation(
    [Pass(attract, over=lambda p: p.n), Pass(drift, over=lambda p: p.n)],
    start=[Pass(scatter_bodies, over=lambda p: p.n)],
    params=Params,
    state=lambda p: dict.fromkeys("uv", (f32, (3, p.n))),
    steps=lambda p: p.steps,
)
