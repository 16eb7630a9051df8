import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest
from launching import Compiled, compute
from numpy.typing import NDArray
from slicewise.kernels import Histogram, Max, Min, Sum, Sweep, add, keep_max, keep_min, tally, uint128

BIG = np.finfo(float).max
RANDOM = np.random.default_rng(1)
WILD = RANDOM.normal(size=100_000) * 2.0 ** RANDOM.integers(-1074, 1000, 100_000)
FLOATS = {
    "normal": RANDOM.normal(size=300_000),
    "every exponent": WILD,
    "cancelling": np.concatenate([WILD, [1e-300], -WILD[::-1]]),
    "subnormal": RANDOM.integers(-99, 99, 5000) * 5e-324,
    "a tie in rounding": np.array([1.0, 2.0**-53, 2.0**-200]),
    "overflow on the way": np.array([BIG] * 500 + [1.0] + [-BIG] * 500),
    "zeros": np.array([-0.0, 0.0]),
}
NOT_FINITE = [
    ([1.0, math.nan, 2.0], math.nan),
    ([math.inf, 1.0, -math.inf], math.nan),
    ([math.inf, -BIG, math.inf], math.inf),
    ([1.0, -math.inf], -math.inf),
    ([BIG, BIG], math.inf),
]
CASES = [*FLOATS.values(), *(np.array(values) for values, _ in NOT_FINITE)]


def indices(case):
    start = sum(map(len, CASES[:case]))
    return range(start, start + len(CASES[case]))


@dataclass(frozen=True)
class Floats:
    x: NDArray[np.float64]


def record_extremes(least, greatest, value):
    keep_min(least, value)
    keep_max(greatest, value)


def visit_float(i, p, out):
    add(out.sum, p.x[i])
    add(out.products, p.x[i] * 0.1)  # A GPU would fuse this product with the sum, if it were let.
    record_extremes(out.least, out.greatest, p.x[i])


@pytest.fixture(scope="module")
def floats(device):
    totals = {"sum": Sum(float), "products": Sum(float), "least": Min(float), "greatest": Max(float)}
    sweep = Sweep(visit_float, params=Floats, items=lambda p: range(len(p.x)), totals=totals)
    return Compiled(sweep, device, {"x": np.concatenate(CASES)})


@pytest.mark.parametrize("name", FLOATS)
def test_a_float_sum_is_the_exact_sum_rounded_once(floats, name):
    x, work = FLOATS[name], indices(list(FLOATS).index(name))
    totals = floats.run(work, budget=1e-4).totals
    exact = math.fsum if name != "overflow on the way" else lambda x: float(sum(map(Fraction, x)))
    assert totals["sum"] == exact(x)
    assert totals["products"] == exact(x * 0.1)
    assert totals["least"] == (x.min(), work[x.argmin()])
    assert totals["greatest"] == (x.max(), work[x.argmax()])


@pytest.mark.parametrize("case", range(len(NOT_FINITE)))
def test_nan_and_infinity_propagate(floats, case):
    (x, expected), work = NOT_FINITE[case], indices(len(FLOATS) + case)
    totals = floats.run(work).totals
    np.testing.assert_equal(totals["sum"], expected)
    np.testing.assert_equal(totals["least"], (np.min(x), work[np.argmin(x)]))
    np.testing.assert_equal(totals["greatest"], (np.max(x), work[np.argmax(x)]))


def scramble(i):
    return np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15)


def visit_integer(i, p, out):
    word = scramble(i)
    add(out.unsigned, word)
    add(out.negative, np.int64(word | np.uint64(2**63)))
    add(out.count, i % 3 == 0)
    record_extremes(out.least, out.greatest, np.int64(word))
    record_extremes(out.least_word, out.greatest_word, word)
    record_extremes(out.least_wide, out.greatest_wide, (i % 5, word))
    record_extremes(out.first_least, out.first_greatest, (i + 3) % 7)
    keep_max(out.floor, -(2**63))
    tally(out.few, i % 3)
    tally(out.some, word % np.uint64(1000))
    tally(out.many, word >> np.uint64(48))
    tally(out.more, i & 65535)


INTEGERS = Sweep(
    visit_integer,
    items=range(500_003),
    totals={
        "unsigned": Sum(int),
        "negative": Sum(int),
        "count": Sum(int),
        "least": Min(int),
        "greatest": Max(int),
        "least_word": Min(np.uint64),
        "greatest_word": Max(np.uint64),
        "least_wide": Min(uint128),
        "greatest_wide": Max(uint128),
        "first_least": Min(int),
        "first_greatest": Max(int),
        "floor": Max(int),
        "never": Max(int),
        "few": Histogram(3),
        "some": Histogram(1000),
        "many": Histogram(65536),
        "more": Histogram(65536),
    },
)


def test_integer_totals_equal_pythons_and_never_wrap(device):
    i = np.arange(500_003)
    words = (i.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    unsigned, signed = words.tolist(), words.view(np.int64).tolist()
    wide = [n % 5 << 64 | word for n, word in enumerate(unsigned)]

    def best(choose, values):
        return choose(values), values.index(choose(values))

    assert compute(INTEGERS, device).totals == {
        "unsigned": sum(unsigned),
        "negative": sum(word % 2**63 - 2**63 for word in unsigned),
        "count": 166_668,
        "least": best(min, signed),
        "greatest": best(max, signed),
        "least_word": best(min, unsigned),
        "greatest_word": best(max, unsigned),
        "least_wide": best(min, wide),
        "greatest_wide": best(max, wide),
        "first_least": (0, 4),
        "first_greatest": (6, 3),
        "floor": (-(2**63), 0),
        "never": None,
        "few": np.bincount(i % 3).tolist(),
        "some": np.bincount((words % 1000).astype(int)).tolist(),
        "many": np.bincount((words >> 48).astype(int), minlength=65536).tolist(),
        "more": np.bincount(i & 65535).tolist(),
    }
