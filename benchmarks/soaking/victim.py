"""The soak's hold on one run. It signals only that process and its descendants, each by its id."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import psutil

from .outcome import outcome
from .run import WORKER

PATIENCE = 120


class Victim:
    def __init__(self, request, threads, log):
        search_path = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            "NUMBA_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": "1",
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
            "SOAK_DEVICE": request["options"]["device"],
        }
        command = [sys.executable, "-m", "soaking.run", json.dumps(request)]
        with log.open("a") as errors:
            self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=environment)
        self._family = psutil.Process(self._process.pid)
        self._lines = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def checkpoint(self, faults=0):
        """Wait for a checkpoint that follows this many faults. None if the run ended first.

        That may be all of the run, since it is no fault to lose a worker that was being replaced.
        """
        with suppress(Empty):
            while line := self._lines.get(timeout=PATIENCE):
                if line["faults"] >= faults:
                    return line
            if status := self._process.wait(PATIENCE):
                raise RuntimeError(f"the run ended with status {status}")
            return None
        raise RuntimeError(f"the run made no new checkpoint in {PATIENCE} s")

    def signal_worker(self, number, other_than=None):
        """Returns the worker, or None if there is none just now."""
        for process in self._descendants():
            with suppress(psutil.Error):
                if process != other_than and WORKER in process.cmdline():
                    process.send_signal(number)
                    return process
        return None

    def kill(self, with_worker=False):
        """Returns whether it was still running. Raises if any of its processes outlives it."""
        family, was_running = self._descendants(), self._process.poll() is None
        if with_worker:
            self.signal_worker(9)
        self._process.kill()
        self._process.wait()
        deadline = time.monotonic() + 30
        while left := list(filter(_is_alive, family)):
            if time.monotonic() > deadline:
                for process in left:
                    with suppress(psutil.Error):
                        process.kill()
                raise RuntimeError(f"the processes {[process.pid for process in left]} outlived their run")
            time.sleep(0.05)
        return was_running

    def _descendants(self):
        try:
            return self._family.children(recursive=True)
        except psutil.Error:
            return []

    def _listen(self):
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._lines.put(json.loads(line))
        self._lines.put(None)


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


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
