"""How many devices one store can carry: simulated devices of unequal speed, against the real store.

Each machine is a process with a real session. Only the workers are replaced, by ones that sleep for as long
as their items would take. Give --store an s3:// address to measure a bucket.
"""

import argparse
import logging
import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.kernels import Sum, Sweep, add, emit
from slicewise.storage import read_results
from slicewise.storage.commit.base import Slice
from slicewise.storage.schema.spans import Span
from slicewise.tasks.devices import discovery, selection
from slicewise.tasks.lease import Lease
from slicewise.tasks.loop import device_loop
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request
from slicewise.tasks.replay.known_piece import Confirmation
from slicewise.tasks.workers import manager
from slicewise.tasks.workers.handle import SliceResult
from slicewise.tasks.workers.messages import Ready

EVERY = 10**9  # items for each record
SLOWEST, FASTEST = 1e9, 1e10  # items a second


@dataclass(frozen=True)
class Params:
    stop: int


def visit(n, p, out):
    add(out.count, 1)
    if n % EVERY == 0:
        emit(out, n)


workload = Sweep(
    visit, params=Params, items=lambda p: range(p.stop), totals={"count": Sum(int)}, records={"n": np.int64}
)


@dataclass
class Simulated:
    """Stands in for the worker of one device, and keeps its accounts."""

    rate: float
    job: object = None
    is_pausing = False
    jobs: list = field(default_factory=list)  # When each began and ended.
    commits: list = field(default_factory=list)  # When each began, and how long it took.

    def ready(self):
        return Ready("simulated", uses_floats=False, threads=1)

    def submit(self, job):
        self.job, self._began = job, time.time()

    def collect(self, progress=None):
        job, rate = self.job, self.rate * random.uniform(0.99, 1.01)
        work = job.work[: max(1, int(rate * job.seconds))]
        self.jobs.append((self._began, self._began + len(work) / rate))
        time.sleep(max(0, self.jobs[-1][1] - time.time()))
        self.job = None
        records = [{"n": np.arange(-(-work.start // EVERY) * EVERY, work.stop, EVERY)}]
        done = Slice(Span(work.start, work.stop), {"count": [len(work)]}, records, "simulated")
        return SliceResult(done, len(work) / rate, [], None, Span(0, 1))

    def save(self, result, key):
        return result

    def close(self):
        self.job = None


def machine(number, rates, store, stop, slice_seconds, barrier):
    logging.getLogger("slicewise").setLevel(logging.ERROR)
    gpus = [
        discovery.Device(f"cuda:{number}{n}", f"GPU-{number}-{n}", "simulated", 1, 1)
        for n in range(len(rates))
    ]
    workers = {gpu.id: Simulated(rate) for gpu, rate in zip(gpus, rates, strict=True)}
    selection.discover = lambda: discovery.Discovery(tuple(gpus))
    manager.WorkerHandle = lambda context, device, *rest: workers[device.id]
    device_loop.confirm = lambda workers, known, kind: Confirmation(None)  # These compute nothing to compare.
    commit = Lease.commit

    def timed(lease, *arguments):
        began = time.time()
        commit(lease, *arguments)
        workers[lease._device.id].commits.append((began, time.time() - began))

    Lease.commit = timed
    with Session(Request(__file__, store, {"stop": stop}, options=Options(slice=slice_seconds))) as session:
        session.prepare()
        barrier.wait()
        session.run()
    return list(workers.values())


def measure(store, count, machines, slice_seconds, ideal):
    rates = np.geomspace(SLOWEST, FASTEST, count)
    stop = int(rates.sum() * ideal)
    context = multiprocessing.get_context("spawn")
    with context.Manager() as shared, ProcessPoolExecutor(machines, context) as pool:
        barrier = shared.Barrier(machines)
        running = [
            pool.submit(machine, n, rates[n::machines], store, stop, slice_seconds, barrier)
            for n in range(machines)
        ]
        workers = [worker for future in running for worker in future.result()]
    results = read_results(store)
    assert results.totals == {"count": stop} and np.array_equal(
        results.records["n"], np.arange(0, stop, EVERY)
    )

    began = min(worker.jobs[0][0] for worker in workers)
    ends = [worker.jobs[-1][1] - began for worker in workers]
    committed = max(when + took for worker in workers for when, took in worker.commits) - began
    # Slices take about one full length to grow to it, and shrink again over the last three.
    first, last = began + 2 * slice_seconds, began + ideal - 3 * slice_seconds
    steady = [[took for when, took in worker.commits if first <= when < last] for worker in workers]
    shares = [100 * sum(times) / (last - first) for times in steady]
    basis = (
        f"{sum(map(len, steady))} commits, median {1000 * statistics.median(np.concatenate(steady)):.0f} ms"
    )
    yield Figure(
        "claims and commits at full slices, mean",
        statistics.mean(shares),
        "% of a device's time",
        basis=basis,
    )
    yield Figure("claims and commits at full slices, worst device", max(shares), "% of its time", most=1)
    whole = [100 * sum(took for _, took in worker.commits) / committed for worker in workers]
    yield Figure("claims and commits with the start and the end, worst device", max(whole), "% of its time")
    idle = [100 * (1 - sum(b - a for a, b in w.jobs) / (w.jobs[-1][1] - began)) for w in workers]
    yield Figure("waiting for the store or for work, worst device", max(idle), "% of its time")
    basis = f"devices ended from {min(ends):.1f} to {max(ends):.1f} s, against {ideal:g} s"
    yield Figure(
        "the last commit, after the ideal end", 100 * (committed / ideal - 1), "%", most=2, basis=basis
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=64)
    parser.add_argument("--machines", type=int, default=8, help="processes that share the devices")
    parser.add_argument("--slice", type=float, default=60, help="seconds")
    parser.add_argument("--slices", type=float, default=15, help="the campaign's ideal length, in slices")
    parser.add_argument("--store", help="a new store to use, in place of a temporary folder")
    add_report_arguments(parser)
    arguments = parser.parse_args()
    if not (0 < arguments.machines <= arguments.devices and arguments.slices >= 7):
        parser.error("each machine needs a device, and the campaign at least 7 slices")
    report = Report(arguments.json, find_device("cpu"), arguments.commit)
    with tempfile.TemporaryDirectory(prefix="slicewise-devices-", dir=arguments.folder) as folder:
        store, ideal = arguments.store or f"{folder}/many.zarr", arguments.slices * arguments.slice
        for figure in measure(store, arguments.devices, arguments.machines, arguments.slice, ideal):
            report.add(f"{arguments.devices} devices", figure)


if __name__ == "__main__":
    main()
