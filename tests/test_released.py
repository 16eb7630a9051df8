"""Stores that a release wrote, and the programs that it ran, work in every later one."""

import json
import os
import shutil
import tarfile

import numpy as np
import pytest
from campaigns import option, run
from released.make import HERE, SHAPES
from slicewise.kernels import WorkloadError
from slicewise.kernels.loading import pickling
from slicewise.storage import Best, read_results, read_status
from slicewise.storage.schema.head import FORMAT, Head, decode, encode
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks import CampaignFailed, checkpoints
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request
from stored_fields import declared_fields, filled_fields

PROGRAMS = HERE / "programs_1_fields.py"
# The state in which each workload's half store was left. `released/make_1_fields.py` shows how.
HALVES = {
    "search": "paused",
    "scan": "failed",
    "generator": "interrupted",
    "chains": "interrupted",
    "simulation": "interrupted",
}
BUILT_IN = ["collatz", "ising", "lorenz", "npb-ep", "photon-slab", "pseudoprimes"]
# Of those with floats, only these totals are the same on every device.
EXACT_TOTALS = {"lorenz": ["blocks"], "npb-ep": [], "photon-slab": []}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder for each archive, with its stores. Tests only read these."""
    folder = tmp_path_factory.mktemp("released")
    for file in HERE.glob("stores_*.tar.xz"):
        with tarfile.open(file) as archive:
            archive.extractall(folder / file.name.removesuffix(".tar.xz"), filter="data")
    return folder


@pytest.fixture
def copy_of(released, tmp_path):
    def copy(name, number=1):
        return shutil.copytree(released / f"stores_{number}_fields/{name}.zarr", tmp_path / f"{name}.zarr")

    return copy


def everything(store):
    results = read_results(store)
    frames = {name: taken[:] for name, taken in results.frames.items()}
    return results.done, results.reason, results.totals, dict(results.records), dict(results.state), frames


def resume(workload, store, device):
    """With the parameters and inputs in the store, and without `accept_code`."""
    *_, status = checkpoints(workload, store, device=option(device))
    return status


def stored_heads(released):
    """The JSON of each, which is followed by four bytes of checksum."""
    return [json.loads(file.read_bytes()[:-4]) for file in sorted(released.glob("*/*/_slicewise/head"))]


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_half_finished_store_resumes_to_the_bits_of_the_finished_one(tmp_path, device, number, shape):
    with tarfile.open(HERE / f"stores_{number}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    half, done = (tmp_path / f"{shape}-{name}.zarr" for name in ("half", "done"))
    assert [read_status(store).state for store in (half, done)] == ["interrupted", "done"]
    assert read_status(half).checkpoints >= 5 and read_results(done).records.rows >= 20
    assert run(f"{HERE}/programs_{number}.py:{shape}", half, device=option(device)).state == "done"
    np.testing.assert_equal(everything(half), everything(done))
    assert not find_damage(Store(half)) and not find_damage(Store(done))


def test_each_field_of_the_head_is_filled_in_some_released_store(released):
    filled = {name for stored in stored_heads(released) for name in filled_fields(decode(stored))}
    fixed = {"Head.format", "Manifest.shape"}  # In each class of head or manifest, these have one value.
    declared = {*declared_fields(Head), "SweepHead.text", "ProgramHead.has_ended", "ProgramHead.text"}
    assert declared - fixed == filled - fixed


def test_a_released_head_is_encoded_as_it_was_stored(released):
    for stored in stored_heads(released):
        again = json.loads(encode(decode(stored)))
        # As text, in which 1 is not 1.0, and NaN is NaN.
        assert json.dumps(again, sort_keys=True, indent=1) == json.dumps(stored, sort_keys=True, indent=1)


def test_every_released_store_verifies(released):
    """But for those whose writers died before they published. Those verify after their resumes."""
    unpublished = "stores_1_fields/generator-half.zarr", "stores_3_fields/frames-half.zarr"
    stores = set(released.glob("*/*.zarr")) - {released / name for name in unpublished}
    assert stores and not [store.name for store in stores if find_damage(Store(store))]


def test_settings_a_pause_and_the_history_are_reported(copy_of):
    status = read_status(copy_of("search-half"))
    assert (status.state, status.devices, status.reason) == ("paused", [], None)
    assert status.settings == {"share": 0.9, "launch": 0.02, "max_temperature": 95, "give_way": False}
    assert status.history_counts == {"watchdog": 1, "paused": 1}
    assert [event.kind for event in status.history] == ["watchdog", "paused"]


def test_parked_slices_count_in_the_status_and_not_yet_in_the_results(copy_of):
    half = copy_of("search-half")
    assert (read_status(half).done, read_results(half).done) == (1300 + 1000 + 511 + 200, 1300)


def test_a_failed_scan_reports_its_failure_and_its_coordinates(copy_of):
    half = copy_of("scan-half")
    assert "this is yet to be mended" in read_status(half).failure
    results = read_results(half)
    assert results.totals["furthest"] == Best(103, (1.0, 24, 7))
    assert results.to_xarray().reach.sel(angle=1.0, speed=24, mass=7) == 103


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.parametrize("name", HALVES)
def test_a_store_with_rarer_fields_resumes_to_the_results_of_its_twin(copy_of, device, name):
    half, done = copy_of(f"{name}-half"), copy_of(f"{name}-done")
    before = read_status(half)
    assert (before.state, read_status(done).state) == (HALVES[name], "done")
    after = resume(f"{PROGRAMS}:{name}", half, device)
    assert (after.state, after.failure, after.settings) == ("done", None, before.settings)
    assert not after.history_counts.keys() & {"change", "damage"}
    np.testing.assert_equal(everything(half), everything(done))
    assert read_results(half).summary == read_results(done).summary
    assert not find_damage(Store(half))


@pytest.mark.slow
@pytest.mark.main_use
@pytest.mark.parametrize(("name", "workload"), [("particles", "particles"), ("fork", "chains")])
def test_a_store_with_the_fields_of_format_2_resumes_to_the_results_of_its_twin(
    copy_of, device, name, workload
):
    half, done = copy_of(f"{name}-half", 2), copy_of(f"{name}-done", 2)
    assert read_status(half).done < read_status(done).done
    after = resume(f"{HERE}/programs_2_fields.py:{workload}", half, device)
    assert after.state == "done" and not after.history_counts.keys() & {"change", "damage"}
    np.testing.assert_equal(everything(half), everything(done))
    assert after.origin == read_status(done).origin and not find_damage(Store(half))


@pytest.mark.slow
@pytest.mark.main_use
def test_parked_frames_take_their_place_at_the_resume(copy_of, device):
    half, done = copy_of("frames-half", 3), copy_of("frames-done", 3)
    assert resume(f"{HERE}/programs_3.py:simulation", half, device).state == "done"
    np.testing.assert_equal(everything(half), everything(done))
    assert not find_damage(Store(half))


def test_a_stall_is_reported(copy_of):
    status = read_status(copy_of("kernel-stalled", 3))
    assert (status.state, status.stall.cause) == ("stalled", "The disk is full.")


def test_a_campaign_that_a_race_stopped_stays_stopped(copy_of):
    store = copy_of("racy-failed", 3)
    assert [finding.kind for finding in read_results(store).findings] == ["race"]
    with pytest.raises(WorkloadError, match="still there"):
        resume(f"{HERE}/programs_3.py:racy", store, "cpu")


@pytest.mark.slow
@pytest.mark.main_use
def test_a_stored_workload_resumes_from_its_store(copy_of, device, monkeypatch):
    if pickling.PYTHON != "3.11":
        pytest.skip("Only the version of Python that stored a workload loads it.")
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
    half = copy_of("stored-half", 2)
    assert resume(None, half, device).state == "done"
    assert read_results(half).totals == {"sum": 10**4 * sum(range(1000)) ** 2}


@pytest.mark.slow
@pytest.mark.main_use
def test_a_failed_lane_fails_again_at_the_same_step(copy_of, device):
    store, where = copy_of("chains-failed"), "Lane 9 at step 70 raised an exception"
    before, status = everything(store), read_status(store)
    assert status.state == "failed" and status.failure.startswith(where)
    with pytest.raises(CampaignFailed, match=where):
        resume(f"{PROGRAMS}:chains", store, device)
    assert read_status(store).history_counts["failed"] == 2
    np.testing.assert_equal(everything(store), before)
    assert not find_damage(Store(store))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_workload_is_found_from_its_store_and_accepted_unchanged(copy_of, name):
    """`collatz` was passed as an object, so its store names it by its module."""
    half = copy_of(f"{name}-half")
    head = Store(half).read()
    assert head.manifest.reference == name.replace("collatz", "slicewise.kernels.workloads.collatz:workload")
    assert read_status(half).state == "interrupted" and head.done > 0
    for workload in (None, name):
        assert make_plan(Request(workload, half)).changes(head) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_workload_resumes_to_the_results_of_its_twin(copy_of, device, name):
    half, done = copy_of(f"{name}-half"), copy_of(f"{name}-done")
    status = resume(None, half, device)
    assert (status.state, status.done) == ("done", read_status(done).done)
    if name in EXACT_TOTALS:
        for total in EXACT_TOTALS[name]:
            assert read_results(half).totals[total] == read_results(done).totals[total]
    else:
        np.testing.assert_equal(everything(half), everything(done))
    assert not find_damage(Store(half))
