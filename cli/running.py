"""Runs a campaign in the foreground: signals, logs and progress."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import redirect_stdout, suppress
from typing import Any

from ..storage import read_results, read_status
from ..tasks.errors import Stopped
from ..tasks.plan import Request
from ..tasks.session import Session
from . import output
from .progress import Display

# `timeout` and some launchers deliver one signal twice: to the process, and to its group.
SAME_SIGNAL_SECONDS = 0.1


def run_campaign(request: Request, verbose: bool) -> None:
    if not verbose:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    # Standard output is for the results alone, whatever a workload prints.
    with redirect_stdout(sys.stderr), Display() as display:
        session = Session(request)
        _stop_on_signals(session, display)
        # In another thread, Prefect leaves the signals to us.
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(_conduct, session)
            while wait([future], timeout=0.25).not_done:
                display.show(session.progress())
        future.result()
    path = session.plan.store.path
    status = read_status(path) if session.plan.store.exists() else None
    if status and status.state == "done" and not session.plan.changes(session.plan.store.read()):
        output.print_results(read_results(path))
    else:
        where = f"at {output.amount(status.done, status.total)}" if status else "before the start"
        print(f"Stopped {where}. Run the same command again to go on.", file=sys.stderr)


def _conduct(session: Session) -> None:
    with session, suppress(Stopped):
        if not session.finish_if_done():
            session.start()
            from ..flows import (
                campaign,
            )  # Importing Prefect takes as long as compiling, so the workers go first.

            campaign.conduct(session)


def _stop_on_signals(session: Session, display: Display) -> None:
    asked: list[float] = []

    def handle(number: int, frame: Any) -> None:
        asked.append(time.monotonic())
        if len(asked) == 1:
            session.stop()
            display.stopping = True
        elif number == signal.SIGINT and asked[-1] - asked[0] > SAME_SIGNAL_SECONDS:
            display.abandon()
            os._exit(0)  # As safe as a crash, and the children end when their pipes close.

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        # Under nohup, a hangup stays ignored.
        if (number := getattr(signal, name, None)) and (
            name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
        ):
            signal.signal(number, handle)
