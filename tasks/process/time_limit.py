"""Cuts plain Python short, in the main thread of a child process."""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class _TimeIsUp(BaseException):
    """Not an `Exception`, so that the user's code does not catch it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _TimeIsUp

    timer = threading.Timer(seconds, _thread.interrupt_main)
    with suppress(_TimeIsUp):
        signal.signal(signal.SIGINT, interrupt)
        timer.start()
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            timer.cancel()
