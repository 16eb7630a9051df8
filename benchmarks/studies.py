"""Many campaigns: how long a device idles between two, what those that wait cost, a month's records, and more."""

import argparse
import os
import shutil
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import psutil
from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.storage import read_results, read_status
from slicewise.storage.schema.timeline import MOST_SAMPLES
from slicewise.storage.store import Store
from slicewise.tasks import checkpoints, create

COMMAND = [sys.executable, "-m", "slicewise.cli"]
FLOOD = Path(__file__).with_name("workloads") / "flood.py"
MANY, RECORDS = 200, 10**8
FAR = 10**12  # Items cost about the same from here on.
CAMPAIGNS, CAMPAIGN_SECONDS, WATCH_SECONDS = 4, 2, 40
DAY, SLICES_A_DAY = 5, 20  # Of the sped-up month. A real day has 1,440 slices.


def slicewise(*arguments):
    began = time.monotonic()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.monotonic() - began


def copies(store, folder):
    return [shutil.copytree(store, folder / f"{number}.zarr") for number in range(MANY)]


@contextmanager
def served(folder, **settings):
    os.environ["PREFECT_HOME"] = str(folder / "prefect")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*COMMAND, "serve", f"--port={port}"], stderr=log, env=os.environ | settings
        ) as serve,
    ):
        try:
            while "Serving" not in (folder / "log").read_text() and serve.poll() is None:
                time.sleep(1)
            yield psutil.Process(serve.pid)
        finally:
            serve.terminate()


def idle(folder, device):
    """From the last commit of one short campaign to the start of the next one's first slice."""
    *_, trial = checkpoints(
        "pseudoprimes", folder / "trial", {"start": FAR, "stop": 2**62}, device=device, duration=3
    )
    size = 2 * int(trial.done / 3 * CAMPAIGN_SECONDS)
    stores = [folder / f"runs/{number}.zarr" for number in range(CAMPAIGNS)]
    for number, store in enumerate(stores):
        create("pseudoprimes", store, {"start": FAR + number * size, "stop": FAR + (number + 1) * size})
    slicewise("queue", *stores, "--device", device, "--wait")
    timelines = [Store(store).read().timeline.samples for store in stores]
    gaps = [after[0].time - after[0].seconds - before[-1].time for before, after in pairwise(timelines)]
    yield Figure("longest idle time", max(gaps), "s", most=3, basis=f"median {statistics.median(gaps):.2f} s")


def waiting(folder, device):
    """Behind one that never ends. The second is compiled ahead however many wait, so two are the baseline."""
    create("pseudoprimes", folder / "first", {"stop": 2**62})
    stores, costs = copies(folder / "first", folder / "runs"), []
    with served(folder) as serve:
        for count in (2, MANY):
            took = slicewise("queue", *stores[:count], "--device", device, "--share=1%")
            while read_status(stores[0]).checkpoints < 4:
                time.sleep(1)
            time.sleep(5)
            (server,) = [one for one in serve.children() if "slicewise.flows.server_process" in one.cmdline()]
            serve.cpu_percent(), server.cpu_percent(), time.sleep(WATCH_SECONDS)
            costs.append((serve.cpu_percent() + server.cpu_percent(), len(serve.children(recursive=True))))
    (few, few_processes), (many, many_processes) = costs
    yield Figure(f"queueing {MANY}", took, "s")
    yield Figure(
        "more CPU", many - few, "% of a core", most=1, basis=f"serve and its server: {few:.1f}%, {many:.1f}%"
    )
    yield Figure("more processes", many_processes - few_processes, most=0)


def month(folder, device):
    """One scheduled campaign. All is sped up alike: its slices, a tick for each ten, and what Prefect keeps."""
    create("pseudoprimes", folder / "s", {"stop": 2**62})
    slice_seconds, sizes = DAY / SLICES_A_DAY, []
    settings = {
        "PREFECT_SERVER_EVENTS_RETENTION_PERIOD": f"PT{7 * DAY}S",
        "PREFECT_SERVER_SERVICES_DB_VACUUM_LOOP_SECONDS": str(DAY / 2),
    }
    with served(folder, **settings):
        options = [
            f"--every={10 * slice_seconds}s",
            f"--slice={slice_seconds}s",
            "--launch=5ms",
            "--share=20%",
        ]
        slicewise("schedule", folder / "s", "--device", device, *options)
        while not read_status(folder / "s").checkpoints:
            time.sleep(0.5)
        for _ in range(31):
            sizes.append(_bytes_in_use(folder / "prefect/prefect.db"))
            time.sleep(DAY)
    slices = read_status(folder / "s").checkpoints
    scale = len(sizes) * 1440 / slices / 1e6
    first_week, last_week = (scale * (sizes[day + 7] - sizes[day]) for day in (0, 23))
    basis = f"{slices} slices; it grew by {first_week:.0f} MB in the first week"
    yield Figure("the database after a month", scale * (sizes[30] - sizes[0]), "MB", basis=basis)
    yield Figure("its growth in the last week, against the first", last_week / first_week, most=0.1)
    yield Figure("the log of a month, before rotation", scale * (folder / "log").stat().st_size, "MB")


def _bytes_in_use(database):
    with closing(sqlite3.connect(database, timeout=30)) as opened:
        size, pages, free = (
            opened.execute(f"pragma {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
    return size * (pages - free)


def status(folder, device):
    """Each head has a full timeline, as after weeks."""
    params = {"start": FAR, "stop": 2**62}
    for _ in checkpoints("pseudoprimes", folder / "first", params, device=device, duration=2):
        pass
    Store(folder / "first").update(_aged)
    copies(folder / "first", folder / "runs")
    times = [slicewise("status", folder / "runs") for _ in range(5)]
    yield Figure(f"{MANY} stores", max(times), "s", most=2, basis=f"the best of five is {min(times):.2f} s")


def _aged(head):
    last = head.timeline.samples[-1]
    samples = tuple(last._replace(time=last.time - ago) for ago in range(MOST_SAMPLES, 0, -1))
    return replace(head, timeline=replace(head.timeline, samples=samples))


def export(folder, device):
    for count in (RECORDS // 10, RECORDS):
        for _ in checkpoints(str(FLOOD), folder / str(count), {"stop": count}, device=device):
            pass
        assert read_results(folder / str(count)).records.rows == count
    for suffix in (".npz", ".h5", ".nc", ".parquet"):
        (small, _), (large, took) = (
            _exported(folder / str(n), folder / f"t{suffix}") for n in (RECORDS // 10, RECORDS)
        )
        basis = f"{large:.0f} MiB and {took:.1f} s for {RECORDS:,} records"
        yield Figure(f"memory for {suffix}, against a tenth as many", large / small, most=1.2, basis=basis)


def _exported(store, file):
    """The peak memory in MiB, and the time."""
    began, peak = time.monotonic(), 0
    with psutil.Popen([*COMMAND, "export", store, "-o", file]) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    file.unlink()
    return peak / 2**20, time.monotonic() - began


MEASURES = {measure.__name__: measure for measure in (idle, waiting, month, status, export)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)} (default: all)")
    parser.add_argument("--device", default="cpu")
    add_report_arguments(parser)
    given = parser.parse_args()
    report = Report(given.json, find_device(given.device), given.commit)
    for name in given.measures or MEASURES:
        with tempfile.TemporaryDirectory(dir=given.folder) as scratch:
            for figure in MEASURES[name](Path(scratch), given.device):
                report.add(name, figure)
