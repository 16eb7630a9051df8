"""Whole campaigns of unmodified kernels, which are stopped and killed in the midst of a launch."""

import json
import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import WORKLOADS, checkpoints, run, session, start, wait_until
from slicewise.storage import StoreError, read_results, read_status
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks import BadInput, CampaignFailed
from workloads import unmodified

UNMODIFIED = str(WORKLOADS / "unmodified.py")
BRIEF = {"slice": 0.05, "launch": 0.005}


def rounds(kernel_device):
    """Enough for some slices."""
    return 800 if kernel_device == "cpu" else 15_000_000


def stop_within_a_launch(workload, store, params, device, times=1, **options):
    def stop_if_paused(checkpoint):
        nonlocal times
        if read_status(store).paused_launch and not (times := times - 1):
            running.stop()

    with session(workload, store, params, on=stop_if_paused, device=device, **BRIEF, **options) as running:
        status = running.run()
    assert status.state == "interrupted" and status.paused_launch
    return status


def assert_as_the_model(store, *arguments):
    (lines, records, xs), results = unmodified.model(*arguments), read_results(store)
    steps = results.done
    assert list(results.text) == lines and results.state["x"].tolist() == xs
    assert list(zip(*(column.tolist() for column in results.records.values()), strict=True)) == records
    assert results.totals == {"passes": 2 * steps} and results.state["calls"] == 1000 + 6 * steps
    assert results.frames["bodies"][:]["visits"].tolist() == [[101 + n, 102 + 2 * n] for n in range(steps)]
    assert not find_damage(Store(store))


@pytest.mark.slow
@pytest.mark.main_use
def test_it_is_stopped_within_a_launch_resumed_and_extended(kernel_device, store, slicewise):
    params = {"rounds": rounds(kernel_device), "steps": 1}
    status = stop_within_a_launch(UNMODIFIED, store, params, kernel_device)
    results = read_results(store)
    assert (status.paused_launch.kernel, status.paused_launch.blocks, status.done) == (
        "work::walk<uint32_t>",
        3,
        0,
    )
    assert not results.records.rows and results.totals == {"passes": 0} and not results.state["x"].any()
    assert results.text.calls and set(results.text) < set(unmodified.model(params["rounds"], 1)[0])
    assert re.search(
        r"finished \d of 3 blocks\npaused at +whole.cu, line 5\d: \d threads", slicewise("status", store)[1]
    )
    assert json.loads(slicewise("status", store, "--json")[1])["paused_launch"]["step"] == 0

    assert (
        run(UNMODIFIED, store, params | {"steps": 2}, extend=True, device=kernel_device, **BRIEF).state
        == "done"
    )
    assert_as_the_model(store, params["rounds"], 2)
    lines = unmodified.model(params["rounds"], 2)[0]
    assert slicewise("results", store, "--text")[1].splitlines() == lines
    assert slicewise("results", store)[1].splitlines()[-len(lines) :] == lines
    ((source, _), table), *_ = read_results(store).text.tables().items()
    assert source == "whole.cu, line 55" and table["arg3"].dtype == np.uint32
    assert table["arg1"].tolist() == (2 * table["block"] + table["thread"]).tolist()
    assert read_results(store).to_xarray()["bodies"].shape == (2,)


@pytest.mark.slow
def test_many_short_steps_give_the_same(kernel_device, store):
    run(UNMODIFIED, store, {"rounds": 4, "steps": 30}, device=kernel_device, **BRIEF)
    assert_as_the_model(store, 4, 30)


@pytest.mark.slow
def test_kills_and_damage_change_nothing(kernel_device, store):
    count = 2 * rounds(kernel_device)
    arguments = (
        "run",
        UNMODIFIED,
        store,
        "-p",
        f"rounds={count}",
        "--device",
        kernel_device,
        "--slice",
        "0.05s",
    )
    for _ in range(2):
        before, process = checkpoints(store), start(*arguments, "--launch", "5ms")

        def is_within_a_launch(before=before):
            with suppress(StoreError):
                return (status := read_status(store)).checkpoints > before + 1 and status.paused_launch

        wait_until(is_within_a_launch, 240)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    stop_within_a_launch(UNMODIFIED, store, None, kernel_device)
    key = Store(store).read().midsteps[0].saved.key
    (store / key / "kernel-passes").write_bytes(b"damaged")
    assert [damage.key for damage in find_damage(Store(store))] == [f"{key}/kernel-passes"]
    assert "damage" in run(UNMODIFIED, store, device=kernel_device, **BRIEF).history_counts
    assert_as_the_model(store, count, 2)


@pytest.mark.slow
def test_an_edited_header_is_noticed_and_accepting_it_begins_the_step_again(kernel_device, store, tmp_path):
    shutil.copytree(WORKLOADS / "programs", tmp_path / "programs")
    workload, params = shutil.copy(UNMODIFIED, tmp_path), {"rounds": rounds(kernel_device), "steps": 1}
    stop_within_a_launch(workload, store, params, kernel_device)
    header = tmp_path / "programs/geometry.h"
    header.write_text(header.read_text() + "#undef MULTIPLIER\n")
    source = tmp_path / "programs/whole.cu"
    source.write_text(source.read_text().replace("x * MULTIPLIER", "x * (MULTIPLIER + 2)"))
    with pytest.raises(BadInput, match=r"the file whole\.cu, the file geometry\.h"):
        run(workload, store, device=kernel_device)
    run(workload, store, device=kernel_device, accept_code=True, **BRIEF)
    assert_as_the_model(store, params["rounds"], 1, 9)


@pytest.mark.slow
def test_a_later_rewriter_finishes_the_launch_with_the_stored_kernel(
    kernel_device, store, tmp_path, monkeypatch
):
    params = {"rounds": rounds(kernel_device)}
    stop_within_a_launch(UNMODIFIED, store, params, kernel_device)
    stand_in = Path(__file__).parents[1] / "support/interpreted_gpu/sitecustomize.py"
    (tmp_path / "sitecustomize.py").write_text(
        (f"import runpy; runpy.run_path({str(stand_in)!r})\n" if kernel_device == "cpu" else "")
        + "from slicewise.kernels.ptx.rewriter.rewrite import make_pausable\n"
        + "make_pausable.__kwdefaults__['spacing'] = 40\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    run(
        shutil.copy(UNMODIFIED, shutil.copytree(WORKLOADS, tmp_path / "moved")),
        store,
        device=kernel_device,
        **BRIEF,
    )
    assert_as_the_model(store, params["rounds"], 2)


def test_a_failed_assertion_is_named_and_what_was_printed_before_it_is_kept(kernel_device, store):
    with pytest.raises(
        CampaignFailed, match=r"kernel failing: an assertion .* thread 1 of block 0, at whole.cu, line 72"
    ):
        run(f"{UNMODIFIED}:failing", store, {"rounds": 10}, device=kernel_device)
    assert list(read_results(store).text) == ["about to fail"]


def test_a_kernel_may_not_write_to_what_no_checkpoint_holds(kernel_device, store):
    with pytest.raises(CampaignFailed, match=r"A kernel wrote to an array.*Make it state"):
        run(f"{UNMODIFIED}:writes_to_a_table", store, {"rounds": 1}, device=kernel_device)


@pytest.mark.gpu
def test_an_illegal_address_names_the_kernel(store):
    with pytest.raises(CampaignFailed, match=r"illegal memory access.*in the kernel scribble"):
        run(f"{UNMODIFIED}:out_of_bounds", store, {"rounds": 1}, device="cuda:0")


def test_without_a_gpu_it_is_checked_but_not_run(slicewise, store):
    status, out, _ = slicewise("check", UNMODIFIED, "-p", "rounds=10", "--arch", "7.5")
    assert status == 0 and re.search(r"work::walk<uint32_t> can pause at whole.cu:5\d", out)
    assert "visit has no long loop" in out
    status, _, err = slicewise("run", UNMODIFIED, store, "-p", "rounds=10", "--device", "cpu")
    assert status == 2 and "needs an NVIDIA GPU" in err and not store.exists()
