"""Host steps that are taken up from a checkpoint at every operation, against NumPy and against their first course."""

import inspect
import itertools
import os
import re
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import WORKLOADS
from launching import Compiled, rows_of
from numba import cuda
from slicewise.kernels import Kernel, Simulation, emit
from slicewise.kernels.errors import DeviceError, ItemError
from slicewise.kernels.shapes.simulation.kernel_passes.host_steps import MOST_OUTPUTS
from slicewise.storage.text.calls import Calls
from slicewise.storage.text.formatting import formatted

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("kernel_device")]

add_to, stir = (Kernel(f"{WORKLOADS}/programs/steered.cu:{name}") for name in ("add_to", "stir"))
BODY = np.dtype([("mass", "f4"), ("visits", "u4")])
STATE = {"a": np.arange(12, dtype=np.uint32).reshape(3, 4), "bodies": np.array([(1, 2), (3, 4)], BODY)}


class Resumed(Compiled):
    """Each job ends as soon as it has done anything, and the next begins with a replay."""

    def __init__(self, step, device, steps=1):
        super().__init__(Simulation(step, state=STATE, records={"x": float}, steps=steps), device)
        self.done, self.batches = 0, []

    def job(self):
        chances = itertools.count()
        work = range(self.done, self.bound.length)
        self.batches += self.launcher.run(work, 0.005, lambda: next(chances) > 0, range(1), 0)
        self.done = self.batches[-1].done.stop
        self.launcher.restore(self.launcher.snapshot())

    def records(self):
        while self.done < self.bound.length:
            self.job()
        return [x for batch in self.batches for block in batch.records for (x,) in rows_of(block)]


@pytest.fixture
def resumed(device):
    """It closes the back end, since only one in a process can have the fixed addresses."""
    with ExitStack() as stack:

        def begin(step, steps=1):
            campaign = Resumed(step, device, steps)
            stack.callback(campaign.backend.close)
            return campaign

        yield begin


VIEWS = """
    s.a[0] ; s.a[..., 1] ; s.a[1, 2, ...] ; s.a[0][..., 1] ; s.a[None] ; s.a[:, None, ::-2]
    s.a.astype(np.uint32, copy=False) ; s.a.conj() ; np.ravel(s.a) ; np.reshape(s.a.T, -1, order="F")
    np.expand_dims(s.a[:, 1], 0) ; np.atleast_3d(s.a) ; np.fliplr(s.a) ; np.rot90(s.a.T) ; np.split(s.a, 2, 1)[1]
    np.hsplit(s.a, 2)[0] ; np.broadcast_arrays(s.a[:, 0], 0)[0] ; np.real(s.a) ; np.squeeze(s.a[:1])
    s.bodies[["visits"]]["visits"] ; s.bodies[1:]["visits"]"""
COPIES = "s.a[[0, 1]] ; s.a[s.a > 3] ; np.ravel(s.a.T) ; s.a.flatten() ; s.a.astype(int) ; np.roll(s.a, 1)"


def parts_of(s):
    return [eval(one, {"np": np, "s": s}) for one in f"{VIEWS} ; {COPIES}".replace("\n", ";").split(";")[1:]]


def through_views(s, change, report):
    parts, body, first = parts_of(s), s.bodies[1], s.a[0, 1]
    change()
    for number, part in enumerate(parts):
        report(np.sum(part * np.arange(1, part.size + 1).reshape(part.shape)))
        part[...] = part + number
    body["mass"] = body["visits"] + first
    for element in s.a[0]:
        change()
        report(element)
    for value in (*s.bodies["mass"], *s.a.T.strides, *s.a.ravel()):
        report(value)


def viewing(step, s, p, out):
    def change():
        add_to[12, 1](s.a, 100)
        add_to[1, 1](s.bodies.view(np.uint32)[None, 3:], 7)

    through_views(s, change, lambda value: emit(out, value))


def test_what_is_a_view_in_numpy_follows_the_device_and_writes_to_it(resumed):
    s, expected = SimpleNamespace(**{name: one.copy() for name, one in STATE.items()}), []

    def change():
        s.a += 100
        s.bodies["visits"][1] += 7

    through_views(s, change, expected.append)
    campaign = resumed(viewing)
    assert campaign.records() == expected and sum(bool(one.paused) for one in campaign.batches) > 50


def filler(value):
    @cuda.jit
    def fill(x, seed):
        x[0, 0] = value

    return Kernel(fill)


fills = filler(1), filler(2)


def differing(step, s, p, out):
    def salt(place):
        return int(os.environ.get("SALTED") == place)

    add_to[1 + salt("grid"), 1](s.a, salt("argument"))
    add_to[1, 1](s.a[salt("view")], 0)
    fills[salt("kernel")][1, 1](s.a, 0)
    fills[0][1, 1](s.a.view(np.int32 if salt("type") else np.uint32), 0)
    s.a[1] = salt("fill")
    s.a[:, 1] = [1, 2, salt("write")]
    stir.set("multiplier", salt("variable"))
    _ = s.a[salt("read"), 0]
    emit(out, salt("record"))
    print("half")
    if salt("end"):
        return
    emit(out, s.a[0, 0] + s.a[0, 1] + s.a[0, 2])


def test_any_difference_in_a_replay_fails_at_its_line(resumed, monkeypatch):
    campaign = resumed(differing)
    while not any(batch.text for batch in campaign.batches):
        campaign.job()
    checkpoint = campaign.launcher.snapshot()
    for place in re.findall(r'salt\("(.+?)"\)', inspect.getsource(differing)):
        monkeypatch.setenv("SALTED", place)
        line = "returned before" if place == "end" else rf'salt\("{place}"\)'
        with pytest.raises(ItemError, match=rf"another course.*{line}"):
            campaign.job()
        campaign.launcher.restore(checkpoint)
    monkeypatch.delenv("SALTED")
    assert campaign.records() == [0, 1 + 1 + 2]


def timing(step, s, p, out):
    for _ in range(3):
        print("at", time.monotonic())
        add_to[1, 1](s.a, 1)
        emit(out, s.a[0, 0])
    for n in range(MOST_OUTPUTS):
        print(n)


def test_a_step_may_print_the_time_and_each_line_comes_once(resumed):
    campaign = resumed(timing)
    assert campaign.records() == [1, 2, 3]
    calls = [Calls.of(block) for batch in campaign.batches for block in batch.text]
    lines = formatted(Calls.joined(calls).sorted()).decode().splitlines()
    assert [line[:2] for line in lines[:3]] == ["at"] * 3 and lines[3:] == [*map(str, range(MOST_OUTPUTS))]


@cuda.jit
def invert(x, seed):
    x[0, 0] = ~seed < 0


inverting = Kernel(invert)


def with_large_seeds(step, s, p, out):
    for seed in (2**63, 0):
        inverting[1, 1](s.a, seed)
    emit(out, s.a[0, 0])


def test_the_type_of_an_integer_does_not_depend_on_earlier_launches(resumed):
    campaign = resumed(with_large_seeds)
    batches = campaign.launcher.run(range(1), 0.005, lambda: False, range(1), 1e9)
    assert [rows_of(block) for batch in batches for block in batch.records] == [[(1,)]]


store_float = Kernel("store", source="__global__ void store(float* to, float value) { *to = value; }")
NEAR_A_TIE = np.int64(2**60 + 2**36 + 1)


def storing_twice(step, s, p, out):
    for _ in range(2):
        store_float[1, 1](s.bodies["mass"][:1], NEAR_A_TIE)
        emit(out, s.bodies["mass"][0])


def test_a_repeated_launch_rounds_its_arguments_as_the_first_did(resumed):
    assert resumed(storing_twice).records() == [2**60 + 2**37] * 2


def catching(step, s, p, out):
    add_to[1, 1](s.a, 1)
    with suppress(Exception):
        emit(out, s.a[0, 0])


def test_a_step_cannot_catch_a_failure_of_the_device(resumed, monkeypatch):
    campaign = resumed(catching)
    monkeypatch.setattr(campaign.backend.memory, "read", Mock(side_effect=DeviceError("it has gone")))
    with pytest.raises(DeviceError, match="it has gone"):
        campaign.records()


def idle_later(step, s, p, out):
    if step < 3:
        add_to[1, 1](s.a, 1)


def test_a_job_can_end_among_steps_that_ask_for_nothing(resumed):
    campaign = resumed(idle_later, steps=2**39)
    chances = itertools.count()
    *_, last = campaign.launcher.run(range(2**39), 0.005, lambda: next(chances) > 100, range(1), 1e9)
    assert 3 < last.done.stop < 10**5
