"""The signals that ask a command to stop."""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

from ..tasks.process.signals import on_shutdown, stop_signals

# `timeout` and some launchers deliver one signal twice: to the process, and to its group.
SAME_SIGNAL_SECONDS = 0.1


def stop_on_signals(stop: Callable[[], object], abandon: Callable[[], object] = lambda: None) -> None:
    """The first signal calls `stop`. A later Ctrl-C calls `abandon`, and exits at once."""
    asked: list[float] = []

    def handle(number: int, frame: Any) -> None:
        asked.append(time.monotonic())
        if len(asked) == 1:
            stop()
        elif number == signal.SIGINT and asked[-1] - asked[0] > SAME_SIGNAL_SECONDS:
            abandon()
            os._exit(0)  # As safe as a crash, and the children end when their pipes close.

    for number in stop_signals():
        signal.signal(number, handle)
    on_shutdown(stop)


def interrupt_on_signals() -> None:
    """Have each raise KeyboardInterrupt, for a command that clears up as that passes."""
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
