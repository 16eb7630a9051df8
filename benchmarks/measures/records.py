"""How fast records reach the disk, and whether memory stays flat meanwhile."""

import threading
import time
from pathlib import Path

from harness import usage
from harness.disk import raw_write_seconds
from harness.figures import Figure
from harness.timing import Trial, prepared
from slicewise.storage import read_status

WORKLOAD = Path(__file__).parents[1] / "workloads" / "flood.py"


def measure(bench):
    rows, commits, memory, ended = bench.sized(150e6), [], [], threading.Event()

    def watch():
        while not ended.wait(0.1):
            if commits:
                memory.append(usage.resident_bytes() / 2**20)

    def checkpointed():
        commits.append((time.monotonic(), read_status(trial.store).records))

    trial = Trial(bench, WORKLOAD, {"stop": rows}, checkpointed, slice="60s")
    with prepared({"flood": trial}):
        threading.Thread(target=watch, daemon=True).start()
        try:
            timing = trial.run()
        finally:
            ended.set()
    if timing.results.records.rows != rows:
        raise RuntimeError(f"The store holds {timing.results.records.rows:,} records, and not {rows:,}.")
    basis = f"{rows:,} in {timing.seconds:.2f} s and {timing.checkpoints} checkpoints, under {bench.folder.parent}"
    yield Figure("records of 16 bytes", rows / timing.seconds / 1e6, "million a second", basis=basis)
    if len(commits) > 2 and len(memory) > 1:
        # The last launch ends before the last commits do, which the figure above leaves out.
        rate = (rows - commits[0][1]) / (commits[-1][0] - commits[0][0])
        raw = rows / raw_write_seconds(bench.folder, 16 * rows)
        basis = f"{rate / 1e6:.1f} million a second against {raw / 1e6:.1f}"
        yield Figure("between checkpoints, against a raw write with fsync", rate / raw, basis=basis)
        yield Figure("peak memory of all processes", max(memory) * 2**20 / 1e9, "GB", most=1)
        early, late = max(memory[: len(memory) // 2]), max(memory[len(memory) // 2 :])
        basis = f"{late:,.0f} MiB against {early:,.0f} MiB"
        yield Figure("the same, second half against first", late / early, "times", most=1.2, basis=basis)
