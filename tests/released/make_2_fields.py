"""Keeps stores that fill the fields which format 2 added: python tests/released/make_2_fields.py [gpu]

Each half store is a copy of its finished twin, taken at a checkpoint, so it is as a crash would have left it. The
tests' PTX interpreter stands in for the GPU, except with `gpu`, which keeps a launch that a real one paused. Once
format 2 is released, this is only the record of how they were made.
"""

import contextlib
import importlib
import os
import shutil
import socket
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from slicewise.storage import read_status
from slicewise.tasks import CampaignFailed, fork, policy
from slicewise.tasks.context import RunContext
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request

HERE = Path(__file__).parent
SUPPORT = HERE.parent / "support"
PROGRAMS = "programs_2_fields.py"
ON_GPU = sys.argv[1:] == ["gpu"]


def run(store, workload, params=None, extend=False, on=lambda checkpoint: None):
    options = Options(device="cuda:0" if ON_GPU else "cpu", launch="100us")
    request = Request(workload, store, params, extend=extend, options=options)
    with Session(request, on) as session, contextlib.suppress(CampaignFailed):
        session.run()


def twins(name, is_halfway, *request):
    half, done = Path(f"{name}-half.zarr"), f"{name}-done.zarr"

    def copy_once(checkpoint):
        if not half.exists() and is_halfway(status := read_status(done)) and status.state == "running":
            shutil.copytree(done, half)

    run(done, *request, on=copy_once)
    assert half.exists() and read_status(done).state == "done"


def in_python():
    twins("particles", lambda status: status.done > 1500, f"{PROGRAMS}:particles")
    twins("stored", lambda status: status.done, importlib.import_module(Path(PROGRAMS).stem).powers(3))
    run("warm.zarr", f"{PROGRAMS}:chains", {"count": 1000})
    fork("warm.zarr", "fork-done.zarr", {"count": 2000, "stride": 5})
    shutil.rmtree("warm.zarr")
    shutil.copytree("fork-done.zarr", "fork-half.zarr")
    run("fork-done.zarr", None)


def is_within_a_launch(status):
    return status.paused_launch and status.paused_launch.threads


def with_cuda():
    sys.path.append(str(SUPPORT))
    importlib.import_module("interpreted_backend").install(setattr)
    os.environ["PYTHONPATH"] = str(SUPPORT / "interpreted_gpu")
    policy.next_slice = lambda last, asked, others=0: 0.05

    def is_late_in_a_launch(status):
        return status.done and is_within_a_launch(status) and status.paused_launch.finished_blocks

    twins("kernel", is_late_in_a_launch, f"{PROGRAMS}:kernel")
    run("kernel-failed.zarr", f"{PROGRAMS}:kernel", {"failing": 0})
    run("spans-done.zarr", f"{PROGRAMS}:spans", {"count": 40})
    twins("spans", lambda status: status.done > 40, f"{PROGRAMS}:spans", {"count": 1000}, True)
    os.environ["INTERPRET_OWN"] = "1"
    RunContext.must_pause = RunContext.can_pause
    twins("long", is_within_a_launch, f"{PROGRAMS}:long")


if __name__ == "__main__":
    # In 2020, so that the stores' claims have lapsed wherever they are opened.
    offset = 1.6e9 - time.monotonic()
    socket.gethostname, time.time = lambda: "example", lambda: time.monotonic() + offset
    policy.next_slice = lambda last, asked, others=0: 2e-3
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.path.insert(0, folder)
        for file in HERE.glob("programs_2_*.*"):
            shutil.copy(file, folder)
        if ON_GPU:
            twins(
                "kernel",
                lambda status: status.done and is_within_a_launch(status),
                "programs_2_gpu.py:kernel",
            )
        else:
            in_python()
            with_cuda()
        with tarfile.open(HERE / f"stores_2_{'gpu' if ON_GPU else 'fields'}.tar.xz", "x:xz") as archive:
            for store in sorted(Path().glob("*.zarr")):
                status = read_status(store)
                print(store, status.state, status.done, "of", status.total, status.paused_launch or "")
                archive.add(store)
