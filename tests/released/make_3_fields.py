"""Keeps stores that fill the fields which format 3 added: python tests/released/make_3_fields.py

The tests' PTX interpreter stands in for the GPU. Once format 3 is released, this is only the record of how they were
made.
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


def with_text():
    sys.path.append(str(SUPPORT))
    importlib.import_module("interpreted_backend").install(setattr)
    os.environ["PYTHONPATH"] = str(SUPPORT / "interpreted_gpu")
    policy.next_slice = lambda last, asked, others=0: 0.05

    def is_late_in_a_launch(status):
        launch = status.paused_launch
        return status.done and is_within_a_launch(status) and launch.finished_blocks and launch.seconds_left

    twins("kernel", is_late_in_a_launch, "programs_2_fields.py:kernel")


def with_a_whole_program():
    """It ends with the code that its store has kept. Its images hold this machine's libraries, so none is kept."""
    source, store = Path("programs_3_fields.cu"), "program-done.zarr"
    for status in checkpoints(source, store, device="cpu", launch="100us"):
        if status.paused_launch:
            break
    source.unlink()
    run(store, "stored")


if __name__ == "__main__":
    # In 2020, so that the stores' claims have lapsed wherever they are opened.
    offset = 1.6e9 - time.monotonic()
    socket.gethostname, time.time = lambda: "example", lambda: time.monotonic() + offset
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for file in (*HERE.glob("programs_3*"), *HERE.glob("programs_2_fields.*")):
            shutil.copy(file, folder)
        run("racy-failed.zarr", "programs_3.py:racy")
        with_parked_frames()
        with_text()
        with_a_stall()
        with_a_whole_program()
        with tarfile.open(HERE / "stores_3_fields.tar.xz", "x:xz") as archive:
            for store in sorted(Path().glob("*.zarr")):
                print(store, read_status(store).state)
                archive.add(store)
