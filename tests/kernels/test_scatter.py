"""Step totals that are maps: any budget and any slicing give what a model and plain Python give."""

from dataclasses import dataclass

import numpy as np
import pytest
from campaigns import WORKLOADS
from launching import Stepping, rows_of
from slicewise.kernels import Histogram, HostPass, Pass, Simulation, Sum, WorkloadError, add, emit, total_of
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ItemError, ResultError
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.kernels.python.compiler.cpu_target import CpuTarget
from slicewise.kernels.python.device.maps import MapUses
from slicewise.kernels.shapes.simulation.interpreter import run_steps
from slicewise.kernels.shapes.simulation.kernel import turns
from slicewise.kernels.shapes.simulation.races import find_races
from workloads import scattering

SCATTERING = str(WORKLOADS / "scattering.py")


def in_plain_python(bound):
    state = {name: np.zeros(shape, dtype) for name, (dtype, shape) in bound.state.items()}
    return state, [row for outcome in run_steps(bound, state, range(bound.length)) for row in outcome.records]


def assert_as_modelled(state, rows, p):
    expected, expected_rows = scattering.model(p)
    assert rows == expected_rows
    assert all(state[name].tobytes() == values.tobytes() for name, values in expected.items())


def assert_under_any_slicing(compiled):
    for budget, cuts, pause in [(0.1, [], False), (1e-6, [], False), (1e-4, [1, 5], False), (1e-6, [], True)]:
        found = compiled.run(budget, cuts, pause)
        assert_as_modelled(found.state, rows_of(found.records), compiled.bound.p)


@pytest.mark.slow
@pytest.mark.main_use
def test_any_budget_and_slicing_give_the_models_bits(device):
    assert_under_any_slicing(Stepping(SCATTERING, device))


@pytest.mark.gpu
@pytest.mark.parametrize("count", [300, 1_000_001], ids=["one block", "more than the grid"])
def test_passes_of_other_sizes(gpu, count):
    assert_under_any_slicing(Stepping(SCATTERING, gpu, count=count))


@pytest.mark.slow
def test_the_cpu_gives_them_with_a_blocks_copies_laid_out_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(turns, "MapUses", lambda places, room, warp_size: MapUses(places, room, 32))
    assert_under_any_slicing(Stepping(SCATTERING, "cpu"))


def test_plain_python_gives_them_too_and_finds_no_race():
    bound = bind(scattering.workload, {}, {})
    assert_as_modelled(*in_plain_python(bound), bound.p)
    assert not list(find_races(bound, 100))


@pytest.mark.slow
def test_they_compile_for_a_gpu():
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((7, 5))
    assert compile_python(target, bind(scattering.workload, {}, {})).launch.startswith(b"\x7fELF")


@dataclass(frozen=True)
class Orders:
    rows: np.ndarray  # For each step: two values, the cell of the second, and the cell to read.


def obey(i, step, s, p, out):
    add(out.other, 0, 1)
    add(out.cells, p.rows[step, 2] * i, p.rows[step, i])
    add(out.shares, 0, 1 / p.rows[step, i])


def idle(step, s, p, stream):
    pass


def read_back(_, step, s, p, out):
    emit(out, total_of(out.cells)[p.rows[step, 3]])


ORDERS = {
    "the most that fits": ([2**62, 2**62 - 1, 0, 0], 2**63 - 1),
    "the least": ([-(2**62), 1 - 2**62, 0, -3], 1 - 2**63),
    "a carry between the halves": ([2**32 - 1, 2**32 - 1, 0, 0], 2**33 - 2),
    "a cell that wraps": ([2**62, 2**62, 0, 0], ResultError),
    "a cell that wraps to zero": ([-(2**63), -(2**63), 0, 0], (ResultError, OverflowError)),
    "magnitudes that cancel": ([2**62, -(2**62), 1, 0], ResultError),
    "an add beyond the end": ([1, 1, 3, 0], (ItemError, IndexError)),
    "an add before the start": ([1, 1, -1, 0], (ItemError, IndexError)),
    "a read beyond the end": ([1, 1, 0, 3], (ItemError, IndexError)),
    "a read before the start": ([1, 1, 0, -4], (ItemError, IndexError)),
    "a value that is not finite": ([1, 0, 0, 0], (ItemError, ValueError)),
}


@pytest.mark.slow
def test_a_map_gives_the_right_value_or_fails(device):
    workload = Simulation(
        [Pass(obey, over=2), HostPass(idle), Pass(read_back)],
        params=Orders,
        steps=len(ORDERS),
        state={"none": (bool, 1)},
        totals={"kept": Sum(int, shape=1)},
        step_totals={
            "other": Sum(int, shape=1),
            "cells": Sum(int, shape=3),
            "shares": Sum(float, shape=1, resolution=0.5),
        },
        records={"value": int},
    )
    compiled = Stepping(workload, device, {"rows": np.array([row for row, _ in ORDERS.values()])})
    for step, (case, (_, expected)) in enumerate(ORDERS.items()):
        work = range(step, step + 1)
        batches = compiled.launcher.run(work, 0.1, lambda: False, range(1), 1)
        outcomes = run_steps(compiled.bound, {"none": np.zeros(1, bool)}, work)
        if isinstance(expected, int):
            rows = [row for batch in batches for block in batch.records for row in rows_of(block)]
            assert rows == next(outcomes).records == [(expected,)], case
            continue
        for computed in (batches, outcomes):
            with pytest.raises(expected) as raised, np.errstate(divide="ignore"):
                list(computed)
            if raised.type is ResultError:
                assert raised.match("The step total cells overflowed.*9.2e.18. Add smaller values")
            assert getattr(raised.value, "index", step) == step, case


def peek(out):
    return total_of(out.rho)[0]


def only_reads(i, step, s, p, out):
    s.a[i] = peek(out)


def adds_and_reads(i, step, s, p, out):
    add(out.rho, i, 1)
    s.a[i] = peek(out)


def writes(i, step, s, p, out):
    total_of(out.rho)[i] = 1


def slices(i, step, s, p, out):
    s.a[i] = total_of(out.rho)[1:][0]


def has_no_index(i, step, s, p, out):
    add(out.rho, 1)


def declared(*functions, rho=Sum(int, shape=4)):  # noqa: B008
    passes = [Pass(function, over=4) for function in functions]
    return bind(Simulation(passes, steps=1, state={"a": (int, 4)}, step_totals={"rho": rho}), {}, {})


@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([only_reads, adds_and_reads], "both adds to the map out.rho and reads it.*later pass"),
        ([writes], r"total_of\(out.rho\) is read-only"),
        ([slices], "Read one cell at a time, with an integer"),
        ([has_no_index], r"Write add\(out.rho, index, value\)"),
    ],
)
def test_misuse_is_refused_with_its_line(platform, functions, message):
    cuda = platform == "cuda" and pytest.importorskip("slicewise.kernels.python.compiler.cuda.target")
    target, bound = cuda.CudaTarget((7, 5)) if cuda else CpuTarget(), declared(*functions)
    with pytest.raises(WorkloadError, match=rf"(?s)test_scatter.py, line.*out.rho.*{message}"):
        bound.shape.build_kernel(target, bound)


@pytest.mark.parametrize(
    ("total", "message"),
    [(Histogram(4), "or a Sum with a `shape`"), (Sum(int, shape=2**27 + 1), "the limit is")],
)
def test_a_wrong_declaration_is_refused(total, message):
    with pytest.raises(WorkloadError, match=message):
        declared(only_reads, rho=total)


def races_after_a_read(i, step, s, p, out):
    s.a[i // 2] += total_of(out.rho)[i]


def test_the_warning_of_a_race_points_to_maps():
    warning = next(find_races(declared(races_after_a_read), 100)).message
    assert "race on s.a[0]" in warning and "a Sum with a `shape` among the step_totals" in warning
