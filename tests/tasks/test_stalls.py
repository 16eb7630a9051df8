"""A campaign that should be advancing and is not says so, until its next checkpoint."""

import shutil
import time
from dataclasses import replace

import pytest
from campaigns import STEADY, WORKLOADS, assert_steady, begun, run, session, wait_until
from slicewise.storage import pause, read_results, read_status
from slicewise.storage.files.notes import StallNote
from slicewise.storage.reader import stall_of
from slicewise.storage.schema import claims
from slicewise.storage.schema.entries import Claim
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.tasks import policy
from slicewise.tasks.devices import selection
from slicewise.tasks.devices.discovery import Discovery
from slicewise.tasks.errors import Stopped
from slicewise.tasks.loop.progress import Progress, RateMeter
from slicewise.tasks.stalls import record_stall
from workloads import troubled


def at_work(store, expires):
    claim = Claim("a", claims.this_process(store), "cpu", expires, spans=(Span(0, 5),), rate=7.0)
    Store(store).update(lambda head: replace(head, claims=(claim,)))


def test_a_stall_keeps_its_start_shows_its_last_cause_and_ends_at_a_checkpoint(store, slicewise, monkeypatch):
    begun(STEADY, store, {"stop": 9})
    monkeypatch.setenv("SOME_TOKEN", "hush-0123456789")
    record_stall(Store(store), "The first cause.")
    first = read_status(store).stall
    record_stall(Store(store), "Refused with hush-0123456789.")
    status = read_status(store)
    assert (status.state, status.history_counts) == ("stalled", {"stalled": 1})
    assert status.stall.since == first.since < status.stall.tried
    since = time.strftime("%Y-%m-%d %H:%M", time.localtime(first.since))
    assert f"since {since}: Refused with $SOME_TOKEN." in slicewise("status", store)[1]
    assert '"cause": "Refused with' in slicewise("status", store, "--json")[1]

    StallNote(store).remove()  # As on another machine.
    assert read_status(store).stall == status.stall
    Store(store).update(lambda head: replace(head, checkpoints=2))
    assert (read_status(store).state, read_status(store).stall) == ("interrupted", None)


def test_the_stall_of_a_store_that_is_gone_is_not_that_of_a_new_one_in_its_place(store):
    begun(STEADY, store, {"stop": 9})
    record_stall(Store(store), "It is full.")
    shutil.rmtree(store)
    record_stall(Store(store), "It is gone.")
    assert stall_of(Store(store), None).cause == "It is gone." and not store.exists()
    begun(STEADY, store, {"stop": 9})
    assert read_status(store).state == "interrupted"


def test_there_is_no_stall_while_another_device_has_work_or_the_campaign_is_paused(store):
    begun(STEADY, store, {"stop": 9})
    at_work(store, time.time() + 1000)
    record_stall(Store(store), "One device is set aside.")
    assert (read_status(store).state, read_status(store).rate) == ("running", 7)
    record_stall(Store(store), "The disk is full.", stops_all=True)
    assert (read_status(store).state, read_status(store).rate) == ("stalled", 0)
    pause(store)
    assert read_status(store).stall is None


def test_work_that_does_not_move_has_no_rate(store):
    begun(STEADY, store, {"stop": 9})
    at_work(store, time.time() - 1)
    assert (read_status(store).state, read_status(store).rate) == ("running", 0)
    meter, progress = RateMeter(), Progress(0, 100, None, "items")
    assert [meter.rate(replace(progress, done=10 * now), now) for now in (0, 1)] == [0, 10]
    assert meter.rate(replace(progress, done=10, is_stalled=True), 2) == 0


def test_a_gpu_that_stays_away_stalls_its_campaign(store, monkeypatch):
    run(STEADY, store, {"stop": 1000})
    Store(store).update(lambda head: replace(head, kinds={"cuda sm_61": 1000}))
    with session(STEADY, store, {"stop": 2000}, extend=True) as extending:
        extending.prepare()
    monkeypatch.setattr(selection, "discover", lambda: Discovery((), "no NVIDIA driver was found"))
    monkeypatch.setattr(policy, "STALL_SECONDS", 0)
    with session(STEADY, store, device="auto") as waiting, pytest.raises(Stopped):
        waiting.stop_at_a_stall()
        waiting.run()
    assert "no NVIDIA driver was found" in read_status(store).stall.cause


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("saving", "A checkpoint cannot be saved: ValueError: this array is not to its taste"),
        ("check", "The workload's `check` has not returned for 4 s."),
        ("crash", "A checkpoint cannot be saved: the worker ended with status 1 while it checked"),
    ],
)
def test_a_save_that_fails_is_no_fault_of_the_device_and_is_tried_again(
    store, tmp_path, monkeypatch, trouble, cause
):
    monkeypatch.setattr(policy, "SAVE_PATIENCE", 0.2)
    monkeypatch.setattr(policy, "rest", lambda times: 1)
    monkeypatch.setattr(policy, "RETRIES", 0)
    (tmp_path / trouble).touch()
    with session(shutil.copy(WORKLOADS / "troubled.py", tmp_path), store) as running:
        running.prepare()
        running.begin()
        assert wait_until(lambda: read_status(store).stall).cause.startswith(cause)
        (tmp_path / trouble).unlink()
        status = running.run()
    assert status.state == "done" and status.history_counts.keys() - {"worker died"} == {
        "slice lost",
        "stalled",
        "recovered",
    }
    assert read_results(store).state["u"].tolist() == troubled.model()


@pytest.mark.slow
def test_a_stop_does_not_wait_for_a_check_that_never_returns(store, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(policy, "SAVE_PATIENCE", 10**6)
    (tmp_path / "check").touch()
    status = run(shutil.copy(WORKLOADS / "troubled.py", tmp_path), store, duration="3s", hang_after="3s")
    assert (status.state, status.done) == ("interrupted", 0) and "stands still" in caplog.text


@pytest.mark.slow
def test_a_file_error_within_a_slice_is_a_stall(store, sabotage, monkeypatch):
    monkeypatch.setattr(policy, "rest", lambda times: 0)
    sabotage({"do": "fill the disk"})
    status = run(STEADY, store, {"stop": 1000})
    assert [event.kind for event in status.history] == ["slice lost", "stalled", "recovered"]
    assert "No space left" in status.history[1].message
    assert_steady(store, 1000)
