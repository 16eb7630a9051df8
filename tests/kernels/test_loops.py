"""Rows, strips and shared counters do each piece of work once."""

import itertools
import math

import numpy as np
import pytest
from launching import Compiled, Stepping, rows_of
from programs import by_plain_python
from slicewise.kernels import Chains, Max, Sum, Sweep, add, emit, finish, keep_max
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ItemError
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.kernels.python.compiler.cpu_target import CpuTarget
from slicewise.kernels.shapes.simulation.kernel import strips
from workloads import edges, stencil


def weigh(at, p, out):
    x = (at[0] * 1009 + at[1]) * 1013 + at[-1]
    if x % 3:
        add(out.sum, x * (2**62 // 10**9) + 1)
    keep_max(out.most, x % 100_003)


@pytest.mark.parametrize(
    "axes",
    [
        (range(-3, 4), range(1500, -700, -2)),
        (range(5), range(7, 48), range(31)),
        (range(40), range(3), range(2)),
    ],
    ids=["long rows", "rows of two axes", "one row"],
)
def test_a_sweep_by_rows_is_cut_anywhere_and_its_sum_passes_64_bits(device, axes, monkeypatch):
    monkeypatch.setattr(CpuTarget, "copies", lambda self: 3)
    sweep = Compiled(Sweep(weigh, items=axes, totals={"sum": Sum(int), "most": Max(int)}), device)
    items = [sweep.bound.items[n] for n in range(sweep.bound.length)]
    xs = [(at[0] * 1009 + at[1]) * 1013 + at[-1] for at in items]
    best = max(range(len(xs)), key=lambda n: xs[n] % 100_003)
    for budget, cuts in ((0.1, []), (1e-6, [1, 33, len(xs) // 2 + 5])):
        assert sweep.run(budget=budget, cuts=cuts).totals == {
            "sum": sum(x * (2**62 // 10**9) + 1 for x in xs if x % 3),
            "most": (xs[best] % 100_003, items[best]),
        }


def add_each(at, p, out):
    add(out.outer, at[0])
    add(out.inner, at[1] * 7 + at[2])


@pytest.mark.parametrize("lengths", [(2**40, 3, 5), (2**20, 2**33 + 1, 7), (9, 9, 2**45 + 3)])
def test_rows_are_right_beyond_32_bits(device, lengths):
    totals = {"outer": Sum(int), "inner": Sum(int)}
    sweep = Compiled(Sweep(add_each, items=tuple(map(range, lengths)), totals=totals), device)
    for middle in (2**32, 5 * lengths[1] * lengths[2], math.prod(lengths) - 9000):
        work = range(max(0, middle - 9000), middle + 9000)
        i, j, k = np.unravel_index(work, lengths)
        assert sweep.run(work).totals == {"outer": i.sum(), "inner": (j * 7 + k).sum()}


@pytest.fixture
def in_strips(device, monkeypatch):
    """Makes a CPU take strips too, of grids that are small enough for it. Gives the length of a long axis."""
    monkeypatch.setattr(CpuTarget, "strip_rows", 4)
    monkeypatch.setattr(strips, "FEWEST_CELLS", 1)
    return 70 if device == "cpu" else 2050


@pytest.mark.parametrize(
    ("depth", "extra"),
    [(3, 1), *(pytest.param(*one, marks=pytest.mark.slow) for one in [(0, 0), (0, 3), (80, 2)])],
)
def test_strips_give_the_models_grid_and_sums(device, in_strips, depth, extra):
    side = 70 if depth > 3 else in_strips
    grid = Stepping(stencil.workload, device, depth=depth, rows=side + extra, columns=side + 9)
    assert grid.backend.compiled.kernel.width < grid.bound.passes[0].indices.count
    expected, sums = stencil.model(grid.bound.p)
    for budget in (1e-6, 0.1):
        found = grid.run(budget, cuts=[1])
        assert np.array_equal(found.state["u"], expected) and found.records["sum"].tolist() == sums


@pytest.mark.slow
@pytest.mark.parametrize("extra", [0, 3])
def test_the_interior_and_the_edges_give_the_models_grid(device, in_strips, extra):
    grid = Stepping(edges.workload, device, rows=in_strips + 2 + extra, columns=in_strips + 28 + extra)
    assert grid.backend.compiled.kernel.width < grid.bound.passes[0].indices.count
    assert np.array_equal(grid.run(1e-6).state["u"], edges.model(grid.bound.p))


@pytest.mark.slow
def test_a_cell_of_a_strip_that_raises_stops_its_step(device, in_strips):
    grid = Stepping(stencil.workload, device, rows=in_strips, columns=in_strips, failing=2)
    with pytest.raises(ItemError) as raised:
        grid.run()
    assert raised.value.args == ItemError(2, "").args


def counting(lane, p, out):
    """In the first two loops each turn ends at a yield. One also has a second yield, a `break` and an `else`."""
    for outer in range(3):
        for n in range(lane * 7 % 40):
            emit(out, outer * 1000 + n)
            yield
        for n in range(30, outer, -3):
            if n % 4 == lane % 5:
                emit(out, -n)
                yield
            if n == lane:
                break
            emit(out, n)
            yield
        else:
            emit(out, 77)
            yield
        for n in range(9):
            if n % 3 == outer:
                continue
            emit(out, 500 + n)
            yield


@pytest.mark.slow
def test_a_loop_that_shares_its_counter_with_the_steps_takes_each_turn_once(device):
    chains = Stepping(Chains(counting, lanes=40, round=1, records={"n": int}), device, buffer_bytes=4000)
    lanes = [by_plain_python(chains.bound, lane) for lane in range(40)]
    expected = [row for step in itertools.zip_longest(*lanes, fillvalue=()) for rows in step for row in rows]
    for budget, cuts in ((0.1, []), (1e-6, [1, 2, 9, 20, 21, 50])):
        assert rows_of(chains.run(budget, cuts).records) == expected


def breaking(lane, p, out):
    for n in range(1000):
        if n == 3 + lane:
            break
        yield


def returning(lane, p, out):
    for n in range(1000):
        for other in range(2):
            if n + other == 3 + lane:
                return
        yield


def finishing(lane, p, out):
    for n in range(lane + 4):
        if n == 6:
            finish(out)
        yield


def delegating(lane, p, out):
    yield from returning(lane, p, out)
    yield from breaking(lane, p, out)


@pytest.mark.slow
@pytest.mark.parametrize("generator", [breaking, returning, finishing, delegating])
def test_the_state_after_leaving_a_loop_does_not_depend_on_the_cuts(device, generator):
    """An audit compares all of it, even the count of a loop that has ended."""
    chains = Stepping(Chains(generator, lanes=8, totals={"sum": Sum(int)}), device)
    whole = chains.run(0.1).state
    for cuts in ([5, 6], range(1, 30)):
        np.testing.assert_equal(chains.run(0.1, cuts).state, whole)


def scramble(lane, p, out):
    x = lane
    for _ in range(1000):
        x = np.int64((x ^ x >> 29) * 1234567891011)
        yield
    add(out.sum, x % 7)


def skipping(lane, p, out):
    x, top = lane / 10, 0.0
    for _ in range(1000):
        x = x * x - 1.9
        if x > 1.5:
            continue
        top = max(top, x * x)
        yield
    add(out.sum, int(top * 2**40))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generator", "constant"), [(scramble, "1234567891011"), (skipping, "BFFE666666666666")]
)
def test_a_gpu_has_one_copy_of_such_a_loop_besides_its_first_turn(generator, constant):
    """A second might round differently, and which of them ran would depend on where launches end."""
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((9, 0))
    bound = bind(Chains(generator, lanes=9, totals={"sum": Sum(int)}), {}, {})
    compile_python(target, bound)
    assert target._kernel_ptx().count(constant) == 2
