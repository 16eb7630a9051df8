"""Forks, audits and `finish` in simulations whose kernel passes can pause within a step."""

import shutil

import pytest

pytest.importorskip("cuda.core")

from campaigns import WORKLOADS, run
from launching import rows_of
from slicewise.kernels import WorkloadError
from slicewise.storage import read_results
from slicewise.tasks import BadInput, fork, verify
from slicewise.tasks.replay.audit import Auditor
from test_kernel_passes import BRIEF, UNMODIFIED, assert_as_the_model, rounds, stop_within_a_launch
from workloads import unmodified

pytestmark = pytest.mark.slow


def test_a_fork_begins_between_steps_with_the_kernels_variables_and_no_text(kernel_device, store, tmp_path):
    old, count = tmp_path / "old.zarr", rounds(kernel_device)
    run(UNMODIFIED, old, {"rounds": count, "steps": 1}, device=kernel_device)
    stop_within_a_launch(None, old, {"steps": 2}, kernel_device, extend=True)
    status = fork(old, store)
    assert (status.origin.step, status.paused_launch, read_results(store).text.calls) == (1, None, 0)
    shutil.rmtree(old)
    run(None, store, device=kernel_device, **BRIEF)
    (lines, records, xs), results = unmodified.model(count, 2), read_results(store)
    assert list(results.text) == lines[len(lines) // 2 :] and results.state["x"].tolist() == xs
    assert rows_of(results.records) == records[len(records) // 2 :] and results.state["calls"] == 1012
    assert verify(store) == []


SIZED = """
from dataclasses import dataclass
from slicewise.kernels import KernelPass, Simulation

@dataclass(frozen=True)
class Params:
    steps: int = 2
    room: int = 2
    table: int = 2
    gain: int = 1

count = KernelPass(
    "count.cu:count", grid=1, block=1, args=lambda s, p: (s.x,), to_symbols=lambda s, p: {"table": (1, 1)},
    defines=lambda p: {"ROOM": p.room, "TABLE": p.table, "GAIN": p.gain},
)
workload = Simulation([count], params=Params, state={"x": ("int32", 1)}, steps=lambda p: p.steps)
"""


def test_a_fork_may_change_a_define_but_not_the_size_of_a_variable(kernel_device, store, tmp_path):
    (tmp_path / "count.cu").write_text(
        "__device__ int seen[ROOM]; __constant__ int table[TABLE];\n"
        "__global__ void count(int* x) { x[0] = seen[0] += GAIN * table[0]; }"
    )
    (tmp_path / "count.py").write_text(SIZED)
    run(str(tmp_path / "count.py"), old := tmp_path / "old.zarr", device=kernel_device)
    for param, variable in (("room", "seen"), ("table", "table")):
        with pytest.raises(BadInput, match=f"resize or move {variable}\\."):
            fork(old, store, {"steps": 4, param: 3})
    assert not store.exists()
    fork(old, store, {"steps": 4, "gain": 10})
    run(None, store, device=kernel_device)
    assert read_results(store).state["x"].tolist() == [22]


def test_a_fork_is_refused_values_that_only_set_up_the_start(store, tmp_path, kernel_device):
    (tmp_path / "count.cu").write_text(
        "__constant__ int table[TABLE]; __global__ void count(int* x) { x[0] += table[0]; }"
    )
    source = SIZED.replace("(1, 1)", "(p.gain, 1)").replace("[count],", "[count], start=[count],")
    source = source.replace('"GAIN": p.gain', "").replace('"ROOM": p.room, ', "")
    source = source.replace('{"x": ("int32", 1)}', 'lambda p: {"x": np.full(1, p.room, np.int32)}')
    (tmp_path / "count.py").write_text(f"import numpy as np{source}")
    run(str(tmp_path / "count.py"), old := tmp_path / "old.zarr", device=kernel_device)
    with pytest.raises(WorkloadError, match=r"(?s)reads p\.gain at the start.*reads p\.room at the start"):
        fork(old, store, {"steps": 4, "gain": 10, "room": 5})


def test_whole_steps_pass_their_audits_with_their_text(kernel_device, store, monkeypatch):
    audited, check = [], Auditor.check
    monkeypatch.setattr(
        Auditor, "check", lambda self, done, how: audited.append(done) or check(self, done, how)
    )
    status = run(UNMODIFIED, store, {"rounds": 4, "steps": 30}, device=kernel_device, slice=0.3, audit="100%")
    assert audited and all(done.text for done in audited) and "audit mismatch" not in status.history_counts
    assert_as_the_model(store, 4, 30)


def test_finish_outlasts_a_checkpoint_within_its_step(kernel_device, store, tmp_path):
    shutil.copytree(WORKLOADS / "programs", tmp_path / "programs")
    source = (WORKLOADS / "unmodified.py").read_text().replace("emit, total_of", "emit, finish, total_of")
    (file := tmp_path / "mine.py").write_text(
        source.replace("emit(out, step, -1)", "emit(out, step, -1); finish(out)")
    )
    count = rounds(kernel_device)
    stop_within_a_launch(
        f"{file}:workload", store, {"rounds": count, "steps": 9}, kernel_device, audit="100%"
    )
    status = run(None, store, device=kernel_device, audit="100%", **BRIEF)
    assert (status.state, status.reason) == ("done", "It ended at step 0, which called `finish`.")
    assert status.history_counts["not audited"] == 2
    assert_as_the_model(store, count, 1)
