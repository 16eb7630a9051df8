"""Hand-written `prange` loops over the built-in workloads' own arithmetic: no clock, no checkpoints."""

import inspect
import time

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.cpython.unsafe import numbers
from slicewise import kernels
from slicewise.kernels.workloads import collatz, pseudoprimes

u64 = np.uint64
STRIPE = 4096  # Threads take stripes in turn, so that work which grows with n is shared evenly.
MOST_FOUND = 2**16


@extending.intrinsic
def _mul_high(typing, a, b):
    def emit(context, builder, signature, values):
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), emit


extending.overload(kernels.mul_high)(lambda a, b: lambda a, b: _mul_high(a, b))
extending.overload(kernels.trailing_zeros)(lambda x: lambda x: np.int64(numbers.trailing_zeros(x)))
extending.overload(kernels.leading_zeros)(lambda x: lambda x: np.int64(numbers.leading_zeros(x)))
for module in (collatz, pseudoprimes):
    for _, function in inspect.getmembers(module, inspect.isfunction):
        if function.__module__ == module.__name__:
            extending.register_jitable(forceinline=True)(function)


@numba.njit(parallel=True)
def collatz_loop(start, count, threads):
    delays, best = np.zeros((threads, collatz.BINS), np.int64), np.zeros((threads, 5), u64)
    for thread in numba.prange(threads):
        longest, longest_n, top, bottom, highest_n = 0, u64(0), u64(0), u64(0), u64(0)
        for first in range(np.int64(thread) * STRIPE, count, threads * STRIPE):
            for i in range(first, min(first + STRIPE, count)):
                n = u64(start + i)
                delay, high, low = collatz.trajectory(n)
                delays[thread, delay] += 1
                if delay > longest:
                    longest, longest_n = delay, n
                if high > top or (high == top and low > bottom):
                    top, bottom, highest_n = high, low, n
        for column, value in enumerate((u64(longest), longest_n, top, bottom, highest_n)):
            best[thread, column] = value
    return delays, best


@numba.njit(parallel=True)
def pseudoprimes_loop(start, count, threads):
    found = np.zeros((threads, MOST_FOUND), u64)
    for thread in numba.prange(threads):
        row = 0
        for first in range(np.int64(thread) * STRIPE, count, threads * STRIPE):
            for i in range(first, min(first + STRIPE, count)):
                n = start + 2 * i
                if n >= pseudoprimes.SMALLEST:
                    ring = pseudoprimes.ring_of(u64(n))
                    passes, strong = pseudoprimes.fermat(ring)
                    if passes and not (strong and pseudoprimes.lucas(ring)) and row < MOST_FOUND:
                        found[thread, row] = n
                        row += 1
    return found


def _collatz_answer(arrays):
    delays, best = arrays
    return {"delays": delays.sum(axis=0), "longest": best[:, 0].max()}


def in_prange(workload, params):
    if workload == "collatz":
        loop, answer, items = collatz_loop, _collatz_answer, range(params["start"], params["stop"])
    else:
        loop, answer = pseudoprimes_loop, lambda found: {"n": np.sort(found[found > 0])}
        items = range(params["start"] | 1, params["stop"], 2)
    loop(items.start, STRIPE, numba.get_num_threads())

    def timed():
        began = time.perf_counter()
        arrays = loop(items.start, len(items), numba.get_num_threads())
        return time.perf_counter() - began, answer(arrays)

    return timed
