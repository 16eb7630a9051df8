"""What a checkpoint of 4 GiB costs the GPU, the disk and the host's memory."""

import threading
import time

import numpy as np
from harness import usage
from harness.disk import raw_write_seconds
from harness.figures import Figure
from harness.timing import Trial, prepared
from slicewise.tasks.workers.handle import WorkerHandle

from .stepping import ARRAYS

CHECKPOINTS = 2


def measure(bench):
    size, saves, memory, ended = 8 * bench.sized(2**29), [], [], threading.Event()
    save = WorkerHandle.save

    def timed_save(worker, result, key="", *arguments, **options):
        began = time.monotonic()
        result = save(worker, result, key, *arguments, **options)
        if key:  # Without one, nothing is written.
            saves.append(time.monotonic() - began)
        return result

    def watch():
        while not ended.wait(0.05):
            memory.append(usage.resident_bytes())

    def stop_in_time():
        if len(saves) == CHECKPOINTS:
            trial.session.stop()

    trial = Trial(bench, ARRAYS, {"words": size // 8, "rounds": 20, "steps": 10**9}, stop_in_time)
    with prepared({"large": trial}):
        WorkerHandle.save = timed_save
        threading.Thread(target=watch, daemon=True).start()
        try:
            timing = trial.run()
        finally:
            WorkerHandle.save = save
            ended.set()
    idle = timing.seconds - timing.launches.sum()
    basis = f"all gaps between launches, over {timing.checkpoints - 1} checkpoints"
    yield Figure(
        "GPU idle for each checkpoint", 1000 * idle / (timing.checkpoints - 1), "ms", most=20, basis=basis
    )
    raw, ours = raw_write_seconds(bench.folder, size), float(np.median(saves))
    basis = f"{ours:.2f} s against {raw:.2f} s, under {bench.folder.parent}"
    yield Figure("writing it, against a raw write with fsync", raw / ours, least=0.8, basis=basis)
    basis = f"{max(memory) / 2**20:,.0f} MiB in all processes"
    yield Figure("peak host memory against the state", max(memory) / size, "times", most=1.3, basis=basis)
