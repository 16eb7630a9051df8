"""Hand-written GPU kernels for chains and simulations, with the workloads' own arithmetic and nothing around it."""

import inspect
import math
import re
import time
from collections import namedtuple

import numpy as np
from numba import cuda, typeof
from slicewise.kernels import Sum, local_array, random_bits, random_stream
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.loading.finding import Location, load
from slicewise.kernels.workloads import ising, lorenz

from baselines.cloning import cloned


def compiled(kernel, replacements=()):
    return cuda.jit(cloned(kernel, cuda.get_current_device().compute_capability, replacements))


def seconds_of(action):
    cuda.synchronize()
    began = time.perf_counter()
    action()
    cuda.synchronize()
    return time.perf_counter() - began


def lorenz_in_one_launch(lanes, steps):
    """The function that it returns gives the seconds in the best of some block sizes, and the exponent."""
    dt = lorenz.Params.dt
    block = int(lorenz.block_steps(dt))

    def orbit(steps, sums):
        lane = cuda.grid(1)
        if lane < len(sums):
            q, left, total = (1.0 + lane / len(sums), 1.0, 24.0, 1.0, 0.0, 0.0), np.int32(block), 0.0
            for _ in range(steps):
                q, left = lorenz.runge_kutta(q, dt), np.int32(left - 1)
                if left == 0:
                    length = math.sqrt(q[3] * q[3] + q[4] * q[4] + q[5] * q[5])
                    q = q[0], q[1], q[2], q[3] / length, q[4] / length, q[5] / length
                    left, total = np.int32(block), total + math.log(length)
            sums[lane] = total

    kernel, sums = compiled(orbit), cuda.device_array(lanes)

    def once(threads, steps):
        return seconds_of(lambda: kernel[-(-lanes // threads), threads](np.int32(steps), sums))

    def timed():
        best = min((32, 128, 256), key=lambda threads: once(threads, steps // 20))
        return once(best, steps), sums.copy_to_host().mean() / (steps * dt)

    once(32, 1)
    return timed


def lucky(cost_4, cost_8, p, which):
    """`ising.lucky`, for a kernel that has no `out`."""
    won, undecided, stream = np.uint64(0), cost_4 | cost_8, random_stream(which[0], which[1])
    for bit in range(31, -1, -1):
        chance = cost_4 * np.uint64(p.chance_4 >> bit & 1) | cost_8 * np.uint64(p.chance_8 >> bit & 1)
        drawn = random_bits(stream)
        won, undecided = won | undecided & chance & ~drawn, undecided & ~(chance ^ drawn)
        if not undecided:
            break
    return won


def ising_in_a_python_loop(size, sweeps):
    """Two launches a sweep, and no waiting between them."""
    full = ising.Params(size=size)
    p = namedtuple("Params", "seed size chance_4 chance_8")(
        0, size, np.uint32(full.chance_4), np.uint32(full.chance_8)
    )
    words = ising.words_in_a_row(size)

    def half_sweep(spins, turn):
        index = cuda.grid(1)
        if index < size * words:
            ising.update(spins, turn % 2, index // words, index % words, p, (turn, index))

    spins = cuda.to_device(np.zeros((2, size, words), np.uint64))
    launch = compiled(half_sweep, [(ising.lucky, lucky)])[-(-size * words // 128), 128]

    def loop():
        for turn in range(2 * sweeps):
            launch(spins, turn)

    launch(spins, 0)
    return lambda: seconds_of(loop)


def unsliced_kernel(workload, params):
    """The generator's own source with `pass` for `yield`, as a kernel with a thread for each lane."""
    bound = bind(load(Location.of(workload)), params, {})
    (generator,) = bound.functions
    source, plain = re.sub(r"\byield\b", "pass", inspect.getsource(generator)), {}
    exec(source, {**generator.__globals__, "add": _add}, plain)
    loop, p = plain[generator.__name__], namedtuple("Params", bound.visible())(**bound.visible())
    out_of, lanes = namedtuple("Out", bound.totals), bound.lanes
    dtype = np.int64 if Sum(int) in bound.totals.values() else np.float64

    def kernel(totals):
        if cuda.grid(1) < lanes:
            total = local_array(1, dtype)
            loop(np.int64(cuda.grid(1)), p, out_of(total))
            totals[cuda.grid(1)] = total[0]

    return kernel, lanes, dtype


def _add(total, value):
    total[0] += value


def without_yields(workload, params):
    kernel, lanes, dtype = unsliced_kernel(workload, params)
    kernel, totals = compiled(kernel), cuda.device_array(lanes, dtype)
    kernel.compile((typeof(totals),))

    def timed():
        times = [seconds_of(lambda n=n: kernel[-(-lanes // n), n](totals)) for n in (32, 128)]
        return min(times), totals.copy_to_host().sum()

    return timed
