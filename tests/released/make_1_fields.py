"""Keeps stores that fill every field of format 1: python tests/released/make_1_fields.py

This runs only against commit d588ad3, whose internals it drives. It is the record of how stores_1_fields.tar.xz
was made, so do not bring it up to date.
"""

import contextlib
import math
import shutil
import socket
import tarfile
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from slicewise.kernels.workloads import collatz
from slicewise.storage import claims, groups, pause, read_status
from slicewise.storage.head import Group, Span
from slicewise.tasks import CampaignFailed
from slicewise.tasks.errors import Cause, Fault
from slicewise.tasks.manners import adjust
from slicewise.tasks.messages import Job
from slicewise.tasks.options import Options
from slicewise.tasks.request import Request
from slicewise.tasks.seat import Seat
from slicewise.tasks.session import Session

HERE = Path(__file__).parent
PROGRAMS = "programs_1_fields.py"


class Clock:
    """It starts in 2020, so that the stores' claims have lapsed wherever they are opened."""

    offset = 1.6e9 - time.monotonic()

    @classmethod
    def time(cls):
        return time.monotonic() + cls.offset


class Driver:
    """Computes and commits the slices that it is told to, in place of a session's slice loop."""

    def __init__(self, session):
        session.prepare()
        self.session, self.shift = session, session._shifts[0]
        self.station, self.seat = self.shift.station, self.shift.station.seat

    def another_seat(self, name, relieve=False):
        device = replace(self.station.device, name=name, id=name)
        seat = Seat(self.session.plan.writer(), device, self.seat.lease, self.session.stopping)
        seat.join(relieve)
        return seat

    def compute(self, seat, count):
        """The lowest items that are free."""
        seat.reserve(lambda head, keep, expires: claims.reserved(head, seat.token, keep, count, 1e3, expires))
        worker = self.station.worker()
        computed = worker.run(Job(range(*seat.spans[0]), math.inf, self.station.budget, copy=True))
        return replace(computed, slice=worker.with_maps(computed.slice))

    def sweep(self, count):
        commit(self.seat, self.compute(self.seat, count))

    def advance(self, lanes, stop):
        seat, course, lanes = self.seat, self.shift._course, Span(lanes.start, lanes.stop)
        seat.reserve(claiming(seat, lanes))
        step = groups.step_of(seat.head, lanes.start)
        worker = course._positioned(Group(lanes, step))
        computed = worker.run(course._job(range(step, stop), math.inf, copy=True))
        commit(seat, course.secure(course.examine(computed)))


def claiming(seat, *spans):
    return lambda head, keep, expires: claims.with_claim(
        head, replace(claims.held(head, seat.token), spans=spans, expires=expires)
    )


def commit(seat, computed):
    seat.commit(computed, None, claiming(seat))


def halve_search(driver):
    """Of its 50 items a row, the 4,011th is the hit and the 4,501st fails."""
    for _ in range(260):  # So many seconds double the timeline's interval.
        driver.sweep(5)
        Clock.offset += 1
    slow, lucky = driver.another_seat("slow"), driver.another_seat("lucky")
    driver.compute(slow, 700)  # This is never committed, so what follows is parked.
    driver.sweep(1000)
    driver.compute(driver.another_seat("slower"), 500)
    hit = driver.compute(lucky, 800)
    driver.sweep(500)  # This lies beyond the hit, and ends before the item that fails.
    commit(lucky, hit)
    driver.station.recover(Fault(Cause.WATCHDOG, "the launch timed out and was terminated"))
    driver.another_seat("slow", relieve=True)
    store = driver.session.plan.store.path
    adjust(store, share="90%", launch="20ms", sms="all")
    adjust(store, max_temperature=95, give_way=False)
    pause(store)


def halve_generator(driver):
    driver.advance(range(12), 20)
    driver.advance(range(4, 8), 55)
    # As if two writers died after their commits, before either had merged the queue.
    driver.seat._writer.settle = driver.session.plan.store.read
    driver.advance(range(8, 12), 45)
    driver.advance(range(4), 33)


def halve_chains(driver):
    driver.advance(range(12), 50)
    driver.advance(range(5, 12), 100)
    driver.advance(range(2), 64)


def halve_simulation(driver):
    driver.advance(range(1), 50)
    driver.advance(range(1), 77)


def halve_plainly(driver):
    manifest = driver.session.plan.manifest
    if manifest.stepping:
        driver.advance(range(manifest.stepping.lanes), manifest.stepping.steps // 2)
    else:
        driver.sweep(manifest.total // 2)


def session(store, workload, params=None, inputs=None):
    return Session(Request(workload, f"{store}.zarr", params, inputs or {}, options=Options(device="cpu")))


def run(*request):
    with session(*request) as running, contextlib.suppress(CampaignFailed):
        running.run()


def twins(name, halve, *request):
    driver = Driver(session(f"{name}-half", *request))
    halve(driver)
    driver.station.close()  # The claims stay, as after a crash.
    run(f"{name}-done", *request)


def make_stores():
    weights = {"weights": np.array([3, 5, 7], np.int32)}
    twins("search", halve_search, f"{PROGRAMS}:search", {"rows": 100, "label": "fancy"}, weights)
    twins("generator", halve_generator, f"{PROGRAMS}:generator")
    twins("chains", halve_chains, f"{PROGRAMS}:chains")
    twins("simulation", halve_simulation, f"{PROGRAMS}:simulation")
    run("scan-half", f"{PROGRAMS}:broken_scan")
    run("scan-done", f"{PROGRAMS}:scan")
    run("chains-failed", f"{PROGRAMS}:chains", {"bad_lane": 9})
    twins("collatz", halve_plainly, collatz.workload, {"stop": 10_000})
    twins("ising", halve_plainly, "ising", {"size": 16, "sweeps": 200, "frame_every": 40})
    twins("lorenz", halve_plainly, "lorenz", {"lanes": 4, "steps": 11_000})
    twins("npb-ep", halve_plainly, "npb-ep")
    twins("photon-slab", halve_plainly, "photon-slab", {"photons": 2000})
    twins("pseudoprimes", halve_plainly, "pseudoprimes", {"stop": 100_000})


if __name__ == "__main__":
    socket.gethostname, time.time = lambda: "example", Clock.time
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for file in (PROGRAMS, "neighbour_1_fields.py"):
            shutil.copy(HERE / file, folder)
        make_stores()
        with tarfile.open(HERE / "stores_1_fields.tar.xz", "x:xz") as archive:
            for store in sorted(Path().glob("*.zarr")):
                status = read_status(store)
                print(
                    store, status.done, "of", status.total, status.unit, status.reason or status.failure or ""
                )
                archive.add(store)
