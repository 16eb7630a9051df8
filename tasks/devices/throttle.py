"""Within a worker, the share of the moment: as asked for, less what heat or another process takes from it."""

import threading
import time
from collections.abc import Callable
from functools import cache

from .limits import Manners, Yielding, cooled
from .nvml import Sensors, Unavailable

READING_SECONDS = 0.25


class Governor:
    def __init__(self, device: str, say: Callable[[str], object]) -> None:
        self.manners = Manners()
        self._sensors, self._say, self._is_gpu = (
            cache(lambda: Sensors(device)),
            say,
            device.startswith("GPU-"),
        )
        self._cool_share, self._yielding = 1.0, Yielding()
        self._said: set[str] = set()

    def start(self) -> None:
        def keep_reading() -> None:
            while True:
                time.sleep(READING_SECONDS)
                self.read(time.monotonic())

        threading.Thread(target=keep_reading, daemon=True).start()

    def share(self) -> float:
        return 0.0 if self._yielding.resting_since is not None else min(self.manners.share, self._cool_share)

    def read(self, now: float) -> None:
        ceiling, give_way = self.manners.max_temperature, self.manners.give_way
        cool_share, yielding = 1.0, Yielding()
        try:
            if (ceiling or give_way) and not self._is_gpu:
                return self._say_once("--max-temperature and --give-way apply only to a GPU.")
            if ceiling:
                # Heat acts on the share in force, but a share that it is not limiting may be raised at once.
                present = min(self._cool_share, self.manners.share)
                cool_share = cooled(present, self._sensors().temperature(), ceiling, READING_SECONDS)
                if cool_share >= self.manners.share:
                    cool_share = 1.0
                else:
                    self._say_once(f"lowering its share as far as is needed to stay below {ceiling:g} °C.")
            if give_way:
                yielding = self._yielding.after(
                    now, max(0, self._sensors().processes() - 1), self._sensors().utilisation()
                )
                if yielding.resting_since is not None:
                    self._say_once(
                        "another process is using this GPU, so the campaign rests whenever that computes."
                    )
        except Unavailable as error:
            self._say_once(
                f"NVML failed ({error}), so the campaign goes on without heeding heat or other processes."
            )
        self._cool_share, self._yielding = cool_share, yielding
        return None

    def _say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            self._say(notice)
