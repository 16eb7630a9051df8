import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import published
import pytest
import slicewise.kernels as sw
from launching import Compiled, compute
from numpy.typing import NDArray
from slicewise.kernels import Sweep, emit
from slicewise.kernels.language.randomness import philox
from slicewise.kernels.shapes.sweep.interpreter import run_items


@dataclass(frozen=True)
class Table:
    rows: NDArray[np.uint64]


def over_rows(visit, device, rows, columns):
    records = {f"c{n}": dtype for n, dtype in enumerate(columns)}
    compiled = Compiled(
        Sweep(visit, params=Table, items=range(len(rows)), records=records),
        device,
        {"rows": np.array(rows, np.uint64)},
    )
    found = list(zip(*(column.tolist() for column in compiled.run().records.values()), strict=True))
    plain = [outcome.records[0] for outcome in run_items(compiled.bound, range(len(rows)))]
    return found, plain


def visit_arithmetic(i, p, out):
    a, b, m = p.rows[i]
    signed = sw.pow_mod(3, np.int64(b >> np.uint64(1)), np.int64(m >> np.uint64(1)) | 1)
    bits = sw.popcount(a), sw.leading_zeros(a), sw.trailing_zeros(a)
    emit(out, sw.mul_high(a, b), sw.mul_mod(a, b, m), sw.pow_mod(a, b, m), signed, sw.isqrt(a), *bits)


def test_the_64_bit_helpers_equal_pythons_integers(device):
    edges = [
        0,
        1,
        2,
        2**32 - 1,
        2**32,
        (2**32 - 1) ** 2 - 1,
        (2**32 - 1) ** 2,
        2**63 - 1,
        2**63,
        2**63 + 2**32 - 1,
        2**64 - 1,
    ]
    random = np.random.default_rng(2)
    words = random.integers(0, 2**64, (3000, 3), np.uint64) >> random.choice(
        [0, 0, 1, 11, 30], (3000, 3)
    ).astype(np.uint64)
    squares = [(int(r) ** 2 + d, 1, 1) for r in random.integers(2**26, 2**32, 500) for d in (-1, 0)]
    rows = [*product(edges, edges, edges[1:]), *words.tolist(), *squares]
    found, plain = over_rows(visit_arithmetic, device, rows, [np.uint64] * 8)
    assert found == plain
    for (a, b, m), row in zip(rows, found, strict=True):
        text = f"{a:064b}"
        assert row[:5] == (a * b >> 64, a * b % m, pow(a, b, m), pow(3, b >> 1, m >> 1 | 1), math.isqrt(a))
        assert row[5:] == (text.count("1"), 64 - len(text.lstrip("0")), 64 - len(text.rstrip("0")))


def visit_philox(i, p, out):
    emit(out, *philox(p.rows[i, :4], p.rows[i, 4:]))


def test_philox_gives_the_known_answers(device):
    rows = [(*counter, *key) for counter, key, _ in published.PHILOX]
    found, plain = over_rows(visit_philox, device, rows, [np.uint32] * 4)
    assert found == plain == [output for _, _, output in published.PHILOX]


def visit_stream(i, p, out):
    stream = sw.random_stream(p.rows[i, 0], p.rows[i, 1])
    emit(out, sw.random_bits(stream), sw.random_bits(stream), sw.uniform(stream), sw.below(stream, 2**20))


def test_streams_have_the_documented_layout(device):
    rows = [(0, 0), (2**40 + 3, 2**63 + 5), (1, 2**32)]
    found, plain = over_rows(visit_stream, device, rows, [np.uint64, np.uint64, np.float64, np.int64])
    assert found == plain
    assert found[0][:2] == (0xE169C58D_6627E8D5, 0x9B00DBD8_BC57AC4C)
    for (seed, number), row in zip(rows, found, strict=True):
        blocks = [philox((n, 0, number % 2**32, number >> 32), (seed % 2**32, seed >> 32)) for n in (0, 1)]
        draws = np.array(blocks, "<u4").view("<u8").ravel().tolist()
        assert row == (draws[0], draws[1], ((draws[2] >> 12) + 0.5) / 2**52, draws[3] >> 44)


def visit_draws(n, p, out):
    stream = sw.random_stream(5, n)
    emit(out, sw.uniform(stream), sw.normal(stream), sw.below(stream, 3 * 2**61))


def test_draws_follow_their_distributions(device):
    count = 200_000
    records = {"uniform": np.float64, "normal": np.float64, "below": np.int64}
    found = compute(Sweep(visit_draws, items=range(count), records=records), device).records
    normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
    for shares in (found["uniform"], normal_cdf(found["normal"]), found["below"] / (3 * 2**61)):
        # Kolmogorov and Smirnov's statistic exceeds 1.95 one time in a thousand.
        assert np.abs(np.sort(shares) - np.arange(count) / count).max() * math.sqrt(count) < 1.95
    # Without the rejection step, the three residues would come as 3 : 3 : 2.
    assert np.bincount(found["below"] % 3) / count == pytest.approx([1 / 3] * 3, abs=0.005)


WIDTH = 4


def fill(grid, n):
    grid[n % 3, n % WIDTH] += n


def visit_scratch(n, p, out):
    grid, flags = sw.local_array((3, WIDTH), np.int32), sw.local_array(5, np.bool_)
    fill(grid, n)
    flags[n % 5] = True
    total = 0
    for i in range(3):
        for j in range(WIDTH):
            total += grid[i, j] * (10 * i + j)
    emit(out, total, flags[0])


def test_a_local_array_starts_as_zeros_for_each_item(device):
    found = compute(
        Sweep(visit_scratch, items=range(10**6), records={"total": np.int64, "flag": bool}), device
    ).records
    n = np.arange(10**6)
    assert np.array_equal(found["total"], n * (10 * (n % 3) + n % WIDTH))
    assert np.array_equal(found["flag"], n % 5 == 0)
