"""Sharing a device: rests, multiprocessors, heat, other processes, and `slicewise set`."""

import itertools
import logging
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from campaigns import EXAMPLES, RING, STEADY, WALKS, WORKLOADS, command, option, session
from launching import Compiled, Stepping
from slicewise.kernels.errors import DeviceError
from slicewise.kernels.launching.duty_cycle import DutyCycle
from slicewise.kernels.python.device import result_buffer
from slicewise.kernels.python.device.spec import LaunchArgs
from slicewise.storage import read_status
from slicewise.storage.store import Store
from slicewise.tasks.devices import limits, throttle
from slicewise.tasks.devices.limits import ResourceLimits, adjust
from slicewise.tasks.devices.nvml import Unavailable
from slicewise.tasks.errors import BadInput
from slicewise.tasks.options import Options, Settings
from toy_store import create


class Pretend:
    """A device and a clock. Launches take their budget, the host is slow, and every sleep runs over."""

    def __init__(self):
        self.now, self.queued, self.launches = 0.0, {}, []

    def enqueue(self, slot, orders):
        assert not self.queued, "a launch behind another would follow it with no rest"
        self.queued[slot] = orders.budget / 1e9

    def wait(self, slot):
        began, found = self.now + 1e-4, np.zeros(result_buffer.HEADER, np.uint64)
        self.launches.append((began, ended := began + self.queued.pop(slot)))
        found[[result_buffer.BEGAN, result_buffer.ENDED]], self.now = (
            (round(began * 1e9), round(ended * 1e9)),
            ended + 2e-4,
        )
        return found

    def sleep(self, seconds):
        self.now += seconds + 1e-4


@pytest.mark.parametrize("share", [0.1, 0.25, 0.5, 0.9])
def test_rests_are_even_and_give_the_share_even_after_a_stall(share):
    device = Pretend()
    resting = DutyCycle(device, lambda: share, clock=lambda: device.now, sleep=device.sleep)
    resting.budget, orders = 0.01, LaunchArgs(1, 1, 10**8, 1, 0)
    resting.enqueue(0, orders)
    for slot in itertools.islice(itertools.cycle((1, 0)), 600):
        resting.enqueue(slot, orders)
        resting.wait(1 - slot)
        device.now += 5 * (len(device.launches) == 300)
    starts, ends = np.array(device.launches).T
    for second in np.arange(0, device.now - 1, 0.37):
        assert (np.clip(ends, second, second + 1) - np.clip(starts, second, second + 1)).sum() <= share + 0.02
    assert np.allclose(np.diff(starts[:300]), 0.01 / share, atol=3e-4)


class Plate:
    """A GPU that settles at 40 degrees when idle and 95 when busy, with a time constant of 20 s."""

    def __init__(self):
        self.degrees, self.others, self.busy = 40.0, 0, 0.0
        self.temperature, self.utilisation = lambda: round(self.degrees), lambda: self.busy
        self.processes = lambda: 1 + self.others


@pytest.fixture
def governed(monkeypatch):
    plate, said = Plate(), []
    monkeypatch.setattr(throttle, "Sensors", lambda uuid: plate)
    ruler, clock = throttle.Throttle("GPU-0", said.append), itertools.count()

    def live(seconds, hottest=95, other_load=0.0):
        shares = []
        for _ in range(round(seconds / throttle.READING_SECONDS)):
            ruler.read(next(clock) * throttle.READING_SECONDS)
            shares.append(ruler.share())
            plate.busy = max(other_load, shares[-1])
            plate.degrees += (
                (40 + (hottest - 40) * shares[-1] - plate.degrees) * throttle.READING_SECONDS / 20
            )
        return np.array(shares)

    return SimpleNamespace(plate=plate, ruler=ruler, live=live, said=said)


def test_a_ceiling_on_temperature_lowers_the_share_smoothly_and_restores_it(governed):
    governed.ruler.limits = ResourceLimits(share=0.9, max_temperature=70)
    shares = governed.live(400)
    assert 67 < governed.plate.degrees <= 70 and abs(np.diff(shares)).max() <= 0.0126
    assert np.ptp(shares[-200:]) < 0.1
    assert governed.live(200, hottest=60)[-1] == 0.9 and len(governed.said) == 1


def test_it_gives_way_to_a_process_that_computes_but_hardly_to_one_that_idles(governed):
    governed.ruler.limits = ResourceLimits(give_way=True)
    assert governed.live(5).all()
    governed.plate.others = 1
    assert not governed.live(60, other_load=0.8).any()
    assert governed.live(200).mean() > 0.9
    assert not governed.live(60, other_load=0.8)[-150:].any()
    governed.plate.others = 0
    assert governed.live(1).all()


def test_if_nvml_fails_the_campaign_goes_on(governed):
    def fail():
        raise Unavailable(15)

    governed.ruler.limits, governed.plate.others = (
        ResourceLimits(share=0.5, max_temperature=30, give_way=True),
        1,
    )
    assert governed.live(5, other_load=1)[-1] == 0
    governed.plate.temperature = fail
    assert set(governed.live(5)) == {0.5} and sum("NVML failed" in notice for notice in governed.said) == 1


def test_a_runs_options_override_stored_settings_until_one_is_set_again(store):
    create(store)
    adjust(store, share="30%", sms=8, max_temperature="80 °C")
    before = Store(store).read()
    asked, since = Settings.of(Options(share=0.6, launch="2ms")).limits, limits.last_setting(before)
    assert limits.in_force(before, {}, since) == ResourceLimits(None, 0.3, 8, 80)
    assert limits.in_force(before, asked, since) == ResourceLimits(0.002, 0.6, 8, 80)
    adjust(store, launch="auto", sms="all")
    assert limits.in_force(Store(store).read(), asked, since) == ResourceLimits(None, 0.6, None, 80)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Give something to set"),
        ({"share": "50"}, "percent sign"),
        ({"share": "0%"}, "slicewise pause"),
        ({"sms": "0"}, "like 16, or all"),
        ({"sms": "1.5"}, "like 16, or all"),
        ({"max_temperature": "176F"}, "degrees Celsius"),
    ],
)
def test_bad_settings_are_refused(store, given, message):
    with pytest.raises(BadInput, match=message):
        adjust(store, **given)


@pytest.mark.slow
def test_set_changes_a_running_campaign_and_its_next_run(store, device, caplog):
    """A rest here is longer than a hang may be."""

    def change(checkpoint):
        if not read_status(store).settings:
            assert command("set", store, "--share", "1%", "--launch", "20ms", "--sms", "1").returncode == 0
        starts = [start for start, _ in checkpoint.launches]
        if len(starts) > 1 and np.diff(starts).max() > 0.8e9 and "keeping to 1 of its" in caplog.text:
            running.stop()

    params = {"stop": 10**15, "every": 10**7, "rounds": 3000}
    with session(
        STEADY, store, params, device=option(device), slice="1s", hang_after="1s", on=change
    ) as running:
        status = running.run()
    assert status.settings == {"share": 0.01, "launch": 0.02, "sms": 1} and not status.history
    with caplog.at_level(logging.INFO), session(None, store, device=option(device)) as later:
        later.prepare()
    assert "in launches of 10 ms, for 1% of the time" in caplog.text


@pytest.mark.parametrize("shape", ["sweep", "chains", "simulation"])
@pytest.mark.slow
def test_rests_and_fewer_processors_change_no_result(device, shape):
    compiled = {
        "sweep": lambda: Compiled(STEADY, device, stop=10**5),
        "chains": lambda: Stepping(WALKS, device, lanes=3000, steps=40),
        "simulation": lambda: Stepping(RING, device, cells=9000, steps=9),
    }[shape]()
    whole = compiled.run()
    compiled.launcher._backend = DutyCycle(compiled.backend, itertools.cycle([0.5, 1, 1, 0.9, 1]).__next__)
    assert compiled.backend.confine(1).granted == 1
    assert compiled.run(budget=1e-4).bits() == whole.bits()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", ["sweep", "chains", "simulation"])
def test_both_ways_keep_kernels_on_the_multiprocessors_granted(gpu, shape, monkeypatch):
    def no_green_contexts(device, wanted):
        raise DeviceError("its driver is too old")

    compiled = (Compiled if shape == "sweep" else Stepping)(f"{WORKLOADS}/whereabouts.py:{shape}", gpu)
    for wanted, is_green in ((16, True), (9, True), (None, True), (5, False), (12, False)):
        if not is_green:
            monkeypatch.setattr(
                "slicewise.kernels.launching.backends.cuda.green_contexts.green_split", no_green_contexts
            )
        grant = compiled.backend.confine(wanted)
        seen = np.count_nonzero(compiled.run(budget=1.0).totals["seen"])
        assert grant.holds_host_passes == is_green and (wanted or grant.of) - 2 < grant.granted <= (
            wanted or grant.of
        )
        assert seen == grant.granted


@pytest.mark.gpu
def test_split_device_gives_two_streams_on_disjoint_multiprocessors():
    from numba import cuda
    from slicewise.kernels import split_device
    from workloads.whereabouts import multiprocessor

    @cuda.jit
    def look(seen):
        cuda.atomic.add(seen, multiprocessor(), 1)

    found = []
    for part in split_device(8):
        seen = cuda.to_device(np.zeros(512, np.int32))
        look[10**5, 1024, part.stream](seen)
        part.stream.synchronize()
        found.append(set(np.flatnonzero(seen.copy_to_host())))
        assert len(found[-1]) == part.multiprocessors
    assert len(found[0]) == 8 and found[0].isdisjoint(found[1])
    with pytest.raises(ValueError, match="so ask for 1 to"):
        split_device(10**4)


@pytest.mark.gpu
def test_the_resident_worker_example():
    ended = subprocess.run(
        [sys.executable, EXAMPLES / "resident_worker.py"], capture_output=True, text=True, timeout=90
    )
    assert ended.returncode == 0 and ended.stdout.count("products, median") == 2, ended.stderr
