"""Puts an end to the wait for a user's host code, which runs in this process and so cannot be killed."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import wait
from itertools import count
from typing import TypeVar

from .. import policy
from ..errors import Stalled, Stopped
from ..options import Options, Settings, span_text
from ..process.threads import in_background

T = TypeVar("T")

log = logging.getLogger("slicewise")


class Patience:
    def __init__(self, options: Options) -> None:
        self.stop = threading.Event()
        self._hang_after = Settings.of(options).hang_after
        self._turn = threading.Lock()  # So that endless loops do not pile up.

    def call(self, what: str, action: Callable[[], T]) -> T:
        """Seconds are counted, and not read from a clock, which would go on while the machine is suspended."""

        def in_turn() -> T:
            with self._turn:
                return action()

        outcome, longest = in_background(in_turn), policy.SAVE_PATIENCE * self._hang_after
        for seconds in count(1):
            if wait([outcome], timeout=1).done:
                break
            if seconds >= self._hang_after and self.stop.is_set():
                log.warning("%s has not returned, so the last slice is given up.", what)
                raise Stopped
            if seconds >= longest:
                raise Stalled(
                    f"{what} has not returned for {span_text(longest)}. If it is only slow, raise --hang-after."
                )
        return outcome.result()
