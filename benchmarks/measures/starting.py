"""How long the commands take to get going, each in a new process."""

import os
import subprocess
import sys
import time
from statistics import median
from unittest.mock import patch

from harness.figures import Figure
from slicewise.storage.store import Store

COMMAND = [sys.executable, "-m", "slicewise.cli"]
REPEATS, STARTS = 5, 2


def first_launch(bench):
    caches = [bench.folder / f"cache-{number}" for number in range(STARTS)]
    for name, most in (("an empty cache", 9), ("a warm cache", 3)):  # The first round fills each cache.
        times = []
        for cache in caches:
            began = time.time()
            with patch.dict(os.environ, SLICEWISE_CACHE=str(cache)):
                first = Store(_tiny_campaign(bench)).read().timeline.samples[0]
            times.append(first.time - first.seconds - began)  # This errs late, by the time of one commit.
        basis = f"the median of {', '.join(f'{one:.1f}' for one in times)}"
        yield Figure(f"start to first launch, with {name}", median(times), "s", most=most, basis=basis)


def quick_commands(bench):
    for arguments in (["status", _tiny_campaign(bench)], ["--help"]):
        times = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            _output(*COMMAND, *arguments)
            times.append(time.perf_counter() - began)
        yield Figure(arguments[0], median(times), "s", most=1, basis=f"the median of {REPEATS}")


def _tiny_campaign(bench):
    store = bench.new_store()
    _output(*COMMAND, "run", "pseudoprimes", store, "-p", "stop=1000", "--device", bench.device.name)
    return store


def _output(*command):
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(ended.stderr)
    return ended.stdout
