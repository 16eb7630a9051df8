"""A fork goes on from another campaign's checkpoint, and needs nothing of it afterwards."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from campaigns import RING, STEADY, WALKS, WORKLOADS, command, option, run, session, snapshot, workers
from faults import Crash, before_write, crash, spoil
from launching import rows_of
from slicewise.kernels import WorkloadError
from slicewise.storage import Damaged, StoreError, origin, read_results, read_status
from slicewise.storage.schema.entries import LaneGroup
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.tasks import BadInput, checkpoints, fork, forking, policy, verify
from workloads import ring, walks

DRIFT = str(WORKLOADS / "drift.py")
SIMULATION = f"{DRIFT}:simulation"


@pytest.fixture(autouse=True)
def not_compiled_ahead(request, monkeypatch):
    """That takes two processes, and the run that follows compiles too."""
    if not request.node.get_closest_marker("checked"):
        monkeypatch.setattr(forking, "faults_of", lambda plan: [])


def everything(store):
    results = read_results(store)
    frames = {name: taken[:] for name, taken in results.frames.items()}
    return results.totals, dict(results.records), dict(results.state), frames


def origin_files(store):
    return sorted(file for file in (store / "_slicewise/origin").rglob("*") if file.is_file())


@pytest.mark.slow
@pytest.mark.main_use
def test_a_fork_goes_on_with_the_same_draws_through_kills_and_damage(
    old, store, tmp_path, device, monkeypatch
):
    run(SIMULATION, whole := tmp_path / "whole.zarr", {"steps": 60}, device=option(device))
    before, first, whole = snapshot(old), read_results(old), read_results(whole)
    status = fork(old, store, {"steps": 60, "push": 5})
    assert (status.state, status.done, status.total) == ("created", 0, 40)
    assert (status.origin.store, status.origin.step, status.origin.params["push"]) == (str(old), 20, 0)
    assert snapshot(old) == before and verify(store) == []
    assert np.array_equal(read_results(store).state["x"], first.state["x"])
    shutil.rmtree(old)

    monkeypatch.setattr(policy, "next_slice", lambda *given: 1e-5)
    monkeypatch.setattr(policy, "slice_after_fault", lambda last: last)

    def misbehave(checkpoint):
        if read_status(store).checkpoints == 1:  # Only the origin's twin is left to go on from.
            for file in [*store.glob("_slicewise/saves/*/x/c.0"), origin_files(store)[0]]:
                spoil(file, "flip")
            workers()[0].kill()

    status = run(None, store, device=option(device), launch="100us", on=misbehave)
    assert (status.state, status.done, status.history_counts["damage"]) == ("done", 40, 2)
    results, steps = read_results(store), np.arange(20, 60)
    assert np.array_equal(results.state["x"], whole.state["x"] + 5 * 40)
    assert np.array_equal(results.records["step"], steps)
    assert np.array_equal(results.records["x"], whole.records["x"][20:] + 5 * (steps - 19))
    assert np.array_equal(results.totals["jumps"], whole.totals["jumps"] - first.totals["jumps"])
    assert results.summary == {"moves_in_a_step": 50}
    frames = results.frames["x"]
    assert frames.steps.tolist() == [21, 28, 35, 42, 49, 56]
    assert np.array_equal(frames[:], whole.frames["x"][2:] + 5 * (frames.steps[:, None] - 20))
    assert zarr.open_group(store, mode="r").attrs["provenance"]["origin"]["step"] == 20
    assert verify(store) == []


@pytest.mark.slow
def test_a_fork_is_repaired_extended_and_forked_without_the_old_campaign(old, store, tmp_path, device):
    fork(old, store, {"steps": 40, "push": 5})
    shutil.rmtree(old)
    run(None, store, device=option(device))
    sound, (first, twin) = everything(store), origin_files(store)
    for file in (first, *(store / key for key in ("records/x/c.0", "frames/x/c.0.0", "state/x/c.0"))):
        spoil(file, "flip")
    shutil.rmtree(store / "_slicewise/saves")
    assert len(verify(store)) >= 5 and verify(store, repair=True, device=option(device)) == []
    np.testing.assert_equal(everything(store), sound)
    assert "step 20: " in command("debug", store).stdout

    fork(store, second := tmp_path / "second.zarr", {"steps": 50})
    assert run(None, second, device=option(device)).done == 10
    assert run(None, store, {"steps": 50}, extend=True, device=option(device)).done == 30
    assert np.array_equal(read_results(second).state["x"], read_results(store).state["x"])

    spoil(twin, "delete")
    assert len(verify(store)) == 1 and verify(store, repair=True) == []
    for file in (first, twin):
        spoil(file, "delete")
    assert len(verify(store, repair=True)) == 2


@pytest.mark.slow
def test_a_fork_whose_origin_is_lost_does_not_start_from_zeros(old, store, device):
    fork(old, store, {"steps": 40})
    for file in origin_files(store):
        spoil(file, "flip")
    with pytest.raises(Damaged, match=r"So is its twin.*Fork again"):
        run(None, store, device=option(device))
    assert read_status(store).done == 0


@pytest.mark.slow
def test_chains_fork_within_a_round_and_with_finished_lanes(store, tmp_path, device):
    params = {"lanes": 100, "steps": 130, "round": 50, "life": 300}
    run(WALKS, old := tmp_path / "old.zarr", params, device=option(device))
    fork(old, store, {"steps": 400})
    status = run(None, store, device=option(device), slice="10ms", launch="100us")
    assert status.done == status.total == read_results(store).totals["residues"].sum() < 100 * 270
    state, totals, rows = walks.model(walks.Params(**params | {"steps": 400}))
    results = read_results(store)
    np.testing.assert_equal(dict(results.state), state)
    assert rows_of(results.records) == [row for row in rows if row[1] >= 130]
    assert results.totals["sum"] + read_results(old).totals["sum"] == totals["sum"]
    assert verify(store) == []


@pytest.mark.slow
def test_a_generator_that_until_ended_is_forked_with_the_lanes_that_are_left(store, tmp_path, device):
    old, whole, generator = tmp_path / "old.zarr", tmp_path / "whole.zarr", f"{DRIFT}:generator"
    first = run(generator, old, {"steps": 0, "stop_at": 1, "every": 40}, device=option(device))
    run(generator, whole, {"steps": 0}, device=option(device))
    with pytest.raises(WorkloadError, match=r"`walk` reads p\.offset"):
        fork(old, store, {"stop_at": 10**6, "offset": 9})
    assert fork(old, store, {"stop_at": 10**6}).total == 50 - first.done < 50
    status = run(None, store, device=option(device))
    assert (status.state, status.done, status.reason) == ("done", status.total, None)
    assert rows_of(read_results(old).records) + rows_of(read_results(store).records) == rows_of(
        read_results(whole).records
    )
    assert verify(store) == []
    with pytest.raises(BadInput, match="nothing to do"):
        fork(store, tmp_path / "third.zarr")


@pytest.mark.slow
def test_a_running_campaign_is_forked_at_a_later_checkpoint_if_it_clears_the_state_away(
    store, tmp_path, device, monkeypatch
):
    params, old, copy, seen = (
        {"cells": 20, "steps": 10**9, "every": 10**6, "frame_every": 0},
        tmp_path / "o",
        origin.begun_from,
        [],
    )
    running = checkpoints(RING, old, params, device=option(device), slice="10ms", launch="1ms")
    while next(running).checkpoints < 1:
        pass

    def copy_too_late(source, saves, *more):
        seen.append(saves[0])
        while len(seen) == 1 and (old / saves[0].key).exists():
            next(running)
        if len(seen) == 1:
            running.close()
        return copy(source, saves, *more)

    monkeypatch.setattr(origin, "begun_from", copy_too_late)
    step = fork(old, store).origin.step
    assert step == seen[1].step > seen[0].step and len(list((store / "_slicewise/origin").iterdir())) == 1
    np.testing.assert_equal(dict(read_results(store).state), dict(read_results(old).state))
    assert verify(store) == []


def test_a_crash_leaves_a_whole_fork_or_none(old, tmp_path):
    outcomes = set()
    for number in range(4):
        new = tmp_path / f"{number}.zarr"
        with pytest.raises(Crash), before_write(number, crash):
            fork(old, new, {"steps": 30})
        outcomes.add(exists := Store(new).exists())
        if not exists:
            fork(old, new, {"steps": 30})
        assert np.array_equal(read_results(new).state["x"], read_results(old).state["x"])
        assert len(origin_files(new)) == 2
    assert outcomes == {False, True}


def test_of_two_forks_to_one_place_the_first_stands(old, store):
    overtaken = before_write(2, lambda: fork(old, store, {"steps": 30, "push": 1}))
    with pytest.raises(StoreError, match="Another process has made"), overtaken:
        fork(old, store, {"steps": 30, "push": 2})
    assert read_status(store).params["push"] == 1 and verify(store) == [] and len(origin_files(store)) == 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (
            ["old.zarr", "new", "-p", "steps=30", "-p", "walkers=51"],
            "would change x from int64[50] to int64[51]",
        ),
        (["old.zarr", "new"], "has taken 20 steps, and the fork would end after 20"),
        (["old.zarr", "new", "-p", "stepz=30"], "no parameter stepz"),
        (["old.zarr", "new", "--input", "stepz=old.zarr/state/x"], "no input stepz"),
        (["old.zarr", "old.zarr", "-p", "steps=30"], "holds a campaign already"),
        (["old.zarr", "old.zarr/new", "-p", "steps=30"], "is inside the campaign"),
        (["old.zarr", ".", "-p", "steps=30"], "is not empty"),
        (["none.zarr", "new"], "There is no campaign"),
        (["old.zarr", "new", "-p", "steps=30", "--workload", f"{DRIFT}:generator"], "you asked for"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(old, tmp_path, slicewise, arguments, said):
    before = snapshot(tmp_path), set(tmp_path.rglob("*"))
    status, output, error = slicewise("fork", *arguments)
    assert (status, output, len(error.splitlines())) == (2, "", 1) and said in error
    assert (snapshot(tmp_path), set(tmp_path.rglob("*"))) == before


def test_only_state_that_is_whole_and_at_one_step_is_forked(old, store, tmp_path):
    for name, workload, params, said in (
        ("sweep", STEADY, {"stop": 9}, "is a sweep"),
        ("chains", WALKS, {"lanes": 4, "steps": 9}, "no checkpoint after a whole step"),
    ):
        plan = session(workload, tmp_path / name, params).plan
        plan.create_store(plan.first_head())
        with pytest.raises(BadInput, match=said):
            fork(tmp_path / name, store)
    uneven = LaneGroup(Span(0, 2), 7), LaneGroup(Span(2, 4), 3)
    Store(tmp_path / "chains").update(
        lambda head: replace(head, carried=replace(head.carried, groups=uneven))
    )
    with pytest.raises(BadInput, match="from 3 to 7 steps"):
        fork(tmp_path / "chains", store)
    assert not store.exists()
    spoil(old / Store(old).read().carried.saves[0].key / "x/c.0", "flip")
    with pytest.raises(Damaged, match=r"old\.zarr is damaged"):
        fork(old, store, {"steps": 30})
    assert not snapshot(store)


def test_changed_code_is_forked_only_if_it_is_accepted(old, store, tmp_path):
    (file := tmp_path / "drift.py").write_text(
        (WORKLOADS / "drift.py").read_text().replace("+ p.push", "- p.push")
    )
    with pytest.raises(BadInput, match="code has changed since: move"):
        fork(old, store, {"steps": 30}, workload=f"{file}:simulation")
    status = fork(old, store, {"steps": 30}, workload=f"{file}:simulation", accept_code=True)
    assert status.history[-1].message == "Accepted changed code: move."


@pytest.mark.slow
@pytest.mark.checked
def test_the_command_forks_a_campaign_that_then_resumes(store, tmp_path, device):
    params, old = {"cells": 30, "steps": 20}, tmp_path / "old.zarr"
    run(RING, old, params, device=option(device))
    assert "forked from" in command("fork", old, store, "-p", "steps=50", "-p", "frame_every=10").stderr
    ended = command("resume", store, "--device", option(device))
    assert "done, 30 of 30 steps" in ended.stdout and f"Forked from {old} after 20 steps" in ended.stdout
    for reading in ("status", "results"):
        assert json.loads(command(reading, store, "--json").stdout)["origin"]["step"] == 20
    state, _, rows, frames = ring.model(ring.Params(**params | {"steps": 50, "frame_every": 10}))
    results = read_results(store)
    np.testing.assert_equal((dict(results.state), list(results.frames["a"])), (state, frames[2:]))
    assert rows_of(results.records) == [row for row in rows if row[0] >= 20]


FORCED = """
from dataclasses import dataclass
import numpy as np
from slicewise.kernels import Pass, Simulation

@dataclass(frozen=True)
class Params:
    steps: int
    force: np.ndarray

def push(i, step, s, p, out):
    s.x[i] += p.force[i]

workload = Simulation([Pass(push, over=3)], params=Params, steps=lambda p: p.steps, state={"x": (int, 3)})
"""


@pytest.mark.slow
def test_a_fork_may_have_another_input(store, tmp_path):
    workload, old = tmp_path / "forced.py", tmp_path / "old.zarr"
    workload.write_text(FORCED)
    run(str(workload), old, {"steps": 2}, inputs={"force": np.array([1, 2, 3])})
    fork(old, store, {"steps": 5}, {"force": np.array([10, 0, -10])})
    run(None, store)
    assert read_results(store).state["x"].tolist() == [32, 4, -24]
