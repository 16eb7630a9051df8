"""Launches that a release saved midway go on in every later one."""

import json
import math
import tarfile

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import run
from pausing import Case, shipped_ptx
from ptx_interpreter import Interpreter
from released.make import HERE
from released.programs_2_gpu import ROUNDS
from slicewise.kernels.launching.pausable.driver import Driver
from slicewise.kernels.launching.pausable.loaded import Launch, LoadedKernel
from slicewise.kernels.ptx.rewriter.runtime import REPORT
from slicewise.kernels.shapes.simulation.kernel_passes.snapshots import SavedKernels
from slicewise.kernels.shapes.sweep.spans.work import SpanWork
from slicewise.storage import read_results, read_status
from slicewise.storage.files import bundles
from slicewise.storage.store import Store
from slicewise.tasks import CampaignFailed, verify
from slicewise.tasks.context import RunContext
from stored_fields import declared_fields, filled_fields

PROGRAMS = HERE / "programs_2_fields.py"
WORD = 2**32

# The interpreter saved these threads, and it lays out shared and local memory as no card does.
interpreted = pytest.mark.parametrize("device", ["cpu"])


@pytest.fixture
def stores(request, tmp_path):
    with tarfile.open(HERE / f"stores_{getattr(request, 'param', '2_fields')}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def resumed(stores, name, device, changes=0):
    half = stores / f"{name}-half.zarr"
    before, after = read_status(half), run(f"{PROGRAMS}:{name}", half, device=device)
    assert after.state == "done" and "damage" not in after.history_counts
    assert after.history_counts.get("change", 0) == before.history_counts.get("change", 0) + changes
    assert verify(half) == []
    return read_results(half), read_results(stores / f"{name}-done.zarr")


def stir(x, by):
    return (x * by + 12345) % WORD ^ x >> 3


def walked(steps, rounds=300):
    """The lines that the kernel `walk` prints, and each walker's last `x`."""
    xs, lines = [0] * 6, []
    for step in range(steps):
        xs, recents = [(x + n) % WORD for n, x in enumerate(xs)], [[1, 2, 3, 4] for _ in xs]
        for _ in range(2):
            before = list(xs)
            for n, (x, recent) in enumerate(zip(before, recents, strict=True)):
                lines.append(f"step {step}, walker {n}: {x:08x}")
                for _ in range(rounds):
                    recent[x % 4] = following = stir((x + recent[(x >> 8) % 4]) % WORD, 7)
                    x = following
                xs[n] = (x + before[n ^ 1]) % WORD
    return lines, xs


@interpreted
@pytest.mark.parametrize("stores", ["2_fields", "3_fields"], indirect=True)
def test_a_kernel_goes_on_from_its_saved_threads(stores, kernel_device):
    launch = read_status(stores / "kernel-half.zarr").paused_launch
    assert (launch.step, launch.kernel) == (1, "walk") and launch.finished_blocks and launch.threads
    (found, twin), (lines, xs) = resumed(stores, "kernel", kernel_device), walked(2)
    assert list(found.text) == list(twin.text) and sorted(found.text) == sorted(lines)
    assert found.state["walkers"].tolist() == twin.state["walkers"].tolist() == [(x, 22) for x in xs]
    assert found.state["launches"] == 2


def test_no_other_kernel_shares_a_deadline_with_a_saved_one(stores):
    """Its gate would settle the saved launch, and each release counts blocks in its own way."""
    threads = SavedKernels.of(saved_in(stores / "kernel-half.zarr")[0]).unfinished.threads
    machine, asked = Interpreter(), []
    machine.launch_all = lambda calls: asked.append({call[0] for call in calls})
    machine.wait = lambda slot: np.zeros(REPORT.itemsize // 8, np.uint64)
    saved = LoadedKernel(machine, threads.pausable)
    saved.restore(threads.blocks, math.prod(threads.grid))
    other = LoadedKernel(machine, Case(shipped_ptx(75), "fusion", 1, (1, 1, 1)).rewritten(1))
    launches = Launch(saved, threads.grid, []), Launch(other, (1, 1, 1), [bytes(8), bytes(4)], 1, 2)
    next(Driver(machine).run(launches[0], 0.005, plan=dict(enumerate(launches)).get))
    assert asked == [{saved.module}] * 2


@pytest.mark.gpu
def test_a_launch_that_a_real_gpu_paused_goes_on(tmp_path, gpu):
    with tarfile.open(HERE / "stores_2_gpu.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    store, (lines, xs) = tmp_path / "kernel-half.zarr", walked(2, ROUNDS)
    launch = read_status(store).paused_launch
    assert (launch.step, launch.kernel) == (1, "walk") and launch.threads
    status = run(f"{HERE}/programs_2_gpu.py:kernel", store, device="cuda:0")
    assert status.state == "done" and not {"damage", "change"} & set(status.history_counts)
    found = read_results(store)
    assert sorted(found.text) == sorted(lines) and found.state["walkers"].tolist() == [(x, 2) for x in xs]


@pytest.mark.slow
def test_on_a_card_with_another_layout_its_step_begins_again_if_asked(stores, kernel_device, monkeypatch):
    monkeypatch.setenv("INTERPRET_SHARED_AT", "1024")
    store, (lines, xs) = stores / "kernel-half.zarr", walked(2)
    with pytest.raises(CampaignFailed, match=r"lies elsewhere.*--accept-code"):
        run(f"{PROGRAMS}:kernel", store, device=kernel_device)
    assert run(f"{PROGRAMS}:kernel", store, device=kernel_device, accept_code=True).state == "done"
    found = read_results(store)
    assert sorted(found.text) == sorted(lines) and found.state["walkers"].tolist() == [(x, 22) for x in xs]


@pytest.mark.slow
@pytest.mark.main_use
@interpreted
def test_a_failed_kernel_keeps_its_text_and_fails_again(stores, kernel_device):
    store = stores / "kernel-failed.zarr"
    assert set(walked(1)[0][:2]) < set(read_results(store).text)
    with pytest.raises(CampaignFailed, match="kernel walk: an assertion"):
        run(f"{PROGRAMS}:kernel", store, device=kernel_device)


@pytest.mark.slow
@pytest.mark.main_use
def test_a_sweep_of_spans_goes_on_after_its_extension(stores, kernel_device):
    found, twin = resumed(stores, "spans", kernel_device)
    hits = [n for n in range(1000) if stir(n, 77) % 3 == 0]
    assert found.totals == twin.totals == {"sum": sum(stir(n, 77) % 100 for n in range(1000))}
    assert found.records["n"].tolist() == hits
    assert list(found.text) == list(twin.text) == [f"{n} gives {stir(n, 77)}" for n in hits]


@pytest.mark.slow
def test_a_long_item_that_another_release_paused_begins_again(stores, kernel_device, monkeypatch):
    monkeypatch.setenv("INTERPRET_OWN", "1")
    monkeypatch.setattr(RunContext, "must_pause", RunContext.can_pause)
    assert read_status(stores / "long-half.zarr").paused_launch.threads
    found, twin = resumed(stores, "long", kernel_device, changes=1)
    assert found.records["x"].tolist() == twin.records["x"].tolist() and found.records.rows == 20


@pytest.mark.slow
@pytest.mark.main_use
def test_a_call_of_c_still_compiles(slicewise):
    assert slicewise("check", f"{PROGRAMS}:calling")[0] == 0


of_format_3 = pytest.mark.parametrize("stores", ["3_kernels"], indirect=True)


def saved_in(path):
    """The arrays of its last checkpoint, and the JSON among them."""
    store = Store(path)
    arrays = bundles.read(store.files, f"{store.read().midsteps[0].saved.key}/kernel-passes")
    return arrays, json.loads(arrays["about"].tobytes())


@of_format_3
def test_each_field_of_a_saved_step_or_span_is_filled_in_some_store(stores):
    steps = [SavedKernels.of(saved_in(stores / f"{name}-half.zarr")[0]) for name in ("stir", "meet")]
    arrays, about = saved_in(stores / "spans-half.zarr")
    unstored = {"Pausable.notes", "Pausable.shared_pointer", "Pausable.direct", "SpanWork.bound"}
    unstored.add("Pausable.is_restored")
    declared = {*declared_fields(SavedKernels, unstored), *declared_fields(SpanWork, unstored)}
    # The first takes 48 KB of shared memory, which is too slow to interpret. Only format 2 gave the second.
    unfilled = {"Pausable.needs_scratch", "Pausable.watches_clock"}
    assert declared - set(filled_fields([steps, SpanWork.of(None, about["work"], arrays)])) == unfilled


@of_format_3
def test_a_saved_step_or_span_is_encoded_as_it_was_stored(stores):
    for name in ("stir", "meet"):
        arrays, about = saved_in(stores / f"{name}-half.zarr")
        again, about["launch"]["notes"] = SavedKernels.of(arrays).snapshot(), []  # These are not read back.
        assert json.loads(again["about"].tobytes()) == about
        np.testing.assert_equal(again | {"about": None}, arrays | {"about": None})
    arrays, about = saved_in(stores / "spans-half.zarr")
    facts, own = SpanWork.of(None, about["work"], arrays).stored()
    assert json.loads(json.dumps(facts)) == about["work"]
    np.testing.assert_equal(own, {name: arrays[name] for name in own})


def mixed(value, by, addends, shift):
    for addend in addends:
        value = (value * by + addend) % WORD ^ value >> shift
    return value


def hosted():
    """The text, the records and the last `x` of that workload."""
    xs, lines, records = [0] * 4, [], []
    for step in range(2):
        xs = [step + 1, 2, xs[2], 3]
        lines.append(f"step {step} begins with {xs[2]}")
        for me, value in enumerate(xs):
            for i in range(4):
                value = mixed(mixed(value, 7, range(400 + i), 3), 5, [i] * (400 - i), 7)
            xs[me] = (xs[me] + value) % WORD
            lines.append(f"{me} has {xs[me]}")
        deepest = [mixed(x + 2, 9, range(8000 * block), 5) for block, x in enumerate(xs[2:])]
        met = [((value % 1000 + x + 1) % 1000 + x) % WORD for value, x in zip(deepest, xs[2:], strict=True)]
        xs[2:] = met[0] ^ xs[3], met[1] ^ xs[2]
        records += [100 + step, sum(xs)]
    return lines, records, xs


@pytest.mark.slow
@pytest.mark.main_use
@interpreted
@of_format_3
@pytest.mark.parametrize("kernel", ["stir", "meet"])
def test_a_host_step_is_replayed_from_its_journal(stores, kernel_device, kernel):
    half = stores / f"{kernel}-half.zarr"
    launch = read_status(half).paused_launch
    assert (launch.step, launch.kernel) == (1, kernel) and launch.threads
    status = run(f"{HERE}/programs_3_kernels.py:hosted", half, device=kernel_device)
    assert not status.history_counts.keys() & {"change", "damage"} and verify(half) == []
    found = read_results(half)
    assert (list(found.text), found.records["value"].tolist(), found.state["x"].ravel().tolist()) == hosted()


@pytest.mark.slow
@pytest.mark.main_use
@interpreted
@of_format_3
def test_a_span_goes_on_within_a_later_piece(stores, kernel_device):
    half = stores / "spans-half.zarr"
    status = run(f"{HERE}/programs_3_kernels.py:spans", half, device=kernel_device)
    assert not status.history_counts.keys() & {"change", "damage"} and verify(half) == []
    found = read_results(half)
    assert found.totals == {"sum": sum(mixed(n, 11, range(20000), 3) % 100 for n in range(4))}
    assert found.records["n"].tolist() == [1, 3] and list(found.text) == [f"{n} begins" for n in range(4)]
