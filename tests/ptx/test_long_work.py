"""Python kernels of which one item, step or index outlasts a launch, a slice and the process."""

import os
import signal
from contextlib import closing, suppress

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import EXAMPLES, WORKLOADS, checkpoints, run, session, start, wait_until
from launching import Stepping, rows_of
from slicewise.kernels import Sum, Sweep, add
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_for, compile_python, open_backend
from slicewise.kernels.launching.pausable.long_items import PausingLauncher
from slicewise.kernels.python.compiler.cuda.target import CudaTarget
from slicewise.kernels.shapes.simulation.kernel import strips, turns
from slicewise.storage import StoreError, read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks import CampaignFailed, policy, verify
from slicewise.tasks.context import RunContext
from workloads import long_work, stencil

LONG = WORKLOADS / "long_work.py"
BRIEF = {"slice": 0.05, "launch": 0.005}
OVERRUN = policy.LaunchWatch.overrun  # As it is before a fixture replaces it.


@pytest.fixture
def pausing(kernel_device, monkeypatch):
    """The options and parameters of a campaign that pauses from its start."""
    monkeypatch.setenv("INTERPRET_OWN", "1")
    monkeypatch.setattr(RunContext, "must_pause", RunContext.can_pause)
    params = {"count": 40, "turns": 30_000} if kernel_device == "cpu" else {"count": 3000, "turns": 3 * 10**8}
    return {"device": kernel_device, **BRIEF}, params


def stop_midway(workload, store, params, options):
    def stop_if_paused(checkpoint):
        if (launch := read_status(store).paused_launch) and not launch.kernel:
            running.stop()

    with session(workload, store, params, on=stop_if_paused, **options) as running:
        status = running.run()
    assert status.state == "interrupted" and status.paused_launch and verify(store) == []


def assert_as_the_model(store, shape, params):
    results, states = read_results(store), list(long_work.states(shape, long_work.Params(**params)))
    rows = [row for xs in states for row in enumerate(xs)]
    assert rows_of(results.records) == (sorted(rows, key=lambda row: row[0]) if shape == "chains" else rows)
    assert results.totals["sum"] == sum(map(sum, states)) and verify(store) == []
    assert not Store(store).read().midsteps
    if shape == "sweep":
        xs = np.array(states[0])
        assert np.array_equal(results.totals["cells"], len(xs) // 4 + 100 * np.bincount(xs % 4))
        assert [best.value for best in results.totals["best"]] == sorted(xs)[:-3:-1]
        assert not list(store.glob("_slicewise/saves/*"))
    else:
        assert results.state["x"].tolist() == states[-1]
    assert shape != "simulation" or results.state["calls"] == len(states)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["sweep", "chains", "simulation"])
def test_it_is_stopped_within_an_item_and_goes_on_in_another_process(shape, pausing, store, slicewise):
    options, params = pausing
    stop_midway(f"{LONG}:{shape}", store, params, options)
    assert "its Python code" in slicewise("status", store)[1] and not read_results(store).records.rows
    status = run(None, store, **options)
    assert (
        not {"change", "damage", "bad state"} & set(status.history_counts)
        and "long work" in status.history_counts
    )
    assert_as_the_model(store, shape, params)


@pytest.mark.slow
def test_a_long_index_is_saved_beside_a_kernel_pass(pausing, store):
    options, params = pausing
    stop_midway(f"{LONG}:with_kernel", store, params, options)
    assert list(read_results(store).text) == ["call 1"]
    assert not {"change", "damage", "bad state"} & set(run(None, store, **options).history_counts)
    assert_as_the_model(store, "simulation", params)
    assert list(read_results(store).text) == ["call 1", "call 2"]


@pytest.mark.slow
def test_a_sweep_with_maps_is_saved_while_it_repeats_items(kernel_device, device):
    """The first launch runs past the hit. So its items are computed again, and then once more to be subtracted."""
    bound = bind(long_work.search, {"turns": 9000 if device == "cpu" else 3 * 10**7}, {})
    compiled = compile_for(device, bound, is_pausing=True)
    with closing(open_backend(device, compiled, {})) as backend:
        launcher, cells, batches, repeats = (
            PausingLauncher(backend, lambda: bound),
            np.zeros(4, int),
            [],
            set(),
        )
        launcher.may_pause = True
        while not (batches and batches[-1].is_hit):
            work = range(batches[-1].done.stop if batches else 0, 40)
            batches += launcher.run(work, 1e-3, lambda: True, range(1), 0)
            backend.memory.read(0, added := np.empty(32, np.uint8))
            cells += added.view(np.int64)
            snapshot = launcher.snapshot()
            repeats |= {batches[-1].done.stop} if len(snapshot.get("undone", ())) else set()
            launcher.restore({})
            launcher.restore(snapshot)
    xs = np.array(next(long_work.states("sweep", bound.p))[:6])
    assert repeats == {0, 6} and [x for one in batches for block in one.records for x in block["x"]] == [*xs]
    assert np.array_equal(cells, np.bincount(np.arange(6) % 4) + 100 * np.bincount(xs % 4, minlength=4))


@pytest.mark.slow
def test_kills_and_damage_change_nothing(pausing, store):
    options, params = pausing
    params |= {"turns": 2 * params["turns"]}
    stop_midway(f"{LONG}:sweep", store, params, options)
    before, process = (
        checkpoints(store),
        start("resume", store, "--device", options["device"], "--slice", "0.05s"),
    )

    def has_gone_on():
        with suppress(StoreError):
            return checkpoints(store) > before + 1

    wait_until(has_gone_on, 240)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (store / Store(store).read().midsteps[0].saved.key / "kernel-passes").write_bytes(b"damaged")
    assert "damage" in run(None, store, **options).history_counts
    assert_as_the_model(store, "sweep", params)


@pytest.mark.slow
def test_a_long_item_that_raises_is_named(pausing, store):
    options, params = pausing
    with pytest.raises(CampaignFailed, match="Item 19 raised an exception"):
        run(f"{LONG}:sweep", store, params | {"failing": 19, "turns": params["turns"] // 2}, **options)
    assert read_results(store).records["n"].tolist() == list(range(19))


@pytest.mark.gpu
@pytest.mark.checked
@pytest.mark.parametrize(("turns", "cause"), [(10**8, "rewritten to pause"), (3 * 10**9, "silent for 2 s")])
def test_late_launches_or_a_hang_make_it_pause(turns, cause, store, caplog):
    params = {"count": 3000, "turns": turns, "steps": 4 if turns < 10**9 else 1}
    status = run(f"{LONG}:chains", store, params, device="cuda:0", launch="5ms", hang_after="2s")
    assert cause in caplog.text and (turns < 10**9 or "long work" in status.history_counts)
    assert_as_the_model(store, "chains", params)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("workload", "params"),
    [
        ("landau_damping.py", {}),
        ("lennard_jones.py", {"steps": 200}),
    ],
)
def test_floats_keep_their_bits(workload, params, gpu):
    simulation = Stepping(str(EXAMPLES / workload), gpu, **params)
    native, bound = simulation.run(), simulation.bound
    program = compile_for(gpu, bound, is_pausing=True)
    assert program.pausable, program.refusal
    simulation.backend = open_backend(gpu, program, bound.inputs)
    simulation.launcher = PausingLauncher(simulation.backend, lambda: bound)
    try:
        paused = simulation.run(budget=1e-4)
    finally:
        simulation.backend.close()
    assert paused.bits() == native.bits() and len(paused.launches) > 20
    assert all(one.tobytes() == native.state[name].tobytes() for name, one in paused.state.items())


@pytest.mark.slow
def test_a_gpus_strips_and_votes_give_the_models_grid(kernel_device, device, monkeypatch):
    monkeypatch.setattr(strips, "FEWEST_CELLS", 1)
    monkeypatch.setattr(strips, "SHORTEST_AXIS", 4)
    for name in ("LONE_BLOCK", "WIDE_BLOCK"):
        monkeypatch.setattr(turns, name, 32)
    grid = Stepping(stencil.workload, device, rows=13, columns=36, steps=2)
    program = compile_for(device, grid.bound, is_pausing=True)
    assert program.pausable, program.refusal
    grid.backend = open_backend(device, program, {})
    grid.launcher = PausingLauncher(grid.backend, lambda: grid.bound)
    try:
        found, (expected, sums) = grid.run(budget=0.05), stencil.model(grid.bound.p)
    finally:
        grid.backend.close()
    assert np.array_equal(found.state["u"], expected) and found.records["sum"].tolist() == sums


@pytest.mark.slow
@pytest.mark.parametrize("modulus", [11, 5003])
def test_a_gpus_unrolled_items_fill_a_top_list_with_the_lowest_of_those_that_tie(pausing, store, modulus):
    count = 3000 if pausing[0]["device"] == "cpu" else 10**7
    status = run(f"{LONG}:ranked", store, {"count": count, "turns": modulus}, **pausing[0])
    values = np.arange(count) * 7 % modulus
    wanted = [(values[n], n) for n in np.argsort(-values, kind="stable")[:9]]
    assert status.state == "done"
    assert [(one.value, one.item) for one in read_results(store).totals["best"]] == wanted


def test_a_kernel_that_prints_says_why_it_cannot_pause():
    def visit(n, p, out):
        print(n)
        add(out.sum, n)

    program = compile_python(
        CudaTarget((7, 5)), bind(Sweep(visit, items=range(3), totals={"sum": Sum(int)}), {}, {}), True
    )
    assert not program.pausable and "it prints" in program.notes[0].text


def test_only_several_late_launches_or_one_very_late_count():
    watch = policy.LaunchWatch()
    assert OVERRUN(watch, [0.005, 0.0109, 0.038, 0.038], 0.005) == 0
    assert OVERRUN(watch, [0.005, 0.025], 0.005) == pytest.approx(0.02)
    assert OVERRUN(policy.LaunchWatch(), [0.369], 0.005) == pytest.approx(0.364)
    assert OVERRUN(policy.LaunchWatch(), [0.138] * 9, 0.1) == 0


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.parametrize("device", ["cpu"])
def test_it_goes_on_with_the_plain_kernel_if_the_pausable_cannot_be_opened(pausing, store, monkeypatch):
    options, params = pausing
    monkeypatch.setenv("INTERPRET_NO_ADDRESSES", "1")
    status = run(f"{LONG}:sweep", store, params, **options)
    assert status.state == "done" and "set aside" not in status.history_counts
    assert sum("did not grant the addresses" in event.message for event in status.history) == 1
    assert_as_the_model(store, "sweep", params)
