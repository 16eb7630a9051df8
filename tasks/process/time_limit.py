"""Cuts plain Python short, in the main thread of a child process."""

import _thread
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

POLL_SECONDS = 0.02


class _TimeIsUp(BaseException):
    """Not an `Exception`, so that the user's code does not catch it."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """In the processor's time, so that as much gets done on a busy machine."""
    end, has_ended = time.process_time() + seconds, threading.Event()

    def watch() -> None:
        while not has_ended.wait(POLL_SECONDS):
            if time.process_time() > end:
                _thread.interrupt_main()
                break

    def interrupt(*_: object) -> None:
        raise _TimeIsUp

    watcher = threading.Thread(target=watch, daemon=True)
    with suppress(_TimeIsUp):
        signal.signal(signal.SIGINT, interrupt)
        watcher.start()
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            has_ended.set()
            watcher.join()
