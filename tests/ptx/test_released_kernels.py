"""Launches that a release saved midway go on in every later one."""

import tarfile

import pytest

pytest.importorskip("cuda.core")

from campaigns import run
from released.make import HERE
from released.programs_2_gpu import ROUNDS
from slicewise.storage import read_results, read_status
from slicewise.tasks import CampaignFailed, verify
from slicewise.tasks.context import RunContext

PROGRAMS = HERE / "programs_2_fields.py"
WORD = 2**32

# The interpreter saved these threads, and it lays out shared and local memory as no card does.
interpreted = pytest.mark.parametrize("device", ["cpu"])


@pytest.fixture
def stores(request, tmp_path):
    with tarfile.open(HERE / f"stores_{getattr(request, 'param', 2)}_fields.tar.xz") as archive:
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
@pytest.mark.parametrize("stores", [2, 3], indirect=True)
def test_a_kernel_goes_on_from_its_saved_threads(stores, kernel_device):
    launch = read_status(stores / "kernel-half.zarr").paused_launch
    assert (launch.step, launch.kernel) == (1, "walk") and launch.finished_blocks and launch.threads
    (found, twin), (lines, xs) = resumed(stores, "kernel", kernel_device), walked(2)
    assert list(found.text) == list(twin.text) and sorted(found.text) == sorted(lines)
    assert found.state["walkers"].tolist() == twin.state["walkers"].tolist() == [(x, 22) for x in xs]
    assert found.state["launches"] == 2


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
