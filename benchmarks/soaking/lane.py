"""One lane of the soak: campaign after campaign, each struck at random until it is done."""

import os
import signal
import threading
import time
from collections import Counter

from .victim import Victim

WORKER_KILL, STARTING_KILL, RUN_KILL, STRAY = (
    "workers killed",
    "workers killed as they start",
    "runs killed",
    "illegal addresses",
)
RUN_SHARE = 0.1  # Of the kills. A new run compiles again, which costs as much as several new workers.
EARLY_SHARE = 0.15  # Of the restarts, which are struck again before they get anywhere.
SLICES, LAUNCHES = ("20ms", "50ms", "100ms", "200ms"), ("2ms", "5ms", "20ms", "100ms")


class Tally:
    """The blows that the lanes have yet to deal, and those that landed."""

    def __init__(self, kills, faults):
        self._left, self._lock = Counter(kill=kills, fault=faults), threading.Lock()
        self.landed, self.recoveries = Counter(), []

    @property
    def is_spent(self):
        return self._left.total() <= 0

    def draw(self, random):
        """Whether to kill or to cause a fault. None once there are enough of both."""
        with self._lock:
            return random.choices(list(self._left), list(self._left.values()))[0] if self._left else None

    def note(self, blow):
        with self._lock:
            self._left -= Counter(["fault" if blow == STRAY else "kill"])
            self.landed[blow] += 1
            if self.landed.total() % 50 == 0:
                print(f"{self.landed.total()} blows so far", flush=True)

    def give_up(self):
        with self._lock:
            self._left.clear()


class Lane:
    def __init__(self, device, prefect_share, tally, random):
        self.device, self._prefect_share, self._tally, self._random = device, prefect_share, tally, random

    def finish(self, workload, params, store):
        """Run the campaign to its end, through whatever blows are left."""
        while True:
            options = {
                "device": self.device,
                "slice": self._random.choice(SLICES),
                "launch": self._random.choice(LAUNCHES),
            }
            prefect = self._random.random() < self._prefect_share
            request = {
                "workload": workload,
                "store": str(store),
                "params": params,
                "options": options,
                "prefect": prefect,
            }
            victim = Victim(
                request, min(os.cpu_count(), self._random.choice((1, 1, 2))), store.with_suffix(".log")
            )
            try:
                if self._harass(victim):
                    return
            finally:
                victim.kill()

    def _harass(self, victim):
        """Returns whether the run ended by itself."""
        random = self._random
        if random.random() < EARLY_SHARE and self._tally.draw(random) == "kill":
            time.sleep(random.uniform(0, 8))
            return not self._kill_run(victim)
        seen = victim.checkpoint()
        while seen:
            time.sleep(random.uniform(0, 0.3))
            blow, faults, struck = self._tally.draw(random), seen["faults"], time.time()
            if blow == "kill" and random.random() < RUN_SHARE:
                return not self._kill_run(victim)
            worker = blow and victim.signal_worker(signal.SIGKILL if blow == "kill" else signal.SIGUSR1)
            if not worker:
                seen = victim.checkpoint()
                continue
            # Never a third time running: Slicewise would rightly begin to suspect the workload.
            again = False
            if blow == "kill" and random.random() < EARLY_SHARE:
                time.sleep(random.uniform(0.2, 1))
                again = bool(victim.signal_worker(signal.SIGKILL, other_than=worker))
            # A blow counts only if the store records the fault, and the campaign then goes on.
            if seen := victim.checkpoint(faults + 1 + again):
                self._tally.note(WORKER_KILL if blow == "kill" else STRAY)
                if again:
                    self._tally.note(STARTING_KILL)
                else:
                    self._tally.recoveries.append(seen["began"] - struck)
        return True

    def _kill_run(self, victim):
        if landed := victim.kill(with_worker=self._random.random() < 0.5):
            self._tally.note(RUN_KILL)
        return landed
