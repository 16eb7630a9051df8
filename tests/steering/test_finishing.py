"""`finish(out)` in a pass makes that step a simulation's last."""

from dataclasses import replace

import numpy as np
import pytest
from campaigns import WORKLOADS, command, option, run, session, workers
from faults import spoil
from launching import Compiled, rows_of
from slicewise.cli.output.report import render
from slicewise.kernels import Pass, Sum, Sweep, WorkloadError, finish
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.storage import read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks import BadInput, fork, policy, verify
from workloads import solver

SOLVER = f"{WORKLOADS}/solver.py:workload"


def assert_as_modelled(store):
    results = read_results(store)
    u, mass, rows, frames = solver.model(solver.Params(**results.params))
    found = results.state["u"], results.totals["mass"], rows_of(results.records), list(results.frames["u"])
    np.testing.assert_equal(found, (u, mass, rows, frames))
    assert (read_status(store).state, results.done) == ("done", len(rows)) and verify(store) == []


@pytest.mark.parametrize(
    ("workload", "params"),
    [
        pytest.param(solver.workload, {"cells": 100_000}, marks=pytest.mark.slow),
        pytest.param(solver.with_host_passes, {}, marks=pytest.mark.slow),
        pytest.param(solver.workload, {"tolerance": -1}, marks=pytest.mark.slow),
        pytest.param(solver.workload, {"cells": 100, "tolerance": 900}, marks=pytest.mark.slow),
    ],
    ids=["long passes", "host passes", "in the start", "one block"],
)
def test_the_step_runs_to_its_end_and_no_further_however_it_is_cut(device, workload, params):
    compiled = Compiled(workload, device, **params)
    u, mass, rows, frames = solver.model(compiled.bound.p)
    for budget, pause in ((0.1, False), (1e-5, False), (1e-5, True)):
        compiled.backend.memory.clear()
        batches = []
        while not (batches and batches[-1].is_hit):
            work = range(batches[-1].done.stop if batches else 0, compiled.bound.length)
            batches += compiled.launcher.run(work, budget, lambda pause=pause: pause, range(1), 1)
            assert batches[-1].done.stop <= len(rows)
        compiled.backend.memory.read(0, (state := np.empty_like(u)).view(np.uint8))
        assert np.array_equal(state, u) and sum(batch.totals["mass"][0] for batch in batches) == mass
        assert [row for batch in batches for block in batch.records for row in rows_of(block)] == rows
        np.testing.assert_equal([frame["u"] for batch in batches for frame in batch.frames], frames)


def test_plain_python_stops_at_the_same_step():
    for tolerance in (1000, -1):
        bound = bind(solver.workload, {"cells": 5, "tolerance": tolerance}, {})
        outcomes = bound.shape.interpret(bound, range(10**6), range(1), {"u": np.zeros((1, 5), int)})
        assert [row for outcome in outcomes for row in outcome.records] == solver.model(bound.p)[2]


def test_a_call_through_a_default_argument_counts():
    def end(out, *, how=finish):
        how(out)

    passes = [Pass(lambda i, step, s, p, out: end(out))]
    for workload in (
        Sweep(lambda n, p, out: end(out), items=range(9), totals={"n": Sum(int)}),
        replace(solver.workload, passes=passes, start=()),
    ):
        assert bind(workload, {}, {}).has_hits


def test_a_simulation_that_nothing_could_end_is_refused():
    with pytest.raises(WorkloadError, match="would never end"):
        bind(replace(solver.workload, passes=[Pass(solver.relax)], start=()), {}, {})


@pytest.mark.slow
def test_it_compiles_for_a_gpu():
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((7, 5))
    assert compile_python(target, bind(solver.workload, {}, {})).launch.startswith(b"\x7fELF")


@pytest.mark.slow
def test_a_campaign_with_no_limit_ends_there_through_kills_and_audits(store, device, monkeypatch, slicewise):
    longest = [1e-5]
    monkeypatch.setattr(policy, "next_slice", lambda *given: longest[0])
    monkeypatch.setattr(policy, "slice_after_fault", lambda last: last)

    def misbehave(checkpoint):
        if read_status(store).checkpoints == 2:
            workers()[0].kill()
            longest[0] = 10

    status = run(SOLVER, store, device=option(device), launch="100us", audit="100%", on=misbehave)
    assert (status.total, status.reason) == (0, f"It ended at step {status.done - 1}, which called `finish`.")
    assert status.history_counts["worker died"] == 1 and "audit mismatch" not in status.history_counts
    assert_as_modelled(store)
    assert f": done, {status.done} steps\n" in slicewise("results", store)[1]
    assert f"{status.done} steps</dt>" in render(Store(store))
    assert session(None, store, accept_code=True).finish_if_done()


@pytest.mark.slow
def test_a_finished_simulation_is_repaired_and_forked_but_not_extended(store, tmp_path, device):
    assert run(SOLVER, store, {"steps": 30}, device=option(device)).reason is None
    first = run(None, store, {"steps": 500}, extend=True, device=option(device))
    assert_as_modelled(store)
    with pytest.raises(BadInput, match="stopped early"):
        session(None, store, {"steps": 600}, extend=True)
    for file in (*store.glob("_slicewise/saves/*/u/c.0"), store / "records/step/c.0"):
        spoil(file, "flip")
    assert verify(store, repair=True, device=option(device)) == []
    assert read_status(store).reason == first.reason
    assert_as_modelled(store)

    assert fork(store, finer := tmp_path / "finer.zarr", {"tolerance": 10, "steps": 0}).total == 0
    u, _, rows, _ = solver.model(solver.Params(tolerance=10))
    assert first.done + run(None, finer, device=option(device)).done == len(rows)
    assert np.array_equal(read_results(finer).state["u"], u)


@pytest.mark.slow
def test_the_commands_take_a_simulation_with_no_limit(store, device):
    checked = command("check", SOLVER, "-p", "cells=5", "-p", "tolerance=1e9")
    assert checked.returncode == 0 and "agrees with plain Python" in checked.stdout, checked
    ended = command(
        "run",
        SOLVER,
        store,
        "--device",
        option(device),
        "-p",
        "tolerance=0",
        "--for",
        "1s",
        "--slice",
        "200ms",
    )
    assert " steps. Run the same" in ended.stderr and " left" not in ended.stderr
    assert "%" not in command("status", store).stdout + command("status", store.parent).stdout
    assert command("profile", SOLVER, "--device", option(device)).returncode == 0
