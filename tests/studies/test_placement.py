"""Which queued campaign gets which device, and when."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from campaigns import STEADY, created
from hypothesis import given
from hypothesis import strategies as st
from slicewise.flows.children import Ended, RunPhase
from slicewise.flows.queueing.devices import QueueDevices
from slicewise.flows.queueing.entries import QueueEntry
from slicewise.flows.queueing.placement import place
from slicewise.flows.queueing.runner import QueueRunner
from slicewise.storage.store import Store
from slicewise.tasks.devices.discovery import cpu
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request
from slicewise.tasks.stalls import record_stall


def placed(priorities, running=(), pinned=(), held="", asked=None):
    """Campaigns are letters, queued in the order given, and the devices are X and Y."""
    entries = [QueueEntry(store, priority, n) for n, (store, priority) in enumerate(priorities.items())]

    def can_start(entry):
        (asked if asked is not None else []).append(entry.store)
        return entry.store not in held

    return place(entries, dict(running), lambda entry: dict(pinned).get(entry.store, "XY"), can_start)


@pytest.mark.parametrize(
    ("priorities", "conditions", "expected"),
    [
        ({"a": 0, "b": 0, "c": 0}, {}, {"a": "X", "b": "Y"}),
        ({"a": 0, "b": 0, "c": 1}, {}, {"c": "X", "a": "Y"}),
        ({"a": 0, "b": 0, "c": 0}, {"held": "a"}, {"b": "X", "c": "Y"}),
        ({"a": 0, "b": 0, "c": 0}, {"running": {"b": "Y", "c": "X"}}, {"b": "Y", "c": "X"}),
        ({"a": 0, "b": 9}, {"running": {"a": "X"}}, {"a": "X", "b": "Y"}),
        ({"a": 1, "b": 0, "c": 9}, {"running": {"a": "X", "b": "Y"}}, {"a": "X", "c": "Y"}),
        ({"a": 0, "b": 0, "c": 9}, {"running": {"a": "X", "b": "Y"}, "held": "c"}, {"a": "X", "b": "Y"}),
        ({"a": 9, "b": 9, "c": 0}, {"pinned": {"a": "X", "b": "X"}}, {"a": "X", "c": "Y"}),
        ({"a": 0}, {"running": {"a": "X"}, "pinned": {"a": "Y"}}, {}),
    ],
)
def test_the_highest_priority_goes_first_and_displaces_only_a_lower(priorities, conditions, expected):
    assert placed(priorities, **conditions) == expected


def test_a_device_is_free_for_one_queue_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    entry, queues = QueueEntry("a", 0, 0, {"device": "cpu"}), (QueueDevices(), QueueDevices())

    def free():
        for one in reversed(queues):
            one.devices = {"cpu": cpu()}
            one.lock([entry])
        return [one.free_for(entry) for one in queues]

    assert free() == [[], ["cpu"]]
    queues[1].unlock(but={"cpu"})
    queues[0].lock([entry])
    assert free() == [[], ["cpu"]]
    queues[1].unlock()
    queues[0].lock([entry])
    assert free() == [["cpu"], []]
    queues[0].unlock()


def test_no_store_is_read_of_those_that_wait():
    placed(dict.fromkeys(map(str, range(200)), 0), running={"7": "X"}, asked=(asked := []))
    assert asked == ["0"]


@given(st.dictionaries(st.sampled_from("abcdef"), st.integers(0, 3), min_size=2), st.randoms())
def test_the_two_highest_have_a_device_each_and_then_keep_it(priorities, random):
    first = placed(priorities, zip(random.sample(list(priorities), 2), "XY", strict=True))
    assert sorted(first.values()) == ["X", "Y"] and placed(priorities, first) == first
    assert sorted(priorities[store] for store in first) == sorted(priorities.values())[-2:]


def test_the_wait_after_a_setback_doubles_until_the_campaign_has_made_progress(store, caplog):
    plan = make_plan(Request(STEADY, store, {"stop": 9}))
    plan.create_store(plan.first_head())
    runner = QueueRunner(None, None)
    run = SimpleNamespace(
        entry=QueueEntry(str(store), 0, 0), phase=RunPhase.RUNNING, is_stopping=False, began=0
    )
    for checkpoints in (0, 0, 0, 1, 1):
        plan.store.update(lambda head, count=checkpoints: replace(head, checkpoints=count))
        runner._note_ending(run, Ended("The disk is full."))
    waits = [message.split(" for ")[-1] for message in caplog.messages if "tried again" in message]
    assert waits == ["5 s.", "10 s.", "20 s.", "5 s.", "10 s."]


def test_a_stalled_campaign_that_has_wasted_a_device_yields_to_any_other(store):
    entry, other = QueueEntry(str(created(store, {"stop": 9})), 5, 0), QueueEntry("other", -5, 1)
    runner = QueueRunner(None, None)
    record_stall(Store(store), "Its check does not return.")
    run = SimpleNamespace(
        entry=entry, phase=RunPhase.RUNNING, is_stopping=False, began=time.monotonic() - 600
    )
    runner._note_ending(run, Ended())
    for entries, first in (([entry, other], other), ([entry], entry)):
        assert place(map(runner._ranked, entries), {}, lambda _: ["X"], lambda _: True) == {first.store: "X"}
