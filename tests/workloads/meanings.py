"""Code that Numba alone would get wrong, or would compile for only one back end.

Each record has a number that is computed for the item 3, and beside it what that is in Python.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np
from numba import cuda, njit
from slicewise.kernels import Sweep, below, emit, local_array, mul_mod, random_stream

u64 = np.uint64
TABLE = np.arange(6.0)


@dataclass(frozen=True)
class Params:
    n: np.uint8 = 100
    rows: int = 2


@njit("uint32(uint32)")
def lcg(x):
    return x * 1664525 + 1013904223


@njit("float64(float64, float64)")
def power(a, b=2):
    return a**b


@njit(["int64(int64)", "float32(float64)"])
def third(x):
    return x / 3


@njit("UniTuple(uint8, 2)(float64[:], int32)")
def low_bytes(values, k):
    return k * 100, len(values) * 50


@njit(locals={"x": numba.uint8}, fastmath=True, inline="always")
def wrapped(n):
    x = n
    for _ in range(3):
        x *= 7
    return x


@numba.vectorize(["float32(float32)"])
def halved(x):
    return x / 2


def decorators(n, p, out):
    emit(out, lcg(lcg(n)), ((3 * 1664525 + 1013904223) * 1664525 + 1013904223) % 2**32)
    emit(out, power(2, b=-n), 0.125)
    emit(out, third(n + 1), 1)
    emit(out, third(1.0 * n + 1), 1.3333333730697632)
    emit(out, low_bytes(TABLE, n)[0] + low_bytes(TABLE, n)[1], 88)
    emit(out, wrapped(n), 1029 % 256)
    emit(out, halved(np.float32(n)), 1.5)


def gained(x, *, gain=2.0, bias):
    return x * gain + bias


def first_minus_second(a, b):
    return a - b


def bumped(cells):
    cells[0] += 1
    return cells[0]


def keywords(n, p, out):
    cells, other, point = local_array(1, int), gained, (n,)
    emit(out, first_minus_second(b=cells[0], a=bumped(cells)), 1)
    emit(out, other(n, bias=1) + gained(*point, bias=2), 15)
    offset = n + 1

    def scaled(x, gain=2.0, *, plus=offset):
        return x * gain + plus

    offset = 0  # The default keeps the earlier value.
    shifted = lambda x, by=1: x + by  # noqa: E731
    stream, same = random_stream(number=n, seed=1), random_stream(1, n)
    first, second = below(same, 1000), below(same, 1000)
    emit(out, gained(n, bias=1, gain=10.0), 31)
    emit(out, gained(n, bias=1), 7)
    emit(out, scaled(n, gain=10.0), 34)
    emit(out, scaled(plus=1, x=scaled(n)), 21)
    emit(out, shifted(n, by=5), 8)
    emit(out, mul_mod(modulus=7, a=n, b=4), 5)
    emit(out, first_minus_second(b=below(stream, 1000), a=below(stream, 1000)), second - first)


def unless_small(n):
    return n if n > 2 else None


def ranges(n, p, out):
    stop = unless_small(n)
    if stop is not None:
        for k in range(2, stop):
            emit(out, k, 2)
    found = local_array(9, np.int64)
    for _ in range(2**63):
        found[0] += 1
        if found[0] == n:
            break
    for x in range(-(2**63), 2**63 - 1):
        found[1] = x + (2**63 - 1)
        break
    for k, x in enumerate(range(u64(0), u64(2**64 - 1), u64(2**60))):
        found[2], found[3] = k, x >> u64(60)
    for x in range(np.int32(-(2**31)), np.int32(2**31 - 1), np.int32(2**30)):
        found[4] = x
    for x in range(u64(2**63) + u64(n), u64(2**63 - 1), -2):
        found[5] += np.int64(x & u64(7))
    for x in range(2**63 - 1, -(2**63), -(2**62)):
        found[6] += x % 2
    for _ in range(n, n - 1):
        found[7] += 1
    for _ in range(-n, u64(n)):
        found[8] += 1
    emit(out, found[0], 3)
    emit(out, found[1], -1)
    emit(out, found[2] + found[3], 30)
    emit(out, found[4], 2**30)
    emit(out, found[5], 4)
    emit(out, found[6], 4)
    emit(out, found[7], 0)
    emit(out, found[8], 6)


def assigned_in_time(n, p, out):
    if n > 1:
        a = 2
    b = n + 1
    if b > 9:
        c = 1
    for k in range(n):
        last = k
    match n:
        case 3:
            d = 5
    emit(out, (a if n > 1 else 0) + b + (c if n > 9 else 0) + last + d, 13)
    emit(out, k, 2)


def size_of(count, extra=1):
    scratch = local_array(count + extra, np.int8)
    return len(scratch)


def shapes(n, p, out):
    rows, columns = p.rows, 3 * p.n
    table = local_array((rows, columns), np.int8)
    twin = local_array(table.shape[1] // 100, dtype=float)
    emit(out, table.size, 600)
    emit(out, len(twin), 3)
    emit(out, size_of(p.rows), 3)
    emit(out, size_of(len(TABLE), extra=p.n), 106)


def views(n, p, out):
    total = 0
    for turn in range(n):
        table = local_array((2, 2), np.int64)
        row = table[1]
        row[0] += turn
        total += table[1, 0]
    emit(out, total, 3)


def numpy_names(n, p, out):
    total = 0.0
    for _ in range(n):
        fresh = np.zeros(p.rows)
        fresh[1] += 1
        total += fresh[1]
    ones = np.ones((2, p.rows), dtype=np.int32)
    emit(out, total + ones[1, 1] + np.zeros_like(TABLE).size, 10)
    emit(out, np.sqrt(3.0 * n) + np.abs(-n) + np.floor(n / 2) + np.square(n) + np.sign(-n), 15)
    emit(out, np.power(n, 2) + np.mod(-n, 5) + math.gcd(4 * n, -18) + math.fmod(-7.0, n), 16)
    emit(out, TABLE[math.floor(n / 2)] + (math.ceil(n / 2) << 1), 5)


@cuda.jit(device=True)
def scratch_sum(n):
    scratch = cuda.local.array(4, numba.float32)
    scratch[n] = n
    return scratch[0] + scratch[n]


def cuda_names(n, p, out):
    minus = np.int32(-n)
    emit(out, scratch_sum(n), 3)
    emit(out, cuda.popc(minus), 31)
    emit(out, cuda.clz(np.int32(n)) + cuda.clz(n), 92)
    emit(out, cuda.ffs(4 * n), 3)
    emit(out, cuda.brev(np.uint32(n)), 3 << 30)
    emit(out, cuda.fma(1 + n * 2.0**-40, 1 - n * 2.0**-40, -1.0), -9 * 2.0**-80)
    emit(out, cuda.selp(n > 1, 5, 6), 5)


def sweep_of(first, second, third):
    def visit(n, p, out):
        first(n, p, out)
        second(n, p, out)
        third(n, p, out)

    return Sweep(visit, params=Params, items=range(3, 4), records={"found": float, "expected": float})


as_written = sweep_of(decorators, keywords, assigned_in_time)
loops_and_arrays = sweep_of(ranges, shapes, views)
libraries = sweep_of(numpy_names, cuda_names, views)
