"""Hand-written GPU kernels for particles, with float atomics, and cells in whatever order the threads fill them.

Each maker returns a function that gives the seconds on the best of some grids, and a result to compare.
"""

import math
import time

import numpy as np
from numba import config, cuda
from numba.cuda.random import xoroshiro128p_dtype, xoroshiro128p_normal_float64

i32, u32 = np.int32, np.uint32
IS_SIMULATED = bool(config.ENABLE_CUDASIM)
PROBE = 10  # Grids are tried on this many steps.
THREADS = 4 if IS_SIMULATED else 128
MOST_SHARED = 4096  # Cells.


def grids():
    if IS_SIMULATED:
        return [(2, THREADS)]
    count = cuda.get_current_device().MULTIPROCESSOR_COUNT
    return [(each * count, threads) for each, threads in ((2, 1024), (4, 256), (8, 256), (32, 256))]


def covering(count, threads=THREADS):
    return -(-count // threads), threads


def seconds_of(advance, grid, steps):
    cuda.synchronize()
    began = time.perf_counter()
    advance(grid, steps)
    cuda.synchronize()
    return time.perf_counter() - began


def best_grid(advance, choices, steps):
    return min(choices, key=lambda grid: seconds_of(advance, grid, min(steps, PROBE)))


def scatter_kernels(particles, cells, dtype):
    @cuda.jit
    def direct(cell, weight, sums):
        for i in range(cuda.grid(1), particles, cuda.gridsize(1)):
            cuda.atomic.add(sums, cell[u32(i)], weight[u32(i)])

    @cuda.jit
    def shared(cell, weight, sums):
        own = cuda.shared.array(cells, dtype)
        for j in range(cuda.threadIdx.x, cells, cuda.blockDim.x):
            own[j] = 0
        cuda.syncthreads()
        for i in range(
            cuda.grid(1), particles // 2, cuda.gridsize(1)
        ):  # Two at once keep more loads in flight.
            first, second = u32(i), u32(i + particles // 2)
            a, b, weight_a, weight_b = cell[first], cell[second], weight[first], weight[second]
            cuda.atomic.add(own, a, weight_a)
            cuda.atomic.add(own, b, weight_b)
        cuda.syncthreads()
        for j in range(cuda.threadIdx.x, cells, cuda.blockDim.x):
            cuda.atomic.add(sums, j, own[j])

    @cuda.jit
    def keep(sums, kept):
        for j in range(cuda.grid(1), cells, cuda.gridsize(1)):
            kept[u32(j)], sums[u32(j)] = sums[u32(j)], 0

    return {"global": direct} | ({"shared": shared} if cells <= MOST_SHARED else {}), keep


def scatter(p):
    """Its function gives a pair for each kind of atomic. The result is the sum of the cells."""
    particles, cells, steps, rng = p["particles"], p["cells"], p["steps"], np.random.default_rng(0)
    cell = cuda.to_device(rng.integers(0, cells, particles, u32))
    weight = cuda.to_device(rng.random(particles, np.float32))

    def case(deposit, keep, dtype):
        sums, kept = (cuda.to_device(np.zeros(cells, dtype)) for _ in range(2))

        def advance(grid, steps):
            launch, launch_keep = deposit[grid], keep[grid]
            for _ in range(steps):
                launch(cell, weight, sums)
                launch_keep(sums, kept)

        def timed():
            grid = min(grids(), key=lambda grid: seconds_of(advance, grid, 2))
            count = max(1, min(steps, round(0.2 / seconds_of(advance, grid, 1))))  # Some kinds are very slow.
            return seconds_of(advance, grid, count) * steps / count, kept.copy_to_host().sum(dtype=float)

        advance(grids()[0], 1)
        return timed

    cases = {}
    for dtype in (np.float64, np.float32):
        deposits, keep = scatter_kernels(particles, cells, dtype)
        for memory, deposit in deposits.items():
            cases[f"{dtype.__name__} atomics in {memory} memory"] = case(deposit, keep, dtype)
    return lambda: {name: timed() for name, timed in cases.items()}


def plasma_kernels(p):
    cells, particles = p["cells"], p["cells"] * p["places"] * p["speeds"]
    width = math.tau / p["wavenumber"] / cells

    @cuda.jit
    def push(xs, vs, weights, field, density, kick, drift):
        own = cuda.shared.array(cells, np.float64)
        near = cuda.shared.array(cells, np.float64)
        for j in range(cuda.threadIdx.x, cells, cuda.blockDim.x):
            own[j], near[j] = 0, field[j]
        cuda.syncthreads()
        for turn in range(cuda.grid(1), particles, cuda.gridsize(1)):
            i = u32(turn)
            x, v, weight = xs[i], vs[i], weights[i]
            left = u32(min(i32(x), cells - 1))
            v -= (near[left] + (near[u32((left + 1) % cells)] - near[left]) * (x - left)) * kick
            x += v * drift
            x -= cells * math.floor(x * (1 / cells))
            xs[i], vs[i] = x, v
            left = u32(min(i32(x), cells - 1))
            cuda.atomic.add(own, left, weight * (1 - (x - left)))
            cuda.atomic.add(own, u32((left + 1) % cells), weight * (x - left))
        cuda.syncthreads()
        for j in range(cuda.threadIdx.x, cells, cuda.blockDim.x):
            cuda.atomic.add(density, j, own[j])

    @cuda.jit
    def solve(density, field, amplitudes, step):
        """One block, with a thread for each cell."""
        own, j = cuda.shared.array(cells, np.float64), cuda.threadIdx.x
        own[j], density[j] = density[j], 0
        cuda.syncthreads()
        total = 0.0
        for distance in range(1, cells):
            total += own[u32((j + cells - distance) % cells)] * (distance * (1 / cells) - 0.5)
        field[j] = total * width
        cuda.atomic.add(amplitudes, step, total * width * math.sin(math.tau * j / cells) * 2 / cells)

    return push, solve, p["dt"] / width


def plasma(p):
    """The result is the wave's amplitude after each step."""
    (push, solve, drift), cells = plasma_kernels(p), p["cells"]
    places = (np.arange(cells * p["places"]) + 0.5) / p["places"]
    speeds = 12 * (np.arange(p["speeds"]) + 0.5) / p["speeds"] - 6
    shares = np.exp(-(speeds**2) / 2) / math.sqrt(math.tau) * 12 / (p["speeds"] * p["places"])
    weights = cuda.to_device(np.outer(1 + p["amplitude"] * np.cos(math.tau * places / cells), shares).ravel())
    field, density = (cuda.to_device(np.zeros(cells)) for _ in range(2))

    def start():
        x, v = cuda.to_device(np.repeat(places, len(speeds))), cuda.to_device(np.tile(speeds, len(places)))
        amplitudes = cuda.to_device(np.zeros(p["steps"] + 1))

        def advance(grid, steps):
            launch, launch_solve = push[grid], solve[1, cells]
            for step in range(steps + 1):  # The first only finds the field.
                launch(x, v, weights, field, density, p["dt"] * min(step / 2, 1), drift * min(step, 1))
                launch_solve(density, field, amplitudes, step)

        return advance, amplitudes

    (probe, _), (advance, amplitudes) = start(), start()
    probe(grids()[0], 0)

    def timed():
        seconds = seconds_of(advance, best_grid(probe, grids(), p["steps"]), p["steps"])
        return seconds, amplitudes.copy_to_host()[1:]

    return timed


def liquid_kernels(p):
    atoms, box, dt = p["side"] ** 3, p["side"] / p["density"] ** (1 / 3), p["dt"]
    n, kept = int(box / 1.5), math.exp(-p["friction"] * dt)
    noise = math.sqrt((1 - kept * kept) * p["temperature"])

    @cuda.jit(device=True)
    def cell_along(x):
        return i32(min(i32(x * (n / box)), n - 1))

    @cuda.jit(device=True)
    def image(cell, x):
        if cell < 0:
            return i32(cell + n), x + box
        if cell >= n:
            return i32(cell - n), x - box
        return i32(cell), x

    @cuda.jit
    def move(x, v, force, streams, counts, ranks, taken):
        i = cuda.grid(1)
        if i < atoms:
            cell = 0
            for axis in range(3):
                at = u32(axis * atoms + i)
                kicked = v[at] + dt * force[at]
                shaken = kept * kicked + noise * xoroshiro128p_normal_float64(streams, i)
                moved = x[at] + 0.5 * dt * (kicked + shaken)
                moved += box if moved < 0 else -box if moved >= box else 0.0
                x[at], v[at], cell = moved, shaken, cell * n + cell_along(moved)
            ranks[i] = cuda.atomic.add(counts, cell, 1)
        if i == 0:
            taken[0] = 0

    @cuda.jit
    def lay_out(counts, starts, taken):
        """Only the cells of one row need be consecutive, so each row takes its room with an atomic."""
        row = cuda.grid(1)
        if row < n * n:
            total = 0
            for c in range(n):
                total += counts[u32(row * n + c)]
            start = cuda.atomic.add(taken, 0, total)
            for c in range(n):
                starts[u32(row * (n + 1) + c)] = start
                start += counts[u32(row * n + c)]
                counts[u32(row * n + c)] = 0
            starts[u32(row * (n + 1) + n)] = start

    @cuda.jit
    def place(x, starts, ranks, order, ordered):
        i = cuda.grid(1)
        if i < atoms:
            a, b, c = x[u32(i)], x[u32(atoms + i)], x[u32(2 * atoms + i)]
            slot = u32(starts[(cell_along(a) * n + cell_along(b)) * (n + 1) + cell_along(c)] + ranks[i])
            order[slot] = i
            ordered[slot], ordered[u32(atoms + slot)], ordered[u32(2 * atoms + slot)] = a, b, c

    @cuda.jit
    def interact(ordered, starts, order, force, sums, is_measured):
        slot = u32(cuda.grid(1))
        if slot >= atoms:
            return
        xs, ys, zs = ordered[:atoms], ordered[atoms : 2 * atoms], ordered[2 * atoms :]
        x, y, z = xs[slot], ys[slot], zs[slot]
        a, b, c = cell_along(x), cell_along(y), cell_along(z)
        fx = fy = fz = repulsion = attraction = 0.0
        for da in range(-2, 3):
            near_a, near_x = image(a + da, x)
            for db in range(-2, 3):
                near_b, near_y = image(b + db, y)
                row, first = (near_a * n + near_b) * (n + 1), c - 2
                while first <= c + 2:
                    near_c, near_z = image(first, z)
                    length = min(c + 3 - first, n - near_c)
                    other, end = starts[u32(row + near_c)], starts[u32(row + near_c + length)]
                    while other < end:
                        dx, dy, dz = near_x - xs[other], near_y - ys[other], near_z - zs[other]
                        squared = dx * dx + dy * dy + dz * dz
                        if squared < 9 and other != slot:
                            inverse = 1 / squared
                            sixth = inverse * inverse * inverse
                            push = (48 * sixth - 24) * sixth * inverse
                            fx, fy, fz = fx + push * dx, fy + push * dy, fz + push * dz
                            repulsion, attraction = repulsion + sixth * sixth, attraction + sixth
                        other = u32(other + 1)
                    first += length
        i = order[slot]
        force[i], force[u32(atoms + i)], force[u32(2 * atoms + i)] = fx, fy, fz
        if is_measured:
            cuda.atomic.add(sums, slot % 1024, 2 * (repulsion - attraction))
            cuda.atomic.add(sums, 1024 + slot % 1024, 24 * repulsion - 12 * attraction)

    return move, lay_out, place, interact, n, box


def liquid(p):
    """The result is the potential energy of an atom at the last step, with its long-range correction."""
    move, lay_out, place, interact, n, box = liquid_kernels(p)
    atoms, rng = p["side"] ** 3, np.random.default_rng(0)

    def start():
        x = cuda.to_device((np.indices((p["side"],) * 3)[::-1].ravel() + 0.5) * box / p["side"])
        v = cuda.to_device(rng.normal(0, math.sqrt(p["temperature"]), 3 * atoms))
        streams = cuda.to_device(rng.integers(1, 2**64, 2 * atoms, np.uint64).view(xoroshiro128p_dtype))
        force, ordered = (cuda.to_device(np.zeros(3 * atoms)) for _ in range(2))
        sizes = n**3, n * n * (n + 1), atoms, atoms, 1
        counts, starts, ranks, order, taken = (cuda.to_device(np.zeros(size, u32)) for size in sizes)
        sums = cuda.to_device(np.zeros((p["steps"] // 10 + 1, 2048)))
        rows = [sums[row] for row in range(len(sums))]

        def advance(grid, steps):
            for step in range(steps):
                move[covering(atoms)](x, v, force, streams, counts, ranks, taken)
                lay_out[covering(n * n, min(THREADS, 32))](counts, starts, taken)
                place[covering(atoms)](x, starts, ranks, order, ordered)
                interact[grid](ordered, starts, order, force, rows[step // 10], step % 10 == 9)

        return advance, rows[-2]

    (probe, _), (advance, last) = start(), start()
    choices = [covering(atoms, THREADS * times) for times in ((1,) if IS_SIMULATED else (1, 2, 4))]
    probe(choices[0], 1)

    def timed():
        seconds = seconds_of(advance, best_grid(probe, choices, p["steps"]), p["steps"])
        tail = 8 / 3 * math.pi * p["density"] * (3.0**-9 / 3 - 3.0**-3)
        return seconds, last.copy_to_host()[:1024].sum() / atoms + tail

    return timed
