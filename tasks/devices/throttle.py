"""Lowers a worker's duty cycle when its GPU is hot, or in use by another process."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from .limits import ResourceLimits
from .nvml import Sensors, Unavailable

READING_SECONDS = 0.25

LEAST_SHARE = 0.02
COOLING_GAIN = 0.01  # The change of share in a second, for each degree from the ceiling.
FASTEST_CHANGE = 0.05

LISTENING_SECONDS = 1.5  # NVML's utilisation covers up to the last second.
TRUSTING_SECONDS = 20.0
BUSY = 0.1
BUSIER_THAN_A_DESKTOP = 0.5  # For where only the load can show that another process computes.


class Throttle:
    def __init__(self, device: str, say: Callable[[str], object]) -> None:
        self.limits = ResourceLimits()
        self._sensors, self._say = cache(lambda: Sensors(device)), say
        self._is_gpu = device.startswith("GPU-")
        self._cool_share, self._giving_way = 1.0, GivingWay()
        self._said: set[str] = set()

    def start(self) -> None:
        def keep_reading() -> None:
            while True:
                time.sleep(READING_SECONDS)
                self.read(time.monotonic())

        threading.Thread(target=keep_reading, daemon=True).start()

    def share(self) -> float:
        return 0.0 if self._giving_way.resting_since is not None else min(self.limits.share, self._cool_share)

    def read(self, now: float) -> None:
        ceiling, give_way = self.limits.max_temperature, self.limits.give_way
        cool_share, giving_way = 1.0, GivingWay()
        try:
            if (ceiling or give_way) and not self._is_gpu:
                return self._say_once("--max-temperature and --give-way apply only to a GPU.")
            if ceiling:
                # Heat acts on the share in force, but a share that it is not limiting may be raised at once.
                present = min(self._cool_share, self.limits.share)
                cool_share = cooled(present, self._sensors().temperature(), ceiling, READING_SECONDS)
                if cool_share >= self.limits.share:
                    cool_share = 1.0
                else:
                    self._say_once(f"lowering its share as far as is needed to stay below {ceiling:g} °C.")
            if give_way:
                processes = self._sensors().processes()
                others, busy = (processes - 1, BUSY) if processes else (1, BUSIER_THAN_A_DESKTOP)
                giving_way = self._giving_way.after(now, others, self._sensors().utilisation(), busy)
                if not processes:
                    self._say_once(
                        "NVML cannot tell here which processes compute, so the campaign rests while others keep "
                        f"this GPU at least {busy:.0%} busy."
                    )
                elif giving_way.resting_since is not None:
                    self._say_once(
                        "another process is using this GPU, so the campaign rests whenever that computes."
                    )
        except Unavailable as error:
            self._say_once(
                f"NVML failed ({error}), so the campaign goes on without heeding heat or other processes."
            )
        self._cool_share, self._giving_way = cool_share, giving_way
        return None

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._say(notice)


def cooled(share: float, temperature: float, ceiling: float, seconds: float) -> float:
    """The share a moment later. It settles where the GPU stays a degree below the ceiling."""
    change = max(-FASTEST_CHANGE, min(FASTEST_CHANGE, COOLING_GAIN * (ceiling - 1 - temperature)))
    return max(LEAST_SHARE, min(1.0, share + change * seconds))


@dataclass(frozen=True)
class GivingWay:
    """Whether to rest for another process. NVML lists those that merely hold a context, such as an idle notebook.

    So when there is one, rest and listen: if the GPU stays busy it is computing, and if not, it is trusted a while.
    """

    resting_since: float | None = None
    trusted: int = 0  # How many other processes were found idle.
    until: float = 0.0  # When they are next checked.

    def after(self, now: float, others: int, utilisation: float, busy: float = BUSY) -> "GivingWay":
        if not others or (self.resting_since is None and others <= self.trusted and now < self.until):
            return replace(self, resting_since=None, trusted=min(self.trusted, others))
        if self.resting_since is None:
            return GivingWay(now)
        if now - self.resting_since >= LISTENING_SECONDS and utilisation < busy:
            return GivingWay(None, others, now + TRUSTING_SECONDS)
        return self
