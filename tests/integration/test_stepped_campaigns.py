"""Whole campaigns of chains and simulations, with real workers and a real store."""

import re

import numpy as np
import pytest
import xarray
import zarr
from campaigns import RING, STEADY, WALKS, assert_steady, command, option, run, session, workers
from launching import rows_of
from slicewise.storage import Best, Damaged, StoreError, read_results, read_status, verify
from slicewise.storage.store import Store
from slicewise.tasks import policy
from slicewise.tasks.claiming import load_balance
from slicewise.tasks.devices import selection
from slicewise.tasks.devices.discovery import Device, Discovery
from slicewise.tasks.errors import BadInput, CampaignFailed
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request
from slicewise.tasks.repair import repair
from workloads import ring, walks


def assert_as_modelled(store, workload):
    results = read_results(store)
    state, totals, rows, *frames = workload.model(workload.Params(**results.params))
    assert read_status(store).state == "done" and results.done == results.total
    assert {
        n: (v.value, v.item) if isinstance(v, Best) else np.asarray(v).tolist()
        for n, v in results.totals.items()
    } == totals
    assert rows_of(results.records) == rows
    public = zarr.open_group(store, mode="r")
    assert list(results.state) == list(state) and set(public["state"]) == set(state)
    for name, values in state.items():
        assert np.array_equal(results.state[name], values) and np.array_equal(
            public["state"][name][:], values
        )
    for expected in frames:
        assert np.array_equal(results.frames["a"][:], expected) and np.array_equal(
            public["frames/a"][:], expected
        )
    assert verify.find_damage(Store(store)) == []
    assert len(list((store / "_slicewise" / "saves").iterdir())) == len(Store(store).read().carried.saves)


def newest_save(store):
    return store / Store(store).read().carried.saves[0].key


CASES = {
    "chains": (
        WALKS,
        walks,
        {"lanes": 200, "steps": 1000, "round": 250, "every": 100, "life": 2000, "work": 100},
    ),
    "simulation": (RING, ring, {"cells": 3000, "steps": 200, "every": 50, "frame_every": 7}),
}


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.checked
@pytest.mark.parametrize("shape", ["sweep", *CASES])
def test_kills_with_every_safety_check_on_give_the_bits_of_one_run(store, device, shape, monkeypatch):
    sweep = {"stop": 10**6, "rounds": 10} if device == "cpu" else {"stop": 4 * 10**7, "rounds": 1, "every": 2}
    file, workload, params = CASES.get(shape, (STEADY, None, sweep))
    seen = []
    monkeypatch.setattr(policy, "next_slice", lambda *given: 1e-5 if len(seen) < 9 else 1.0)

    def kill(checkpoint):
        seen.append(checkpoint)
        if len(seen) in (1, 3):
            workers()[0].kill()

    with session(file, store, params, device=option(device), launch="100us", on=kill) as running:
        status = running.run()
    # A GPU may have ended the work before the second kill.
    assert status.history_counts["worker died"] >= 1 + (device == "cpu") and not status.findings
    assert all(piece.digest for piece in Store(store).read().known_pieces.values())
    assert_as_modelled(store, workload) if workload else assert_steady(store, params["stop"])


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.parametrize("shape", CASES)
def test_kills_damage_and_extending_give_the_bits_of_one_run(store, device, shape, caplog, monkeypatch):
    (file, workload, params), seen = CASES[shape], []

    longest = [1e-5]
    monkeypatch.setattr(policy, "next_slice", lambda *given: longest[0])
    monkeypatch.setattr(policy, "slice_after_fault", lambda last: last)

    def misbehave(checkpoint):
        seen.append(checkpoint)
        if len(seen) == 3:
            next(newest_save(store).glob("[ax]/c*")).write_bytes(b"")
        if len(seen) in (1, 3):
            workers()[0].kill()
        if len(seen) == 12:
            longest[0] = 1.0

    # Slices this short end at the first step that they can, and so also at those of frames.
    with session(file, store, params, device=option(device), launch="100us", on=misbehave) as running:
        status = running.run()
    assert status.history_counts["worker died"] == 2 and status.history_counts["damage"] == 1
    assert_as_modelled(store, workload)
    assert caplog.text.count("lanes fill") == (shape == "chains" and device != "cpu")

    with session(
        file, store, {**params, "steps": params["steps"] + 501}, extend=True, device="cpu"
    ) as longer:
        longer.prepare()
        assert read_status(store).state == "running" and not list(zarr.open_group(store, mode="r")["state"])
        longer.run()
    assert_as_modelled(store, workload)
    theirs = xarray.open_zarr(store, group="state", chunks=None)
    assert all(read_results(store).to_xarray()[name].equals(theirs[name]) for name in theirs)
    if shape == "chains":
        with pytest.raises(BadInput, match="1,501 steps end within a round"):
            session(file, store, {**params, "steps": 4000}, extend=True)


@pytest.mark.slow
def test_verify_names_damage_to_state_records_and_frames_and_repair_computes_them_again(store):
    run(RING, store, {"cells": 100, "steps": 40})
    assert re.search(r"(?m)^step 0: .*\.\.\.\] \(100 in all, from \d+", command("debug", store).stdout)
    keys = [
        f"{newest_save(store).relative_to(store).as_posix()}/a/c.0",
        "state/b/c.0",
        "frames/a/c.0.0",
        "records/cell/c.0",
    ]
    for key in keys:
        (store / key).write_bytes(b"?" + (store / key).read_bytes()[1:])
    results = read_results(store)
    for read in (lambda: results.state["a"], lambda: results.frames["a"][3], lambda: results.records["cell"]):
        with pytest.raises(Damaged, match="fails its checksum"):
            read()
    found = verify.find_damage(Store(store))
    assert [damage.key for damage in found] == keys
    assert repair(Request(None, store, options=Options()), found) == []
    assert_as_modelled(store, ring)


@pytest.mark.slow
def test_two_devices_share_the_lanes_and_one_takes_them_all_up_again(store, monkeypatch):
    """A worker takes any device that is not a GPU to be the CPU."""
    monkeypatch.setattr(selection, "choose", lambda names, found: [Device(n, n, "", 1, 1) for n in "ab"])
    monkeypatch.setattr(selection, "discover", lambda: Discovery((), "this is a test"))
    params, seen = {"lanes": 2000, "steps": 600, "round": 50, "every": 40, "work": 600}, set()

    def stop_when_both_have_worked(checkpoint):
        seen.add(checkpoint.device.name)
        if len(seen) == 2:
            running.stop()

    with session(
        WALKS, store, params, device="auto", slice="10ms", launch="1ms", on=stop_when_both_have_worked
    ) as running:
        running.prepare()
        for loop in running._loops:
            loop.workers.ready()
        assert running.run().state == "interrupted"
    published = rows_of(read_results(store).records)
    assert published == walks.model(walks.Params(**params))[2][: len(published)] != []
    assert len({saved.lanes for saved in Store(store).read().carried.saves}) > 1
    run(None, store)
    assert_as_modelled(store, walks)


@pytest.mark.slow
def test_lanes_that_run_until_they_finish_are_counted_in_lanes(store, device):
    params = {"lanes": 3000, "steps": 10**9, "life": 300}
    status = run(f"{WALKS}:open_ended", store, params, device=option(device), slice="10ms", launch="100us")
    assert (status.done, status.total, status.unit) == (3000, 3000, "lanes")
    assert_as_modelled(store, walks)


@pytest.mark.parametrize(
    ("file", "params", "message", "cause"),
    [
        (
            WALKS,
            {"lanes": 40, "steps": 900, "bad": 321},
            "Lane 5 at step 321 raised",
            "7 is outside out.residues",
        ),
        (RING, {"cells": 40, "steps": 900, "bad": 321}, "Step 321 raised", "cell 7 is bad"),
    ],
    ids=CASES,
)
@pytest.mark.slow
def test_a_step_that_raises_is_named_and_debugged_from_the_checkpoint_before_it(
    store, device, file, params, message, cause
):
    with pytest.raises(CampaignFailed, match=message):
        run(file, store, params, device=option(device))
    assert Store(store).read().carried.groups[0].step == 321
    debugged = command("debug", store)
    assert debugged.returncode == 1 and re.search(
        rf"(?s)step 321 in plain.*workloads.*{cause}", debugged.stderr
    )


@pytest.mark.slow
def test_a_state_that_fails_its_check_is_never_committed_and_its_step_is_named(store, device):
    with pytest.raises(
        CampaignFailed, match="Step 21 fails each time: the workload's check of the state is false"
    ):
        run(RING, store, {"cells": 40, "steps": 60, "spoilt": 21}, device=option(device))
    results = read_results(store)
    assert "check of the state is false" in command("debug", store).stderr
    assert results.done == 21 and not results.state["flag"][0]


def test_a_state_that_the_disk_cannot_hold_is_refused_with_the_numbers(store):
    """Each chunk of 4 MiB takes one more block, for its checksum."""
    with pytest.raises(
        StoreError, match=r"needs 36,900.0 GiB for 3 copies of the state and 0.0 GiB for 0 frames"
    ):
        session(RING, store, {"cells": 2**40, "steps": 4, "frame_every": 0})
    assert not store.exists()


@pytest.mark.slow
def test_too_many_held_records_fail_the_campaign_so_that_no_schedule_tries_again(store, monkeypatch):
    monkeypatch.setattr(load_balance, "MOST_PENDING_BYTES", 10)
    with pytest.raises(CampaignFailed, match="records are waiting for earlier lanes"):
        run(WALKS, store, {"lanes": 8, "steps": 10**9, "every": 1000}, slice="10ms", launch="1ms")
    assert read_status(store).state == "failed"
