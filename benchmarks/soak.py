"""Kills workers and whole runs at random, and checks that each campaign ends as an uninterrupted one does.

It needs POSIX signals. The stores and logs of a soak that fails are kept.
"""

import argparse
import itertools
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.storage import read_status
from slicewise.tasks.devices import discovery
from slicewise.tasks.errors import BadInput
from soaking.cases import CASES
from soaking.lane import STRAY, Lane, Tally
from soaking.outcome import outcome
from soaking.victim import Victim


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda:0"], default="cpu")
    parser.add_argument("--kills", type=int, default=1000, help="at least this many kill -9s")
    parser.add_argument("--faults", type=int, default=0, help="at least this many illegal addresses")
    parser.add_argument(
        "--lanes", type=int, help="campaigns at a time (default: one for each core, or 4 on a GPU)"
    )
    parser.add_argument(
        "--prefect", type=float, default=0.2, help="the share of runs that go through Prefect"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=60, help="deal no more blows after this long")
    add_report_arguments(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}. Choose from: {', '.join(CASES)}")
    try:
        return arguments, find_device(arguments.device)
    except BadInput as error:
        parser.error(str(error))


def uninterrupted(workload, params, store, device):
    request = {
        "workload": workload,
        "store": str(store),
        "params": params,
        "options": {"device": device},
        "prefect": False,
    }
    victim = Victim(request, os.cpu_count(), store.with_suffix(".log"))
    try:
        while victim.checkpoint():
            pass
    finally:
        victim.kill()
    return outcome(store)


def soak(arguments, device, folder, report):
    chosen = {name: CASES[name] for name in arguments.cases or CASES}
    cases = {name: (c.workload, c.on_gpu if device.is_gpu else c.on_cpu) for name, c in chosen.items()}
    lanes = arguments.lanes or (4 if device.is_gpu else discovery.cpu().processors)
    tally, numbers, identical, histories = Tally(arguments.kills, arguments.faults), itertools.count(), [], []
    began = time.monotonic()

    def work(lane):
        while not tally.is_spent:
            number = next(numbers)
            name = list(cases)[number % len(cases)]
            store = folder / f"{number}-{name}.zarr"
            try:
                lane.finish(*cases[name], store)
                found, wanted = outcome(store), expected[name].result()
                if differing := [key for key in found | wanted if found.get(key) != wanted.get(key)]:
                    raise RuntimeError(f"it differs from the uninterrupted run in {', '.join(differing)}")
            except Exception as error:
                tally.give_up()
                report.fail(store.name, f"{error!r}\n{store.with_suffix('.log').read_text()[-2000:]}")
                return
            identical.append(name)
            histories.append(Counter(read_status(store).history_counts))
            shutil.rmtree(store)

    with ThreadPoolExecutor(lanes + len(cases)) as threads:
        expected = {
            name: threads.submit(uninterrupted, *case, folder / f"{name}.zarr", device.name)
            for name, case in cases.items()
        }
        seeded = [random.Random(f"{arguments.seed} {lane}") for lane in range(lanes)]
        working = [threads.submit(work, Lane(device.name, arguments.prefect, tally, each)) for each in seeded]
        try:
            wait(working, timeout=60 * arguments.minutes)
        finally:
            tally.give_up()
    for future in working:
        future.result()

    for blow, count in sorted(tally.landed.items()):
        yield Figure(blow, count)
    yield Figure("kills in all", tally.landed.total() - tally.landed[STRAY], least=arguments.kills)
    recorded = ", ".join(f"{kind}: {count}" for kind, count in sum(histories, Counter()).items())
    basis = f"{lanes} lanes, {time.monotonic() - began:.0f} s; their stores record {recorded or 'no faults'}"
    yield Figure(
        "campaigns identical to an uninterrupted one", len(identical), least=next(numbers), basis=basis
    )
    if times := tally.recoveries:
        basis = f"median {statistics.median(times):.1f} s, of {len(times)}"
        yield Figure(
            "longest from a worker's death to the next launch", max(times), "s", most=10, basis=basis
        )


def main():
    arguments, device = parse()
    report = Report(arguments.json, device, arguments.commit)
    folder = Path(tempfile.mkdtemp(prefix="slicewise-soak-", dir=arguments.folder))
    for figure in soak(arguments, device, folder, report):
        report.add("soak", figure)
    if report.failed:
        print(f"The stores and logs are in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
