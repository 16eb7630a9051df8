"""Runs campaigns through the Prefect flow, and times them by the device's own clock."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from slicewise.flows import campaign
from slicewise.storage import Results, read_results
from slicewise.tasks.devices.discovery import Device
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request

# A timing lasts about 1.5 s, and would otherwise end before its first checkpoint.
SLICE = "1s"
ENDLESS_LAUNCH = 3600.0


@dataclass(frozen=True)
class Bench:
    """What every measure is given."""

    device: Device
    folder: Path
    scale: float  # Multiplies the amount of work.

    def sized(self, amount):
        return max(1, round(amount * self.scale))

    def new_store(self):
        return Path(tempfile.mkdtemp(dir=self.folder)) / "campaign.zarr"


@dataclass(frozen=True)
class Timing:
    seconds: float  # From the start of the first launch to the end of the last.
    launches: np.ndarray  # The length of each, in seconds.
    starts: np.ndarray  # When each began, in seconds after the first.
    checkpoints: int
    results: Results


class Trial:
    """One campaign. `options` are those of the flow, and `checkpointed` is called after each commit."""

    def __init__(self, bench, workload, params, checkpointed=lambda: None, **options):
        self.store, self._launches, self._checkpointed = bench.new_store(), [], checkpointed
        options = Options(**{"device": bench.device.name, "slice": SLICE, **options})
        self.session = Session(Request(workload, self.store, params, options=options), self._note)

    def prepare(self):
        self.session.prepare()

    def run(self):
        status = campaign.conduct(self.session)
        if status.history:
            raise RuntimeError(f"The timing is void: {status.history[0].message}")
        times = np.array(self._launches, np.uint64)
        seconds, lengths = int(times[-1, 1] - times[0, 0]) / 1e9, (times[:, 1] - times[:, 0]) / 1e9
        return Timing(
            seconds, lengths, (times[:, 0] - times[0, 0]) / 1e9, status.checkpoints, read_results(self.store)
        )

    def close(self):
        self.session.close()

    def _note(self, checkpoint):
        self._launches += checkpoint.launches
        self._checkpointed()


class Unsliced(Trial):
    """The same kernel, with a budget so long that one launch does all the work."""

    def __init__(self, bench, workload, params):
        if bench.device.watchdog:
            raise RuntimeError("An unsliced launch needs a GPU that has no watchdog.")
        super().__init__(bench, workload, params, slice="1h")
        # The option rightly refuses such a budget.
        self.session.settings = replace(self.session.settings, limits={"launch": ENDLESS_LAUNCH})

    def run(self):
        timing = super().run()
        if len(timing.launches) != 1:
            raise RuntimeError(f"The unsliced baseline took {len(timing.launches)} launches.")
        return timing


@contextmanager
def prepared(trials):
    """Compiles a dict of trials side by side. They then wait, idle, to be run one at a time."""
    with ExitStack() as stack:
        for trial in trials.values():
            stack.callback(trial.close)
        with ThreadPoolExecutor(len(trials)) as threads:
            list(threads.map(lambda trial: trial.prepare(), trials.values()))
        yield trials


def run_in_turn(trials):
    with prepared(trials):
        return {name: trial.run() for name, trial in trials.items()}
