"""The ways in which a process is asked to stop."""

import signal
import sys
from collections.abc import Callable


def stop_signals() -> list[signal.Signals]:
    """Those that this system has. Under nohup, a hangup stays ignored."""
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGTERM, signal.SIGBREAK]
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def on_shutdown(stop: Callable[[], object]) -> None:
    """Elsewhere than on Windows, a closed terminal and a shutdown come as signals."""
    if sys.platform == "win32":
        from .windows import stop_before_termination

        stop_before_termination(stop)
