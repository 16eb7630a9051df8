"""Kills workers and whole runs at random, and checks that each campaign ends as an uninterrupted one does.

Chains and simulations are forked meanwhile, and last comes a study under the queue.
It needs POSIX signals. The stores and logs of a soak that fails are kept.
"""

import argparse
import itertools
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from harness.figures import Figure, Report, add_report_arguments, find_device
from slicewise.storage import read_status
from slicewise.tasks import create
from slicewise.tasks.devices import discovery
from slicewise.tasks.errors import BadInput
from soaking.cases import CASES
from soaking.forks import finish_fork, fork_meanwhile
from soaking.lane import STRAY, Lane, Tally
from soaking.outcome import outcome, require_same
from soaking.queue import finish_queue
from soaking.victim import uninterrupted


def parse():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda:0"], default="cpu")
    parser.add_argument("--kills", type=int, default=1000, help="at least this many kill -9s")
    parser.add_argument("--faults", type=int, default=0, help="at least this many illegal addresses")
    parser.add_argument("--queue-kills", type=int, default=50, help="and then this many under the queue")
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
        device = find_device(arguments.device)
    except BadInput as error:
        parser.error(str(error))
    if unfit := [name for name in arguments.cases if not CASES[name].params_on(device)]:
        parser.error(f"{unfit[0]} needs a GPU")
    return arguments, device


class Soak:
    def __init__(self, arguments, device, folder, report, threads):
        self._arguments, self._device, self._folder, self._report = arguments, device, folder, report
        self._threads, self._numbers = threads, itertools.count()
        self._tally = Tally(arguments.kills, arguments.faults)
        self._identical, self._history, self._lock = Counter(), Counter(), threading.Lock()
        sized = {name: CASES[name].params_on(device) for name in arguments.cases or CASES}
        self._cases = {name: (CASES[name].workload, params) for name, params in sized.items() if params}
        self._expected = {
            name: threads.submit(uninterrupted, *case, folder / f"{name}.zarr", device.name)
            for name, case in self._cases.items()
        }

    def strike_campaigns(self, lanes):
        began, tally = time.monotonic(), self._tally
        working = [self._threads.submit(self._work, self._random(lane)) for lane in range(lanes)]
        try:
            wait(working, timeout=60 * self._arguments.minutes)
        finally:
            tally.give_up()
        for future in working:
            future.result()

        for blow, count in sorted(tally.landed.items()):
            yield Figure(blow, count)
        yield Figure("kills in all", tally.landed.total() - tally.landed[STRAY], least=self._arguments.kills)
        recorded = ", ".join(f"{kind}: {count}" for kind, count in self._history.items()) or "no faults"
        basis = f"{lanes} lanes, {time.monotonic() - began:.0f} s; their stores record {recorded}"
        what = "campaigns identical to an uninterrupted one"
        yield Figure(what, self._identical["campaigns"], least=next(self._numbers), basis=basis)
        yield Figure("forks of them, likewise", self._identical["forks"])
        if times := tally.recoveries:
            basis = f"median {statistics.median(times):.1f} s, of {len(times)}"
            what = "longest from a worker's death to the next launch"
            yield Figure(what, max(times), "s", most=10, basis=basis)

    def strike_queue(self):
        """Studies of one campaign for each case, until enough kills have landed."""
        landed, studies, wanted, draws = Counter(), 0, self._arguments.queue_kills, self._random("queue")
        while landed.total() < wanted and not self._report.failed:
            studies += 1
            stores = {name: self._folder / f"queued-{studies}-{name}.zarr" for name in self._cases}
            log, left = self._folder / f"queue-{studies}.log", wanted - landed.total()
            with self._reporting(log):
                for name, (workload, params) in self._cases.items():
                    create(workload, stores[name], params)
                landed += finish_queue(stores.values(), self._device.name, left, draws, log)
                for name, store in stores.items():
                    require_same(outcome(store), self._expected[name].result())
                    self._count("queued", store)
        for blow, count in sorted(landed.items()):
            yield Figure(blow, count)
        what = "queued campaigns identical to an uninterrupted one"
        yield Figure(what, self._identical["queued"], least=studies * len(self._cases))

    def _work(self, draws):
        lane = Lane(self._device.name, self._arguments.prefect, self._tally, draws)
        while not self._tally.is_spent:
            number = next(self._numbers)
            name = list(self._cases)[number % len(self._cases)]
            store, fork = (self._folder / f"{number}-{name}{suffix}.zarr" for suffix in ("", "-fork"))
            (workload, params), expected = self._cases[name], self._expected[name]
            with self._reporting(store.with_suffix(".log")):
                run = self._threads.submit(lane.finish, workload, params, store)
                is_forked = CASES[name].can_fork and fork_meanwhile(store, fork, draws.random() / 2, run.done)
                run.result()
                require_same(outcome(store), expected.result())
                self._count("campaigns", store)
                if is_forked:
                    with self._reporting(fork.with_suffix(".log")):
                        finish_fork(lane, workload, fork, expected.result())
                        self._count("forks", fork)

    def _count(self, kind, store):
        with self._lock:
            self._identical[kind] += 1
            self._history.update(read_status(store).history_counts)
        shutil.rmtree(store)

    def _random(self, name):
        return random.Random(f"{self._arguments.seed} {name}")

    @contextmanager
    def _reporting(self, log):
        """A failure ends the soak."""
        try:
            yield
        except Exception as error:
            self._tally.give_up()
            self._report.fail(log.stem, f"{error!r}\n{log.read_text()[-2000:] if log.exists() else ''}")


def main():
    arguments, device = parse()
    report = Report(arguments.json, device, arguments.commit)
    folder = Path(tempfile.mkdtemp(prefix="slicewise-soak-", dir=arguments.folder))
    lanes = arguments.lanes or (4 if device.is_gpu else discovery.cpu().processors)
    with ThreadPoolExecutor(2 * lanes + len(CASES)) as threads:
        soak = Soak(arguments, device, folder, report, threads)
        for figure in itertools.chain(soak.strike_campaigns(lanes), soak.strike_queue()):
            report.add("soak", figure)
    if report.failed:
        print(f"The stores and logs are in {folder}.")
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
