"""Keeps stores that fill the fields which format 3 added: python tests/released/make_3_fields.py ARCHIVE

The archive is `fields`, `kernels` or `program`. The tests' PTX interpreter stands in for the GPU. Once format 3 is
released, this is only the record of how they were made.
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
from unittest.mock import patch

import numpy as np
from make_2_fields import HERE, SUPPORT, is_within_a_launch, run, twins
from slicewise.storage import read_status
from slicewise.storage.arrays import frames
from slicewise.storage.commit.stepped import SteppedWriter
from slicewise.storage.files import bundles
from slicewise.storage.store import Store
from slicewise.tasks import checkpoints, create, policy
from slicewise.tasks.stalls import record_stall


def with_parked_frames():
    """A slice that never counted has left a frame, and the writer dies just after the commit that replaces it."""
    store, settle = Store("frames-done.zarr"), SteppedWriter.settle
    create("programs_3.py:simulation", store.path)
    frames.append(store.files, store.read(), [{"x": np.full(20, -1)}], lambda: None)

    def copy_first(writer):
        if store.read().lane_progress.parked_frames and not Path("frames-half.zarr").exists():
            shutil.copytree(store.path, "frames-half.zarr")
        return settle(writer)

    with patch.object(SteppedWriter, "settle", copy_first):
        run(store.path, None)


def with_a_stall():
    shutil.copytree("kernel-half.zarr", store := Path("kernel-stalled.zarr"))
    record_stall(Store(store), "The disk is full.", stops_all=True)


def use_the_interpreter():
    sys.path.append(str(SUPPORT))
    importlib.import_module("interpreted_backend").install(setattr)
    os.environ["PYTHONPATH"] = str(SUPPORT / "interpreted_gpu")
    policy.next_slice = lambda last, asked, others=0: 0.05


def fields():
    def is_late_in_a_launch(status):
        launch = status.paused_launch
        return status.done and is_within_a_launch(status) and launch.finished_blocks and launch.seconds_left

    run("racy-failed.zarr", "programs_3.py:racy")
    with_parked_frames()
    use_the_interpreter()
    twins("kernel", is_late_in_a_launch, "programs_2_fields.py:kernel")
    with_a_stall()


def halves(name, workload, params=None, **moments):
    """Runs it to its end, and copies its store at the first checkpoint of each moment."""
    done = f"{name}-done.zarr"

    def copy_if_due(checkpoint):
        status = read_status(done)
        for half, is_now in list(moments.items()):
            if is_within_a_launch(status) and is_now(status):
                shutil.copytree(done, f"{half}-half.zarr")
                del moments[half]

    run(done, workload, params, on=copy_if_due)
    assert not moments and read_status(done).state == "done", read_status(done).failure


def kernels():
    def is_in(kernel):
        return lambda status: status.done and status.paused_launch.kernel == kernel

    def is_in_a_later_piece(status):
        store = Store("spans-done.zarr")
        arrays = bundles.read(store.files, f"{store.read().midsteps[0].saved.key}/kernel-passes")
        return {"sample records/n", "sample text/words", "text/words"} <= arrays.keys()

    use_the_interpreter()
    halves("hosted", "programs_3_kernels.py:hosted", stir=is_in("stir"), meet=is_in("meet"))
    halves("spans", "programs_3_kernels.py:spans", spans=is_in_a_later_piece)


def program():
    """An image holds the pages of the system's C and C++ libraries, and the names of the environment's variables.

    The program runs in a folder that every machine has, and so can write no file.
    """

    def is_late_in_its_long_launch(status):
        return status.paused_launch.step == 2 and (status.paused_launch.share or 0) > 0.7

    path = os.pathsep.join([str(Path(shutil.which("nvcc")).parent), os.defpath])
    with patch.dict(os.environ, {"PATH": path}, clear=True):
        use_the_interpreter()
        params = {"folder": "/"}
        halves("program", "programs_3_whole.cu", params, program=is_late_in_its_long_launch)
        # The finished store is one that ended with the code that it has kept.
        shutil.rmtree("program-done.zarr")
        for _ in checkpoints("programs_3_whole.cu", "program-done.zarr", params=params, device="cpu"):
            break
        Path("programs_3_whole.cu").unlink()
        run("program-done.zarr", "stored")


if __name__ == "__main__":
    # In 2020, so that the stores' claims have lapsed wherever they are opened.
    offset = 1.6e9 - time.monotonic()
    socket.gethostname, time.time = lambda: "example", lambda: time.monotonic() + offset
    name = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for file in (*HERE.glob("programs_3*"), *HERE.glob("programs_2_fields.*")):
            shutil.copy(file, folder)
        {"fields": fields, "kernels": kernels, "program": program}[name]()
        with tarfile.open(HERE / f"stores_3_{name}.tar.xz", "x:xz", preset=9) as archive:
            for store in sorted(Path().glob("*.zarr")):
                print(store, read_status(store).state)
                archive.add(store)
