"""The most operations of a function, which decide how its loops are compiled and whether it can pause."""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from slicewise.kernels import Sum, Sweep, add, below
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.python.transforms.cost import operations_of
from slicewise.tasks.context import RunContext

WEIGHTS = (1, 2, 3)


def times(count):
    for _ in range(count):
        pass


def endless(n):
    while n:
        pass


def by_parameter(i, p):
    side = p.n
    for _ in range(side):
        times(side)


def around(i, p):
    for _ in range(max(i - 2, 0), min(i + 3, p.n)):
        times(1000)


def over_a_tuple(i, p):
    for _ in enumerate(zip(WEIGHTS, range(i), strict=False)):
        times(1000)


def by_item(i, p):
    times(i)


def by_a_growing_bound(i, p):
    count = 3
    count += i
    times(count)


def by_an_endless_helper(i, p):
    times(endless(p.n))


def recursing(i, p):
    recursing(i, p)


def drawing(i, p):
    below(p, i)


def unknown():
    raise LookupError


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (by_parameter, 500**2),
        (around, 5000),
        (over_a_tuple, 3000),
        (drawing, 1),
        *((one, math.inf) for one in (by_item, by_a_growing_bound, by_an_endless_helper, recursing)),
    ],
)
def test_loops_count_by_their_most_turns(function, expected):
    found = operations_of(function, [unknown, lambda: SimpleNamespace(n=500)], math.inf)
    assert found == pytest.approx(expected, rel=0.01)


def escaping(i, p, out):
    turn = 0
    while i != 1 and turn < p.n:
        i //= 2
        turn += 1
    add(out.sum, i)


def counting_down(i, p, out):
    left = p.n
    while True:
        left = left - 1
        if i == left or not left:
            break
    add(out.sum, left)


def around_a_free_loop(i, p, out):
    for _ in range(p.n):
        endless(i)
    add(out.sum, i)


def free(i, p, out):
    endless(i)
    add(out.sum, p.n)


def stepping(lane, p, out):
    for _ in range(p.n):
        for _ in range(p.n):
            yield
    add(out.sum, lane)


@dataclass(frozen=True)
class Params:
    n: int


@pytest.mark.parametrize(
    ("visit", "is_long"), [(escaping, True), (counting_down, True), (around_a_free_loop, True), (free, False)]
)
def test_a_kernel_pauses_from_its_first_launch_if_a_loop_has_a_large_bound(visit, is_long):
    sweep, gpu = Sweep(visit, items=range(9), params=Params, totals={"sum": Sum(int)}), Mock(is_gpu=True)
    plans = [SimpleNamespace(bound=bind(sweep, {"n": n}, {})) for n in (100, 10_000)]
    assert [RunContext(plan, None).must_pause(gpu) for plan in plans] == [False, is_long]


def test_a_loop_of_steps_is_no_long_call():
    assert operations_of(stepping, [unknown, lambda: Params(10**6)], math.inf) < 10
