"""`--audit` of chains and simulations: a slice is computed again from the checkpoint before it."""

from dataclasses import replace

import numpy as np
import pytest
from campaigns import RING, WALKS, WORKLOADS, option, run, run_together, session
from launching import rows_of
from slicewise.storage import read_results, read_status
from slicewise.storage.commit.base import Slice
from slicewise.storage.schema.entries import NOT_DETERMINISTIC, PausedLaunch
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.storage.text.calls import ORDER
from slicewise.tasks import fork, policy, verify
from slicewise.tasks.claiming import load_balance
from slicewise.tasks.claiming.kernel_passes import KernelPassClaimer
from slicewise.tasks.replay.audit import Auditor
from slicewise.tasks.replay.span import digest_of_work
from slicewise.tasks.workers.handle import SliceResult
from workloads import ring, walks

CHAINS = WALKS, walks, {"lanes": 200, "steps": 100, "round": 25, "every": 10, "life": 200}
SIMULATION = RING, ring, {"cells": 300, "steps": 30, "every": 5, "frame_every": 7}


@pytest.fixture(autouse=True)
def shortest_slices(monkeypatch):
    monkeypatch.setattr(policy, "next_slice", lambda *given: 1e-5)
    monkeypatch.setattr(policy, "slice_after_fault", lambda last: last)


@pytest.fixture
def audited(monkeypatch):
    """The spans that have been audited."""
    spans, check = [], Auditor.check
    monkeypatch.setattr(
        Auditor, "check", lambda self, done, how: spans.append(done.span) or check(self, done, how)
    )
    return spans


def assert_as_modelled(store, workload):
    results = read_results(store)
    state, _, rows, *_ = workload.model(workload.Params(**results.params))
    np.testing.assert_equal(dict(results.state), state)
    assert rows_of(results.records) == rows and verify(store) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "order"),
    [
        (SIMULATION, {"do": "flip state", "after": 4}),
        pytest.param(CHAINS, {"do": "flip state", "after": 3}, marks=pytest.mark.slow),
        pytest.param(SIMULATION, {"do": "flip"}, marks=pytest.mark.slow),
        pytest.param(CHAINS, {"do": "flip"}, marks=pytest.mark.slow),
    ],
    ids=["simulation-state", "chains-state-in-the-replay", "simulation-record", "chains-record"],
)
def test_a_flipped_bit_is_caught_before_the_commit(store, device, sabotage, case, order):
    file, workload, params = case
    sabotage(order)
    status = run(file, store, params, device=option(device), launch="100us", audit="100%")
    assert (status.state, status.history_counts["audit mismatch"]) == ("done", 1)
    assert_as_modelled(store, workload)


@pytest.mark.slow
def test_the_share_is_of_the_slices(store, audited, monkeypatch):
    monkeypatch.setattr(load_balance, "last_step", lambda head, device, group: min(30, group.step + 3))
    file, workload, params = SIMULATION
    status = run(file, store, params, launch="100us", audit="25%")
    assert len(audited) == -(-status.checkpoints // 4) > 1 and audited[0].start == 0
    assert "audit mismatch" not in status.history_counts
    assert_as_modelled(store, workload)


@pytest.mark.slow
def test_generators_and_their_forks_pass_their_audits(store, tmp_path, device, audited):
    options, old = {"device": option(device), "launch": "100us", "audit": "100%"}, tmp_path / "old.zarr"
    first = run(f"{WORKLOADS}/drift.py:generator", old, {"steps": 0, "stop_at": 1, "every": 40}, **options)
    fork(old, store, {"stop_at": 10**6})
    second = run(None, store, **options)
    assert first.state == second.state == "done" and len(audited) == first.checkpoints + second.checkpoints
    assert "audit mismatch" not in first.history_counts | second.history_counts


@pytest.mark.slow
def test_two_devices_audit_each_others_lanes(store, two_devices, audited):
    params = {"lanes": 3000, "steps": 60, "round": 20, "every": 40, "work": 100}
    status = run_together(WALKS, store, params, device=two_devices, launch="100us", audit="50%")
    assert audited and "audit mismatch" not in status.history_counts
    assert_as_modelled(store, walks)


@pytest.mark.slow
def test_work_that_is_not_deterministic_is_told_once_that_it_is_not_audited(store, audited, caplog):
    file, _, params = SIMULATION
    with session(file, store, params, launch="100us", audit="100%") as running:
        running.prepare()
        running._loops[0].lease.note(NOT_DETERMINISTIC, "It adds floats atomically.")
        assert running.run().checkpoints > 1
    assert not audited and caplog.text.count("--audit does nothing here") == 1
    assert read_status(store).history_counts["not audited"] == 1


UNORDERED = """
from numba import cuda
from slicewise.kernels import Pass, Simulation

def deposit(i, step, s, p, out):
    cuda.atomic.add(s.x, 0, 0.1 * i)

workload = Simulation([Pass(deposit, over=100_000)], state={"x": (float, 1)}, steps=3, allow=["not deterministic"])
"""


@pytest.mark.slow
def test_a_pass_that_adds_floats_atomically_is_not_audited(store, tmp_path, device, audited):
    (file := tmp_path / "unordered.py").write_text(UNORDERED)
    status = run(str(file), store, device=option(device), audit="100%")
    assert (status.state, status.history_counts["not audited"], audited) == ("done", 1, [])


@pytest.mark.slow
def test_only_slices_between_steps_are_audited_where_kernels_can_pause(store, caplog):
    file, _, params = SIMULATION
    with session(file, store, params, audit="100%") as running:
        running.prepare()
        (loop,) = running._loops
        claimer = KernelPassClaimer(running._context, loop.lease, loop.workers, loop._pace)
        whole = SliceResult(Slice(Span(0, 3), {}, [], "cpu"), 1, [], None, Span(0, 1))
        paused = replace(whole, slice=replace(whole.slice, paused=PausedLaunch(3, 0, "kernel", 1, 0, {})))
        assert claimer._can_audit(whole) and not claimer._can_audit(paused)
        assert not claimer._can_audit(replace(whole, went_on=True))
    assert (
        caplog.text.count("within one step are not audited")
        == Store(store).read().event_counts["not audited"]
        == 1
    )


def test_text_is_compared_whatever_its_order_of_arrival_and_the_numbers_of_its_sites(store):
    plan = session(RING, store, SIMULATION[2]).plan

    def digest(*blocks):
        """Each block is calls as (thread, format, argument)."""
        text = []
        for calls in blocks:
            threads, formats, words = zip(*calls, strict=True)
            known = list(dict.fromkeys(formats))
            block = dict.fromkeys(ORDER, np.zeros(len(calls), int)) | {"thread": np.array(threads)}
            block |= {
                "site": np.array([known.index(one) for one in formats]),
                "size": np.ones(len(calls), int),
            }
            block |= {"sources": np.array(["a.cu:1"] * len(known)), "formats": np.array(known)}
            text.append(block | {"words": np.array(words, np.uint64)})
        return digest_of_work(plan, [Slice(Span(0, 1), plan.first_head().parts, [], "cpu", text=text)])

    a, b = (0, b"%d", 5), (1, b"%x", 6)
    assert digest([a, b]) == digest([b, a]) == digest([b], [a])
    assert (
        len({digest(), digest([a]), digest([a, b]), digest([a, (1, b"%d", 6)]), digest([a, (1, b"%x", 7)])})
        == 5
    )
