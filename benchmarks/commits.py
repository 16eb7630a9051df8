"""Whether a campaign grows slower or larger with age: 20,000 commits against 2,000.

One process runs a real campaign in the shortest slices. A slice then takes less time than its commit,
and runs beside it, so the time from one checkpoint to the next is the time of a commit.
"""

import argparse
import logging
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request

PARAMS = {"start": 10**10, "stop": 10**18}
OPTIONS = Options(device="cpu", slice="10ms", launch="1ms")
MOST_GROWTH = 1.2
RESUMES, COMMITS_IN_A_RESUME = 7, 100


def run(store, commits, after_each):
    made = 0

    def checkpointed(checkpoint):
        nonlocal made
        made += 1
        after_each(made)
        if made >= commits:
            session.stop()

    with Session(Request("pseudoprimes", store, PARAMS, options=OPTIONS), checkpointed) as session:
        session.run()


def age(store, young_copy, young, old):
    """Make `old` commits. Gives the sizes of things at both ages, and the largest head up to each."""
    sizes, largest_head = [], 0

    def after_each(made):
        nonlocal largest_head
        largest_head = max(largest_head, (store / "_slicewise" / "head").stat().st_size)
        if made in (young, old):
            files = [file.stat().st_size for file in store.rglob("*") if file.is_file()]
            family = [psutil.Process(), *psutil.Process().children()]
            memory = sum(process.memory_info().rss for process in family)
            sizes.append({"memory": memory, "head": largest_head, "files": len(files), "bytes": sum(files)})
        if made == young:
            shutil.copytree(store, young_copy)  # Nothing commits while this callback runs.
        if made % young == 0:
            print(f"{made:,} commits, and the largest head so far has {largest_head:,} bytes", flush=True)

    run(store, old, after_each)
    return sizes


def resume(store):
    """The seconds to the first checkpoint, and the median of those between the next ones."""
    times = [time.perf_counter()]
    run(store, COMMITS_IN_A_RESUME, lambda made: times.append(time.perf_counter()))
    first, *later = np.diff(times)
    return first, statistics.median(later)


def compare(folder, young, old):
    stores = folder / "young.zarr", folder / "old.zarr"
    before, after = age(stores[1], stores[0], young, old)
    # In turns, and the best of each, since other load on the machine only ever adds time.
    times = np.min([[resume(store) for store in stores] for _ in range(RESUMES)], axis=0)

    def growth(what, pair, unit, most=MOST_GROWTH):
        basis = f"{pair[1]:.4g} {unit} at {old:,} commits, {pair[0]:.4g} {unit} at {young:,}"
        return Figure(what, float(pair[1] / pair[0]), "times", most=most, basis=basis)

    yield growth("commit time", 1000 * times[:, 1], "ms")
    yield growth("resume to the first checkpoint", times[:, 0], "s")
    yield growth(
        "memory of the run and its worker", (before["memory"] / 2**20, after["memory"] / 2**20), "MiB"
    )
    yield growth("largest head", (before["head"] / 1024, after["head"] / 1024), "KiB", most=None)
    yield growth("size of the store", (before["bytes"] / 1024, after["bytes"] / 1024), "KiB", most=None)
    yield Figure("files gained", after["files"] - before["files"], most=0, basis=f"{after['files']} in all")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--young", type=int, default=2000, help="commits at the first measurement")
    parser.add_argument("--old", type=int, default=20_000, help="commits at the second")
    add_report_arguments(parser)
    arguments = parser.parse_args()
    if not 0 < arguments.young < arguments.old:
        parser.error("--young must be above 0 and below --old")
    os.environ["NUMBA_NUM_THREADS"] = "1"
    logging.getLogger("slicewise").setLevel(
        logging.ERROR
    )  # A busy core makes 1 ms launches overrun, harmlessly.
    report = Report(arguments.json, find_device("cpu"), arguments.commit)
    with tempfile.TemporaryDirectory(prefix="slicewise-commits-", dir=arguments.folder) as folder:
        for figure in compare(Path(folder), arguments.young, arguments.old):
            report.add("commits", figure)


if __name__ == "__main__":
    main()
