"""The kernel of simulations: any budget and any slicing give what a model and plain Python give."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import published
import pytest
from campaigns import EXAMPLES, RING, run
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import Stepping, rows_of
from slicewise.kernels import (
    HostPass,
    Max,
    Min,
    Pass,
    Simulation,
    Sum,
    WorkloadError,
    add,
    emit,
    keep_max,
    keep_min,
    total_of,
)
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ItemError
from slicewise.kernels.shapes.simulation.interpreter import run_steps
from slicewise.kernels.workloads import ising
from slicewise.storage import read_results
from workloads import ring


def assert_as_modelled(found, p):
    state, totals, rows, frames = ring.model(p)
    assert all(np.array_equal(found.state[name], values) for name, values in state.items())
    assert found.totals == totals and rows_of(found.records) == rows
    assert np.array_equal([frame["a"] for frame in found.frames], frames)


def blank(bound):
    return {name: np.zeros(shape, dtype) for name, (dtype, shape) in bound.state.items()}


@pytest.fixture(scope="module")
def ringing(device):
    return Stepping(RING, device, buffer_bytes=4000, cells=1501, steps=30)


@settings(max_examples=10)
@given(
    budget=st.sampled_from([1e-5, 1e-3, 0.1]),
    cuts=st.lists(st.integers(1, 30), max_size=4),
    pause=st.booleans(),
)
def test_any_budget_and_slicing_give_the_models_state_totals_records_and_frames(ringing, budget, cuts, pause):
    assert_as_modelled(ringing.run(budget, cuts, pause), ringing.bound.p)


def test_short_passes_share_a_launch_and_plain_python_gives_the_same(ringing):
    state, found = blank(ringing.bound), ringing.run(budget=1.0)
    rows = [row for outcome in run_steps(ringing.bound, state, range(30)) for row in outcome.records]
    assert rows == rows_of(found.records) and np.array_equal(state["a"], found.state["a"])
    assert len(found.launches) < 2 * 30 + 10


@pytest.mark.gpu
@pytest.mark.parametrize("cells", [300, 3_000_001], ids=["one block", "more than the grid"])
def test_passes_of_other_sizes(gpu, cells):
    compiled = Stepping(RING, gpu, cells=cells, steps=8, every=4)
    for budget in (1e-6, 0.1):
        assert_as_modelled(compiled.run(budget), compiled.bound.p)


@pytest.mark.gpu
def test_wider_blocks_give_the_same_bits(gpu, monkeypatch):
    """The liquid needs so many registers that blocks of 256 threads leave some unused."""
    liquid = str(EXAMPLES / "lennard_jones.py")
    wide = Stepping(liquid, gpu, side=50, steps=20)
    monkeypatch.setattr(
        "slicewise.kernels.launching.backends.cuda.backend.widened", lambda function, grid, most: grid
    )
    plain = Stepping(liquid, gpu, side=50, steps=20)
    found, expected = wide.run(budget=1e-4), plain.run()
    np.testing.assert_equal(found.state, expected.state)
    assert rows_of(found.records) == rows_of(expected.records) != []


@dataclass(frozen=True)
class Series:
    values: np.ndarray


def gather(i, step, s, p, out):
    add(out.sum, p.values[step, i])
    keep_max(out.most, p.values[step, i])
    keep_min(out.least, p.values[step, i])


def tell(_, step, s, p, out):
    emit(out, total_of(out.sum), total_of(out.most), total_of(out.least), total_of(out.unused))


@pytest.mark.slow
def test_a_step_total_on_the_device_is_the_exact_sum_rounded_once(device):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(400, 5)) * 2.0 ** rng.integers(-1070, 1020, (400, 1))
    values[:200] *= 2.0 ** rng.integers(-60, 1, (200, 5))
    ties = [[1, 2**-53, 0, 0, 0], [1, 2**-53, 2**-900, 0, 0], [-1, -(2**-53), 5e-324, 0, 0], [0] * 5]
    edges = [[5e-324] * 5, [1e308, 1e308, -1e308, 3, 0], [1e308, 1e308, 0, 0, 0], [-np.inf, 1, 0, 0, 0]]
    values[:9] = [*ties, *edges, [np.nan, 1, 0, 0, 0]]
    workload = Simulation(
        [Pass(gather, over=5), Pass(tell)],
        params=Series,
        steps=len(values),
        state={"none": (bool, 1)},
        step_totals={"sum": Sum(float), "most": Max(float), "least": Min(float), "unused": Min(int)},
        records={"sum": float, "most": float, "least": float, "unused": int},
    )
    found = Stepping(workload, device, {"values": values}).run().records
    sums = (
        [math.fsum(row) for row in values[:5]]
        + [1e308, np.inf, -np.inf, np.nan]
        + [math.fsum(row) for row in values[9:]]
    )
    np.testing.assert_array_equal(found["sum"], sums)
    np.testing.assert_array_equal([found["most"], found["least"]], [values.max(axis=1), values.min(axis=1)])
    assert set(found["unused"]) == {2**63 - 1}


def double(i, step, s, p, out):
    s.a[i] = 2 * s.a[i] % 1009
    add(out.sum, s.a[i])


def shift_on_the_host(step, s, p, stream):
    if step == 14:
        raise KeyError("no such luck")
    if stream is None:
        s.a[:] += step
    else:
        s.a.copy_to_device(s.a.copy_to_host() + step, stream=stream)


def note(_, step, s, p, out):
    emit(out, total_of(out.sum))


@pytest.mark.slow
def test_host_passes_take_their_turns_among_the_others(device):
    passes = [
        Pass(double, over=3),
        HostPass(shift_on_the_host, every=3),
        Pass(note),
        HostPass(shift_on_the_host, every=2),
    ]
    declared = {
        "state": {"a": (int, 3)},
        "step_totals": {"sum": Sum(int)},
        "records": {"sum": int},
        "frames": ["a"],
    }
    compiled = Stepping(Simulation(passes, start=[HostPass(shift_on_the_host)], steps=20, **declared), device)
    with pytest.raises(ItemError, match=r"(?s)14.*test_simulations.py.*no such luck"):
        compiled.run()
    a, sums, frames = -1, [], []
    for step in range(14):
        sums.append(3 * (a := 2 * a % 1009))
        frames.append(a := a + step * (step % 3 == 2) + step * (step % 2))
    compiled.bound = bind(
        Simulation(passes, start=[HostPass(shift_on_the_host)], steps=14, **declared), {}, {}
    )
    for pause in (False, True):
        found = compiled.run(cuts=[3], pause=pause)
        assert found.records["sum"].tolist() == sums and [frame["a"][0] for frame in found.frames] == frames


@pytest.mark.slow
def test_the_heat_example(device):
    found, u = Stepping(str(EXAMPLES / "heat.py"), device).run(), np.zeros((128, 128))
    u[0] = 1
    for _ in range(4000):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    assert np.array_equal(found.state["u"], u) and len(found.frames) == 10


@pytest.mark.gpu
def test_the_n_body_example(gpu):
    compiled = Stepping(str(EXAMPLES / "n_body.py"), gpu, bodies=512, steps=200)
    found, state = compiled.run(cuts=[7, 100]), blank(compiled.bound)
    list(run_steps(compiled.bound, state, range(0)))  # Only its start.
    x, v = state["x"].astype(float), np.zeros((512, 3))
    for _ in range(200):
        apart = x[None] - x[:, None]
        v += (apart * ((apart**2).sum(axis=2, keepdims=True) + 0.01) ** -1.5).sum(axis=1) * 0.001 / 512
        x += v * 0.001
    assert np.allclose(found.state["x"], x, atol=1e-4) and found.records["step"].tolist() == [100, 200]
    assert found.records["kinetic"][-1] == pytest.approx(0.5 * (v**2).sum() / 512, rel=1e-4)


def ising_summary(found):
    records = type("Records", (dict,), {"rows": len(found.records["sweep"])})(found.records)
    return ising.summary(SimpleNamespace(records=records), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "size", [16, *(pytest.param(size, marks=pytest.mark.gpu) for size in (20, 64, 128))], ids="size {}".format
)
def test_ising_gives_the_exact_energy_of_a_finite_lattice(gpu, size):
    params = {
        "size": size,
        "temperature": published.CRITICAL_TEMPERATURE,
        "sweeps": 400_000,
        "measure_every": 2,
    }
    figures = ising_summary(Stepping("ising", "cpu" if size == 16 else gpu, **params).run())
    assert figures["energy"] == pytest.approx(
        published.CRITICAL_ENERGY[size], abs=4 * figures["energy_error"]
    )
    assert 2e-4 < figures["energy_error"] < 2e-3


@pytest.mark.slow
def test_ising_gives_onsagers_values_and_its_frames_are_its_lattice(device):
    """A row of this lattice ends within its second word."""
    params = {"size": 150, "sweeps": 6000, "measure_every": 3, "frame_every": 3000}
    found = Stepping("ising", device, **params).run(budget=1e-3)
    figures, spins = ising_summary(found), found.frames[-1]["picture"].astype(int)
    for name, exact in (
        ("energy", published.ONSAGER_ENERGY),
        ("magnetisation", published.YANG_MAGNETISATION),
    ):
        assert figures[name] == pytest.approx(exact, abs=4 * figures[f"{name}_error"])
        assert figures[f"{name}_error"] < 5e-4
    bonds = (spins * (np.roll(spins, 1, 0) + np.roll(spins, 1, 1))).sum()
    assert rows_of(found.records)[-1] == (6000, -bonds / 150**2, spins.sum() / 150**2)
    if device != "cpu":
        assert np.array_equal(Stepping("ising", "cpu", **params).run().state["spins"], found.state["spins"])


def test_the_error_of_a_correlated_series_is_that_of_theory():
    """For x' = r x + noise, the mean of n values has the variance 1 / (n (1 - r)^2)."""
    series = np.random.default_rng(2).normal(size=200_000)
    for n in range(1, len(series)):
        series[n] += 0.95 * series[n - 1]
    assert ising.mean_and_error(series)[1] == pytest.approx(1 / (0.05 * math.sqrt(len(series))), rel=0.1)


@pytest.mark.parametrize(
    ("passes", "declared", "message"),
    [
        ([double], {}, r"Unless it is in a Pass\(...\)"),
        ([], {}, "at least one pass"),
        ([Pass(double, every=2)], {}, "a pass that runs at every step"),
        ([Pass(double, over=2.5)], {}, "`over` must give a count"),
        ([Pass(double)], {"state": {"a": float}}, "Give a a shape"),
        ([Pass(double)], {"frames": ["b"]}, "`frames` names b"),
        ([Pass(double)], {"state": {"a": (float, 2**29)}, "frames": ["a"]}, "A frame is 4.0 GiB"),
        (
            [Pass(double)],
            {"totals": {"n": Sum(int)}, "step_totals": {"n": Sum(int)}},
            "both a total and a step",
        ),
    ],
)
def test_bad_declarations_are_refused(passes, declared, message):
    with pytest.raises(WorkloadError, match=message):
        bind(Simulation(passes, **{"steps": 1, "state": {"a": (int, 1)}, **declared}), {}, {})


@pytest.mark.gpu
def test_a_kernel_in_cuda_c_goes_on_from_step_to_step(store):
    pytest.importorskip("cupy")
    run(EXAMPLES / "cuda_c.py", store, {"size": 50, "rounds": 7, "steps": 30}, device="cuda:0")
    cy, cx = 3.0 * np.mgrid[:50, :50] / 50 - np.array([1.5, 2.0])[:, None, None]
    x, y, counts = np.zeros((3, 50, 50))
    for _ in range(7 * 30):
        inside = x * x + y * y <= 4
        x, y = np.where(inside, x * x - y * y + cx, x), np.where(inside, 2 * x * y + cy, y)
        counts += inside
    assert np.array_equal(read_results(store).state["counts"], counts) and counts.max() == 210
