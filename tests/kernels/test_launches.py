"""Any budget and any slicing give the same bits, and every record once."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import Compiled, compute
from slicewise.kernels import Histogram, Max, Sum, Sweep, add, emit, keep_max, normal, random_stream, tally
from slicewise.kernels.errors import ItemError
from slicewise.kernels.launching import ordering
from slicewise.kernels.launching.ordering import in_order
from slicewise.kernels.shapes.sweep import launcher as launches
from slicewise.kernels.shapes.sweep.interpreter import run_items

SMALL_BUFFER = 32 * 1000  # A thousand rows of three columns.


def visit_mixed(n, p, out):
    x = normal(random_stream(7, n))
    add(out.sum, x * x * x)
    keep_max(out.greatest, x)
    tally(out.signs, x > 0)
    for k in range(int(abs(x) * 0.6)):
        emit(out, n, k, x)


MIXED = Sweep(
    visit_mixed,
    items=range(200_001),
    totals={"sum": Sum(float), "greatest": Max(float), "signs": Histogram(2)},
    records={"n": np.int64, "k": np.uint8, "x": np.float32},
)


@pytest.fixture(scope="module")
def mixed(device):
    compiled = Compiled(MIXED, device, buffer_bytes=SMALL_BUFFER)
    return compiled, compiled.run(budget=1.0)


@pytest.mark.parametrize("budget", [1e-4, 1e-3, 0.1])
@settings(max_examples=6)
@given(cuts=st.lists(st.integers(0, 200_001), max_size=5))
def test_any_budget_and_slicing_give_the_same_bits(mixed, budget, cuts):
    compiled, whole = mixed
    assert compiled.run(budget=budget, cuts=cuts).bits() == whole.bits()


@pytest.mark.slow
def test_a_budget_too_short_for_any_item_gives_the_same_bits(mixed):
    compiled, whole = mixed
    assert compiled.run(budget=1e-6, cuts=[56_700]).bits() == whole.bits()


def test_compiled_records_are_those_of_plain_python(mixed):
    compiled, _ = mixed
    expected = [row for outcome in run_items(compiled.bound, range(3000)) for row in outcome.records]
    found = compiled.run(range(3000)).records
    assert len(expected) > 200
    np.testing.assert_allclose(np.column_stack(list(found.values())), expected, rtol=1e-6)


def test_a_slice_that_has_had_enough_still_gets_somewhere(mixed):
    batches = list(mixed[0].launcher.run(range(5, 200_001), 1e-4, lambda: True, range(1), 1))
    assert batches[0].done.start == 5
    assert 5 < batches[-1].done.stop < 200_001


def visit_each(n, p, out):
    add(out.sum, n)
    emit(out, n)


@pytest.fixture(scope="module")
def each(device):
    return Compiled(
        Sweep(visit_each, items=range(2**63), totals={"sum": Sum(int)}, records={"n": np.int64}), device
    )


@pytest.mark.parametrize(
    "work",
    [
        range(0),
        range(41, 42),
        range(1_000_003),
        range(2**32 - 5000, 2**32 + 5001),
        range(2**53 - 5000, 2**53 + 5001),
        range(2**63 - 5000, 2**63),
        range(7_000_000),  # Several buffers full.
    ],
    ids=str,
)
def test_every_item_emits_once_and_in_order(each, work):
    found = each.run(work)
    assert found.done == work
    np.testing.assert_array_equal(found.records["n"], work.start + np.arange(len(work)))
    assert found.totals["sum"] == len(work) * (work.start + work.stop - 1) // 2


def visit_nested(item, p, out):
    i, j, k = item
    emit(out, i, j, k)
    keep_max(out.best, j * k)


def test_nested_ranges_run_in_the_order_of_the_loops(device):
    axes = (range(2**63 - 8, 2**63, 3), range(10, -37, -4), range(-5, 96))
    columns = dict.fromkeys("ijk", np.int64)
    found = compute(Sweep(visit_nested, items=axes, totals={"best": Max(int)}, records=columns), device)
    assert list(zip(*(column.tolist() for column in found.records.values()), strict=True)) == list(
        product(*axes)
    )
    assert found.totals["best"] == (950, (2**63 - 8, 10, 95))


@dataclass(frozen=True)
class Burst:
    size: int = 50_000


def visit_burst(n, p, out):
    add(out.count, 1)
    for k in range(p.size if n == 70_000 else 3 * p.size if n == 90_000 else n % 1000 == 0):
        emit(out, n, k, k % 2 == 0)


def test_one_item_may_emit_more_than_the_buffer_holds_up_to_a_limit(device, monkeypatch):
    monkeypatch.setattr(launches, "MOST_BUFFER_BYTES", 32 * 100_000)
    columns = {"n": np.uint32, "k": np.int32, "even": bool}
    sweep = Sweep(
        visit_burst, params=Burst, items=range(100_000), totals={"count": Sum(int)}, records=columns
    )
    compiled = Compiled(sweep, device, buffer_bytes=SMALL_BUFFER)
    found = compiled.run()
    expected = [(n, k) for n in range(0, 90_000, 1000) for k in range(50_000 if n == 70_000 else 1)]
    assert list(zip(found.records["n"].tolist(), found.records["k"].tolist(), strict=True)) == expected
    assert np.array_equal(found.records["even"], found.records["k"] % 2 == 0)
    assert found.totals["count"] == found.done.stop == 90_000
    with pytest.raises(ItemError, match="emits 150,000 records, and one item may emit 100,000"):
        compiled.run(range(90_000, 100_000))


def visit_faulty(n, p, out):
    add(out.count, 1)
    if n % 100_000 == 1234:
        raise ValueError("unlucky")
    tally(out.bins, -1 if n == 2000 else 4 if n == 3000 else 0)
    keep_max(out.best, np.uint64(2**63 if n == 4000 else 0))
    if n % 1000 == 0:
        emit(out, 128 if n == 5000 else -128)


@pytest.fixture(scope="module")
def faulty(device):
    totals = {"count": Sum(int), "bins": Histogram(4), "best": Max(int)}
    return Compiled(
        Sweep(visit_faulty, items=range(10**6), totals=totals, records={"small": np.int8}), device
    )


@pytest.mark.parametrize("bad", [1234, 2000, 3000, 4000, 5000])
def test_work_stops_exactly_at_an_item_that_raises_or_does_not_fit(faulty, bad):
    before = faulty.run(range(bad - 500, 10**6))
    assert (before.done.stop, before.totals["count"]) == (bad, 500)
    with pytest.raises(ItemError) as raised:
        faulty.run(range(bad, 10**6))
    assert raised.value.index == bad
    with pytest.raises((ValueError, OverflowError)):
        list(run_items(faulty.bound, range(bad, bad + 1)))


def test_records_far_apart_are_put_in_order_too():
    rows = np.array([[2**62, 1], [5, 2], [2**62, 3], [5, 4]], np.uint64)
    assert in_order(rows, 0, 2**63, {"v": np.dtype(np.uint8)})["v"].tolist() == [2, 4, 1, 3]


@pytest.mark.parametrize("span", [1, 2, 300, 2048, 2049, 2**31, 2**63])
def test_many_records_are_in_the_order_of_a_stable_sort(monkeypatch, span):
    monkeypatch.setattr(ordering, "MANY_ROWS", 10)
    first, random = 2**40, np.random.default_rng(span)
    offsets = random.choice([0, span - 1, *random.integers(0, span, 400).tolist()], 1001).tolist()
    rows = np.array([(first + key, n, -n % 2**64) for n, key in enumerate(offsets)], np.uint64)
    found = in_order(rows, first, first + span, {"n": np.dtype("u2"), "minus": np.dtype("i4")}, keyed=True)
    expected = sorted((first + key, n, -n) for n, key in enumerate(offsets))
    assert list(zip(*(column.tolist() for column in found.values()), strict=True)) == expected
