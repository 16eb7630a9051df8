"""Whole campaigns, with real workers and a real store."""

import logging
import math
import os
import shutil
import sys
import threading
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from campaigns import STEADY, WORKLOADS, assert_steady, option, run, session, snapshot, workers
from slicewise.storage import Best, read_results, read_status
from slicewise.storage.errors import Busy
from slicewise.storage.schema.head import FORMAT
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks.errors import BadInput

EXAMPLE = Path(__file__).parents[2] / "examples" / "closest_pairs.py"


def test_stopping_moving_extending_and_changing_device_give_the_bits_of_one_run(tmp_path, device):
    first, moved = tmp_path / "first.zarr", tmp_path / "déjà vu & 100% [1]" / "ça va.zarr"
    with session(
        STEADY, first, {"stop": "2e6"}, slice="10ms", launch="100us", on=lambda _: running.stop()
    ) as running:
        stopped = running.run()
    assert (stopped.state, stopped.total) == ("interrupted", 2 * 10**6)
    assert_steady(first)
    moved.parent.mkdir()
    shutil.move(first, moved)

    with pytest.raises(BadInput, match=r"with stop=2e6, but you asked for stop=3000001. Add --extend"):
        session(STEADY, moved, {"stop": 3_000_001})
    assert run(STEADY, moved, {"stop": 3_000_001}, extend=True, device=option(device)).state == "done"
    assert_steady(moved, 3_000_001)
    assert not session(STEADY, moved, {"stop": "4e6"}, extend=True).finish_if_done()
    status = run(STEADY, moved, {"stop": "4e6"}, extend=True, launch="1ms", slice="20ms")
    assert_steady(moved, 4 * 10**6)
    assert status.history_counts == {"change": 2, **({} if device == "cpu" else {"new kind": 1})}
    assert not find_damage(Store(moved))

    before = snapshot(moved)
    assert session(None, moved).finish_if_done()
    assert snapshot(moved) == before


@pytest.mark.parametrize("stop", [0, 1])
def test_no_items_and_one_item(tmp_path, device, stop):
    assert run(STEADY, tmp_path / "s", {"stop": stop}, device=option(device)).state == "done"
    assert_steady(tmp_path / "s", stop)
    assert zarr.open_group(tmp_path / "s", mode="r")["records/n"][:].tolist() == [0] * stop


@pytest.mark.slow
def test_zarr_and_xarray_alone_read_the_store_while_it_grows(tmp_path):
    store, stop, lengths, finished = tmp_path / "s.zarr", 3 * 10**6, [], threading.Event()

    def read_again_and_again():
        while not finished.is_set():
            try:
                records = zarr.open_group(store, mode="r")["records"]
                n, x = records["n"][:], records["x"][:]
            except PermissionError:  # On Windows, Zarr cannot open a file in the moment that it is replaced.
                assert sys.platform == "win32"
                continue
            lengths.append(len(n) if len(n) == len(x) and np.array_equal(n, 2 * np.arange(len(n))) else -1)

    with session(
        STEADY, store, {"stop": stop, "every": 2, "rounds": 400}, slice="50ms", launch="5ms"
    ) as running:
        running.prepare()
        reader = threading.Thread(target=read_again_and_again)
        reader.start()
        running.run()
    finished.set()
    reader.join()
    assert lengths == sorted(lengths) and lengths[0] >= 0 and len(set(lengths)) > 2

    results, root = read_results(store), zarr.open_group(store, mode="r")
    assert root.attrs["workload"] == "steady" and root.attrs["parameters"]["stop"] == stop
    assert root.attrs["summary"] == results.summary and root.attrs["slicewise_format"] == FORMAT
    assert root["totals/count"][()] == stop and root["totals/inverses"][()] == results.totals["inverses"]
    assert (
        int.from_bytes(root["totals/words"][:].tobytes(), "little", signed=True)
        == results.totals["words"]
        > 2**64
    )
    assert Best(root["totals/greatest"][()], root["totals/greatest_item"][()]) == results.totals["greatest"]
    assert np.array_equal(zarr.open_array(store / "records" / "x", mode="r")[:], results.records["x"])
    ours = results.to_xarray()
    theirs = xarray.merge(
        [xarray.open_zarr(store, group=group, chunks=None) for group in ("totals", "records")]
    )
    xarray.testing.assert_equal(ours, theirs)
    assert ours["residues"].values.tolist() == [stop // 5] * 5


@pytest.mark.slow
def test_the_example_with_nested_loops_and_an_input(tmp_path, device):
    points = np.random.default_rng(3).random((300, 3))
    np.save(tmp_path / "points.npy", np.asfortranarray(points.astype(">f8")))
    store = tmp_path / "pairs.zarr"
    run(EXAMPLE, store, {"within": "0.05"}, {"points": tmp_path / "points.npy"}, device=option(device))
    distances = {pair: math.dist(*points[list(pair)]) for pair in combinations(range(300), 2)}
    results = read_results(store)
    assert results.totals["closest"].item == min(distances, key=distances.get)
    assert results.summary == {
        "pairs": len(distances),
        "mean_distance": pytest.approx(np.mean([*distances.values()])),
    }
    near = [pair for pair, distance in distances.items() if distance < 0.05]
    assert list(zip(results.records["i"], results.records["j"], strict=True)) == near != []

    zarr.save_array(tmp_path / "points.zarr", points)
    for same in ({}, {"points": points}, {"points": tmp_path / "points.zarr"}):
        assert session(EXAMPLE, store, {"within": 0.05}, same).finish_if_done()
    with pytest.raises(BadInput, match="another input points"):
        session(EXAMPLE, store, {"within": 0.05}, {"points": points[::-1]})


@pytest.mark.slow
def test_a_second_run_is_told_who_has_the_device_but_a_copy_is_free(tmp_path):
    store = tmp_path / "s"
    with session(STEADY, store, {"stop": 10**5}) as first:
        first.prepare()
        assert read_status(store).state == "running"
        with session(None, store) as second, pytest.raises(Busy, match=f"on cpu by process {os.getpid()}"):
            second.start()
        shutil.copytree(store, tmp_path / "copy")
        assert read_status(tmp_path / "copy").state == "interrupted"
        assert run(None, tmp_path / "copy").state == "done"
    assert read_status(store).state == "interrupted"
    assert_steady(tmp_path / "copy", 10**5)
    assert not workers()


@pytest.mark.slow
def test_changed_code_is_refused_until_accepted_and_a_bad_summary_loses_nothing(tmp_path, caplog):
    file, store, source = tmp_path / "mine.py", tmp_path / "s", Path(STEADY).read_text()
    file.write_text(source.replace("/ results.done", "/ 0"))
    run(file, store, {"stop": 1000})
    assert "ZeroDivisionError" in caplog.text and read_results(store).summary == {}
    file.write_text("# A comment.\n\n" + source.replace("n % 5", "(n%5)"))
    assert session(file, store, {"stop": 1000}).finish_if_done()
    assert_steady(store, 1000)

    file.write_text(source.replace("    return x\n", "    return x | x\n"))
    with pytest.raises(BadInput, match=r"code has changed since: scramble.*--accept-code"):
        session(file, store, {"stop": 2000}, extend=True)
    status = run(file, store, {"stop": 2000}, extend=True, accept_code=True)
    assert status.history[-1].message == "Accepted changed code: scramble."
    assert_steady(store, 2000)
    assert any("x | x" in kept.read_text() for kept in (store / "_slicewise" / "sources").iterdir())


def test_on_the_cpu_an_item_that_outlasts_the_budget_is_reported_with_the_numbers(tmp_path, caplog):
    params, table = {"rounds": 10**8}, {"table": np.zeros(1, int)}
    with caplog.at_level(logging.WARNING):
        run(f"{WORKLOADS}/broken.py:slow", tmp_path / "s", params, table, launch="30ms")
    assert "and the launch budget is 30 ms" in caplog.text and " 12" in caplog.text


@pytest.mark.slow
def test_for_stops_at_a_checkpoint(tmp_path):
    status = run(
        STEADY, tmp_path / "s", {"stop": 10**15, "every": 10**6, "rounds": 100}, duration="0.3s", launch="5ms"
    )
    assert status.state == "interrupted" and status.done > 0
    assert_steady(tmp_path / "s")


@pytest.mark.slow
def test_killed_workers_cost_a_slice_each_however_many_there_are(tmp_path, device):
    """More of them than one task may retry: each checkpoint refills the budget."""
    kills, rounds = [], 300 if device == "cpu" else 1

    def kill(checkpoint):
        if len(kills) < 7 and (found := workers()):
            time.sleep(0.003 * len(kills))
            kills.append(found[0].kill())
        elif len(kills) == 7 and device != "cpu":
            running.stop()

    stop = 2 * 10**6 if device == "cpu" else 10**8
    params = {"stop": stop, "rounds": rounds, "every": 7 if device == "cpu" else 2}
    with session(
        STEADY, tmp_path / "s", params, device=option(device), slice="10ms", launch="1ms", on=kill
    ) as running:
        status = running.run()
    assert len(kills) == 7 and status.history_counts["worker died"] >= 4
    assert "set aside" not in status.history_counts
    assert_steady(tmp_path / "s", stop if device == "cpu" else None)


@pytest.mark.slow
def test_a_new_worker_runs_the_code_that_the_run_began_with(tmp_path, store):
    file = Path(shutil.copy(STEADY, tmp_path))
    with session(file, store, {"stop": 10**5}) as running:
        running.prepare()
        file.write_text("This is half edited.")
        workers()[0].kill()
        assert running.run().history_counts["worker died"] == 1
    assert_steady(store, 10**5)
