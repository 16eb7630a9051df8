"""Running whole campaigns in tests, and what `workloads/steady.py` must give."""

import math
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from slicewise.storage import Best, StoreError, read_results, read_status
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request
from workloads import jobs

WORKLOADS = Path(__file__).parents[1] / "workloads"
STEADY, WALKS, RING, JOBS = (str(WORKLOADS / f"{name}.py") for name in ("steady", "walks", "ring", "jobs"))
EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = [sys.executable, "-m", "slicewise.cli"]


def option(device):
    return "cpu" if device == "cpu" else "cuda:0"


def session(workload, store, params=None, inputs=None, extend=False, on=lambda checkpoint: None, **options):
    options = Options(**{"device": "cpu", **options})
    return Session(Request(workload, store, params, inputs or {}, extend, options), on)


def run(*arguments, **options):
    """As the flow does, but without Prefect."""
    with session(*arguments, **options) as running:
        return running.run()


def run_together(*arguments, **options):
    """Each device has its worker before any begins."""
    with session(*arguments, **options) as running:
        running.prepare()
        for loop in running._loops:
            loop.workers.ready()
        return running.run()


def command(*arguments, **popen):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **popen)


def start(*arguments, **popen):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **{**pipes, **popen})


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def checkpoints(store):
    try:
        return read_status(store).checkpoints
    except StoreError:
        return 0


def workers(pid=None):
    return running_module("slicewise.tasks.workers.worker", pid or os.getpid())


def running_module(module, pid):
    """Those below `pid`. On Windows a venv's python.exe only starts the real one, and is left out."""
    found = [child for child in psutil.Process(pid).children(recursive=True) if module in cmdline(child)]
    return [one for one in found if not any(other in found for other in children(one))]


def children(process):
    try:
        return process.children()
    except psutil.Error:
        return []


def cmdline(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def snapshot(store):
    return {
        file: (file.read_bytes(), file.stat().st_mtime_ns)
        for file in Path(store).rglob("*")
        if file.is_file()
    }


def assert_jobs(store, count):
    """The store holds what `workloads/jobs.py` gives for that many items, or steps of all lanes."""
    results = read_results(store)
    lanes = results.params["lanes"] if len(results.state) else None
    expected = jobs.model(count, results.params["rounds"], lanes)
    assert results.totals["count"] == count and len(results.totals) >= 3
    for name, value in results.totals.items():
        assert np.array_equal(value, expected[name]), name
    if lanes:
        assert results.state["steps"].tolist() == [count // lanes] * lanes
    else:
        assert np.array_equal(results.records["n"], np.arange(0, count, 7))
    assert not find_damage(Store(store))


def assert_steady(store, stop=None):
    """The store holds exactly what its first `done` items give, by NumPy and Python's integers."""
    results = read_results(store)
    assert stop is None or results.done == results.total == stop
    n = np.arange(results.done)
    x = n.astype(np.uint64)
    for part in np.array_split(x, len(x) // 30_000 + 1):
        for _ in range(results.params["rounds"]):
            part[:] = (part ^ part >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    totals = dict(results.totals)
    assert totals.pop("residues").tolist() == np.bincount(n % 5, minlength=5).tolist()
    assert totals == {
        "count": len(n),
        "words": (int((x >> np.uint64(32)).sum()) << 32) + int((x & np.uint64(2**32 - 1)).sum()),
        "inverses": math.fsum(1.0 / (n + 1)),
        "greatest": Best(int(x.max()), int(x.argmax())) if len(n) else None,
    }
    assert results.summary == ({"mean": totals["inverses"] / len(n)} if len(n) else {})
    assert np.array_equal(results.records["n"], n[:: results.params["every"]])
    assert np.array_equal(results.records["x"], x[:: results.params["every"]])


def begun(workload, store, params=None, inputs=None):
    """A store that has a checkpoint, as far as a later plan can tell."""
    plan = make_plan(Request(workload, store, params or {}, inputs or {}))
    plan.create_store(replace(plan.first_head(), checkpoints=1))
    plan.complete_store(Store(store).read())


def created(store, params, workload=STEADY):
    """As `create` does, without its compiling."""
    plan = make_plan(Request(workload, store, params))
    plan.create_store(plan.first_head().noting("created", ""))
    return store
