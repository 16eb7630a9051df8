"""A study under `slicewise queue --wait`, whose workers, runs and whole queue are killed at random."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import psutil
from slicewise.flows.children import PROCESS
from slicewise.storage import read_status
from slicewise.tasks.workers.handle import WORKER

from .lane import LAUNCHES, SLICES
from .victim import PATIENCE

WORKERS, RUNS, QUEUES = (
    "queued workers killed",
    "queued runs killed",
    "queues killed, with all their processes",
)


def finish_queue(stores, device, kills, random, log):
    """Runs the stores to their ends. Returns the kills that landed."""
    landed = Counter()
    while True:
        options = "--device", device, "--slice", random.choice(SLICES), "--launch", random.choice(LAUNCHES)
        command = [sys.executable, "-m", "slicewise.cli", "queue", *stores, "--wait", *options]
        environment = {**os.environ, "PREFECT_HOME": str(log.with_suffix(".prefect"))}
        with log.open("a") as errors, psutil.Popen(command, stderr=errors, env=environment) as queue:
            try:
                if _harass(queue, stores, kills, random, landed):
                    return landed
            finally:
                _kill_all(queue)
        landed[QUEUES] += 1


def _harass(queue, stores, kills, random, landed):
    """Returns True once the queue has ended by itself, and False when all of it is to be killed."""
    while _await_checkpoint(queue, stores):
        time.sleep(random.uniform(0, 0.5))
        if landed.total() >= kills:
            continue
        blow = random.choices([WORKERS, RUNS, QUEUES], [4, 1, 1])[0]
        if blow == QUEUES:
            return False
        landed[blow] += _kill_one(queue, WORKER if blow == WORKERS else PROCESS, random)
        time.sleep(0.5)  # For a commit that was under way.
    if queue.returncode:
        raise subprocess.CalledProcessError(queue.returncode, "slicewise queue")
    return True


def _await_checkpoint(queue, stores):
    """Returns False if the queue ended first."""
    before, deadline = _checkpoints(stores), time.monotonic() + PATIENCE
    while queue.poll() is None:
        if _checkpoints(stores) > before:
            return True
        if time.monotonic() > deadline:
            raise RuntimeError(f"the queue made no new checkpoint in {PATIENCE} s")
        time.sleep(0.2)
    return False


def _checkpoints(stores):
    return sum(read_status(store).checkpoints for store in stores)


def _kill_one(queue, module, random):
    """It may be the one at work, or the one that compiles the next campaign."""
    with suppress(psutil.Error):
        if found := [one for one in queue.children(recursive=True) if module in one.cmdline()]:
            random.choice(found).kill()
            return True
    return False


def _kill_all(queue):
    """As in a power cut: all are frozen before any is killed, so that none sees another die."""
    if queue.poll() is None:
        family = [queue, *queue.children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in family:
                with suppress(psutil.Error):
                    process.send_signal(number)
