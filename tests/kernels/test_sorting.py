"""`SortPass` gives what NumPy's stable sort gives, however it is cut."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from launching import Stepping
from slicewise.kernels import Pass, Simulation, SortPass, WorkloadError
from slicewise.kernels.declaration.identity import code_of
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ItemError
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.kernels.loading.pickling import pickled, unpickled
from slicewise.kernels.shapes.simulation.interpreter import run_steps
from slicewise.kernels.shapes.simulation.races import find_races

SORT = SortPass("cell", order="order", starts="starts")


@dataclass(frozen=True)
class Params:
    keys: np.ndarray  # A row for each step.
    cells: int


def choose(i, step, s, p, out):
    s.cell[i] = p.keys[step, i]


def scatter_back(slot, step, s, p, out):
    s.slot[s.order[slot]] = slot


def particles(p):
    return p.keys.shape[1]


def sorting(dtype=np.int32):
    return Simulation(
        [Pass(choose, over=particles), SORT, Pass(scatter_back, over=particles)],
        params=Params,
        steps=lambda p: len(p.keys),
        state=lambda p: (
            dict.fromkeys(("slot", "order", "cell"), (dtype, particles(p))) | {"starts": (dtype, p.cells + 1)}
        ),
        frames=["order", "starts"],
    )


def keys_for(count, cells):
    """At random, crowded into a few cells, all in the first or the last, and falling."""
    rng = np.random.default_rng(3)
    crowded = np.minimum(rng.geometric(0.3, count) * 7, cells - 1)
    falling = np.arange(count)[::-1] * cells // count
    return np.array([rng.integers(0, cells, count), crowded, [0] * count, [cells - 1] * count, falling])


def assert_sorted(found, keys, cells):
    assert np.array_equal(found["order"], np.argsort(keys, kind="stable"))
    assert np.array_equal(found["starts"], np.searchsorted(np.sort(keys), np.arange(cells + 1)))


def assert_under_any_slicing(device, count, cells, dtype):
    keys = keys_for(count, cells)
    beyond, before = (np.where(np.arange(count) == 5, bad, keys[0]) for bad in (cells, -1))
    compiled = Stepping(sorting(dtype), device, {"keys": np.array([*keys, beyond, before])}, cells=cells)
    compiled.bound = replace(compiled.bound, length=len(keys))
    for budget, pause in [(0.1, False), (1e-6, False), (1e-5, True)]:
        for frame, row in zip(compiled.run(budget, pause=pause).frames, keys, strict=True):
            assert_sorted(frame, row, cells)
    for step in (len(keys), len(keys) + 1):
        with pytest.raises(ItemError) as raised:
            list(compiled.launcher.run(range(step, step + 1), 1e-5, lambda: False, range(1), 1))
        assert raised.value.index == step


@pytest.mark.slow
@pytest.mark.main_use
def test_any_budget_gives_the_stable_order_and_a_cell_out_of_range_fails_its_step(device):
    assert_under_any_slicing(device, 3001, 130, np.int32)


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "cells"), [(300, 8), (20_000, 400_000)], ids=["one block", "many cells"])
def test_other_sizes_and_wide_integers(gpu, count, cells):
    assert_under_any_slicing(gpu, count, cells, np.int64)


def in_plain_python(keys, cells):
    bound = bind(sorting(), {"cells": cells}, {"keys": keys})
    state = {name: np.zeros(shape, dtype) for name, (dtype, shape) in bound.state.items()}
    return (state for _ in run_steps(bound, state, range(len(keys))))


def test_it_can_sort_at_every_second_step():
    keys, rarely = keys_for(40, 9), replace(SORT, every=2)
    bound = bind(
        replace(sorting(), passes=[Pass(choose, over=particles), rarely]), {"cells": 9}, {"keys": keys}
    )
    state = {name: np.zeros(shape, dtype) for name, (dtype, shape) in bound.state.items()}
    for step, _ in enumerate(run_steps(bound, state, range(len(keys)))):
        if step:
            assert_sorted(state, keys[step if step % 2 else step - 1], 9)


@pytest.mark.parametrize("cells", [1, 2, 3, 8, 9, 11, 12, 100])
def test_plain_python_sorts_into_any_number_of_cells(cells):
    keys = keys_for(60, cells)
    for state, row in zip(in_plain_python(keys, cells), keys, strict=True):
        assert_sorted(state, row, cells)
    with pytest.raises(IndexError, match=f"s.cell holds a cell outside 0 to {cells - 1}"):
        next(in_plain_python(keys + cells, cells))


@pytest.mark.parametrize(("count", "cells"), [(50, 7), (5000, 7), (50, 5000), (5000, 5000)])
def test_neither_it_nor_a_pass_that_relies_on_it_is_taken_for_a_race(count, cells):
    assert not list(find_races(bind(sorting(), {"cells": cells}, {"keys": keys_for(count, cells)}), 100))


STATE = {"cell": (int, 4), "order": (int, 4), "starts": (int, 3)}


def test_its_arrays_are_part_of_the_code_and_it_can_be_pickled():
    def digests(workload):
        return code_of(bind(workload, {}, {})).digests

    plain = Simulation([SORT, Pass(choose)], steps=1, state=STATE)
    swapped = replace(plain, passes=[SortPass("order", order="cell", starts="starts"), Pass(choose)])
    assert digests(unpickled(pickled(plain))) == digests(plain) != digests(swapped)
    assert b"sorting" not in pickled(plain).partition(b"\n")[2].replace(b"test_sorting", b"")


@pytest.mark.parametrize(
    ("passes", "state", "message"),
    [
        (lambda: [SortPass("cell", order="cell", starts="starts")], {}, "three different arrays"),
        (
            lambda: [replace(SORT, keys="cells")],
            {},
            "names cells, which is not in the state. Did you mean cell",
        ),
        (lambda: [SORT], {"cell": (float, 4)}, "cell is float64"),
        (lambda: [SORT], {"starts": (int, (3, 3))}, r"with the shape \(3, 3\)"),
        (lambda: [SORT], {"order": (int, 5)}, "Give them one length"),
        (lambda: [SORT], {"starts": (int, 1)}, "one longer than the number of cells"),
        (lambda: [SORT], dict.fromkeys(("cell", "order"), (np.int32, 2**31)), "Make it np.int64"),
        (lambda: [replace(SORT, every=0)], {}, "`every` must be an integer"),
        (lambda: [SORT] * 10, {}, "at most 64 passes, not 70. A SortPass counts as 7"),
    ],
)
def test_a_wrong_declaration_is_refused(passes, state, message):
    with pytest.raises(WorkloadError, match=message):
        bind(Simulation(passes(), steps=1, state=STATE | state), {}, {})


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_it_compiles_for_a_gpu(dtype):
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((7, 5))
    bound = bind(sorting(dtype), {"cells": 9}, {"keys": keys_for(50, 9)})
    assert compile_python(target, bound).launch.startswith(b"\x7fELF")
