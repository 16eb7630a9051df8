"""Devices and workloads that fail, for real wherever that is possible."""

import logging
import re
from dataclasses import replace

import numpy as np
import pytest
from campaigns import STEADY, WORKLOADS, assert_steady, command, option, run, session, workers
from slicewise.flows import campaign
from slicewise.storage import read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks import policy
from slicewise.tasks.devices import selection
from slicewise.tasks.devices.discovery import Device, Discovery
from slicewise.tasks.errors import CampaignFailed

BROKEN = WORKLOADS / "broken.py"
TABLE = {"table": np.ones(4, int)}


@pytest.fixture
def two_devices(monkeypatch):
    """A worker takes any device that is not a GPU to be the CPU."""
    monkeypatch.setattr(
        selection, "choose", lambda names, found: [Device(n, n, "", 1, 1) for n in ("a", "b")]
    )
    monkeypatch.setattr(selection, "discover", lambda: Discovery((), "this is a test"))


@pytest.mark.slow
@pytest.mark.main_use
def test_a_watchdog_kill_halves_the_budget_also_for_later_runs_and_a_stray_write_does_not(
    store, device, sabotage, caplog
):
    sabotage({"do": "stray", "after": 1}, {"do": "time out", "after": 3})
    # A GPU's launches here end only for their records, and enough must be left for the second fault.
    params = {"stop": 10**7, "every": 2 if device == "cpu" else 1}
    status = run(STEADY, store, params, device=option(device), launch="1ms", slice="10ms")
    assert_steady(store, 10**7)
    messages = {event.kind: event.message for event in status.history}
    assert "702" in messages["watchdog"] and "at most 0.5 ms" in messages["watchdog"]
    assert (
        "signal 11" in messages["worker died"] if device == "cpu" else "error 700" in messages["device error"]
    )
    assert status.history[-1].kind == "recovered"

    with (
        caplog.at_level(logging.INFO),
        session(STEADY, store, {**params, "stop": 10**8}, extend=True, device=option(device)) as later,
    ):
        later.prepare()
    assert "in launches of 0.5 ms (lowered after a watchdog kill)" in caplog.text
    head = Store(store).read()
    assert head.launch_limits == {device: 0.0005} and len(head.resets) == 1


@pytest.mark.slow
def test_work_waits_after_many_resets_also_in_a_new_run(store, sabotage, monkeypatch, caplog):
    monkeypatch.setattr(policy, "MOST_RESETS", 1)
    sabotage({"do": "time out"})
    for _ in range(2):
        caplog.clear()
        status = run(STEADY, store, {"stop": 1000}, duration="10s" if not store.exists() else "1s")
        assert status.done == 0 and "since many GPU resets in a minute" in caplog.text


def test_an_item_that_raises_is_named_and_all_before_it_is_kept(store, device):
    with pytest.raises(
        CampaignFailed, match=r"(?s)Item 1234 raised.*broken.py.*tally.*10 is outside out.bins"
    ):
        run(f"{BROKEN}:raising", store, device=option(device))
    assert read_status(store).state == "failed"
    assert read_results(store).totals["bins"].sum() == 234


@pytest.mark.slow
def test_an_illegal_address_is_narrowed_to_its_item_and_debugged_in_python(store, device):
    with pytest.raises(CampaignFailed, match="Item 1234 fails each time"):
        run(f"{BROKEN}:straying", store, {}, TABLE, device=option(device))
    assert not workers()
    debugged = command("debug", store)
    assert debugged.returncode == 1
    assert re.search(r"(?s)broken.py.*p.table.*IndexError: index \d+ is out of bounds", debugged.stderr)
    assert command("debug", store, "--item", "1e4").stdout == "item 10000: sum [1]\n"
    assert "failed" in command("status", store).stdout


@pytest.mark.slow
def test_on_the_cpu_an_item_that_does_not_return_is_killed_and_named(store):
    params = {"rounds": 5 * 10**9}  # About ten seconds.
    with pytest.raises(
        CampaignFailed, match=r"Item 1234 fails each time: the worker was silent.*--hang-after"
    ):
        run(f"{BROKEN}:slow", store, params, TABLE, hang_after="2s")
    assert not workers()


@pytest.mark.slow
def test_a_device_that_fails_the_known_answer_test_gets_no_new_campaign(store, device, sabotage):
    sabotage({"do": "miscompute", "always": True})
    with pytest.raises(CampaignFailed, match="known-answer test: 0 of"):
        run(STEADY, store, {"stop": 1000}, device=option(device))
    assert not store.exists()


@pytest.mark.slow
def test_a_failing_device_is_set_aside_while_the_other_works_and_is_tried_again(
    store, sabotage, two_devices, monkeypatch
):
    monkeypatch.setattr(policy, "RETRIES", 1)
    monkeypatch.setattr(policy, "rest", lambda times: 1)
    sabotage(*[{"device": "b", "do": "miscompute"}] * 2)
    order = []

    def stop_when_both_have_worked(checkpoint):
        order.append(checkpoint.device.name)
        if order.count("b") == 5:
            running.stop()

    params = {"stop": 10**15, "rounds": 20_000, "every": 10}
    with session(
        STEADY, store, params, device="auto", slice="0.1s", on=stop_when_both_have_worked
    ) as running:
        status = running.run()
    assert [event.kind for event in status.history if event.device == "b"] == [
        *["device error"] * 2,
        "set aside",
        "recovered",
    ]
    results = read_results(store)
    assert order[0] == "a" and results.totals["count"] == results.done > 0
    assert np.array_equal(results.records["n"], np.arange(0, results.done, 10))


@pytest.mark.slow
def test_a_device_that_fails_on_finished_work_too_is_blamed_and_not_the_workload(
    store, sabotage, monkeypatch
):
    sabotage()
    run(STEADY, store, {"stop": 1000})
    sabotage({"do": "stray", "always": True})
    with session(STEADY, store, {"stop": 2000}, extend=True) as running:
        monkeypatch.setattr(policy, "rest", lambda times: running.stop() or 1.0)
        status = running.run()
    assert status.state == "stalled" and "cpu is set aside, since it fails even on work" in status.stall.cause
    assert [event.kind for event in status.history[-2:]] == ["set aside", "stalled"]


def test_an_audit_catches_a_flipped_bit_before_the_commit(store, device, sabotage):
    sabotage({"do": "flip"})
    status = run(STEADY, store, {"stop": 10**6}, device=option(device), audit="100%")
    assert status.history_counts["audit mismatch"] == 1
    assert_steady(store, 10**6)


@pytest.mark.slow
def test_audits_on_a_second_device_set_a_repeat_offender_aside(store, sabotage, two_devices, monkeypatch):
    monkeypatch.setattr(policy, "MISMATCHES_BEFORE_SETTING_ASIDE", 2)
    sabotage({"device": "b", "do": "flip", "times": 10**6, "always": True})

    def stop_when_set_aside(checkpoint):
        if "set aside" in read_status(store).history_counts:
            running.stop()

    params = {"stop": 10**15, "rounds": 1000}
    with session(
        STEADY, store, params, device="auto", audit="100%", slice="20ms", launch="5ms", on=stop_when_set_aside
    ) as running:
        status = running.run()
    assert [event.device for event in status.history if event.kind == "set aside"] == ["b"]
    assert_steady(store)


def test_a_campaign_that_ran_on_a_gpu_waits_for_one_and_any_will_do(store, monkeypatch, caplog):
    run(STEADY, store, {"stop": 1000})
    Store(store).update(lambda head: replace(head, kinds={"cuda sm_61": 1000}))
    late = Device("cuda:3", "another", "", 1, 1)
    surveys = iter([Discovery((), "no NVIDIA driver was found")] * 2 + [Discovery((late,))])
    monkeypatch.setattr(selection, "discover", lambda: next(surveys))
    used = []
    status = run(STEADY, store, {"stop": 2000}, extend=True, device="auto", on=used.append)
    assert "ran on a GPU, but no NVIDIA driver was found. Waiting" in caplog.text
    assert {checkpoint.device for checkpoint in used} == {late}
    assert "new kind" in status.history_counts
    assert_steady(store, 2000)

    monkeypatch.setattr(selection, "discover", lambda: Discovery((), "no NVIDIA driver was found"))
    assert campaign(STEADY, store, {"stop": 3000}, extend=True, duration="10ms").done == 2000


@pytest.mark.gpu
def test_out_of_device_memory_gives_the_need_and_what_is_free(gpu):
    from slicewise.kernels.errors import DeviceError
    from slicewise.kernels.launching.backends.cuda import driver, memory

    driver.call(
        driver.api.cuCtxSetCurrent, driver.call(driver.api.cuDevicePrimaryCtxRetain, driver.devices()[gpu])
    )
    with pytest.raises(
        DeviceError, match=r"1,048,576 MiB are needed for the inputs, and [\d,]+ of [\d,]+ MiB are free"
    ):
        memory.allocate(2**40, "the inputs")


@pytest.mark.gpu
def test_a_gpu_and_the_cpu_share_a_campaign(store):
    seen = set()

    def stop_when_both_have_worked(checkpoint):
        seen.add(checkpoint.device.name)
        if len(seen) == 2:
            running.stop()

    params = {"stop": 10**15, "every": 10**4, "rounds": 100}
    with session(
        STEADY, store, params, device=["cuda:0", "cpu"], slice="50ms", on=stop_when_both_have_worked
    ) as running:
        status = running.run()
    results = read_results(store)
    assert len(status.kinds) == 2 and results.totals["count"] == results.done
    assert np.array_equal(results.records["n"], np.arange(0, results.done, 10**4))
