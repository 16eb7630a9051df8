"""Runs a campaign in the foreground: signals, logs and progress."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import redirect_stdout, suppress

from ..storage import read_results, read_status
from ..storage.commands import command
from ..tasks.errors import Stopped
from ..tasks.loop.session import Session
from ..tasks.planning.request import Request
from .output import formats
from .output.notices import showing_notices
from .output.progress import Display
from .output.results import print_results
from .signals import stop_on_signals


def run_campaign(request: Request, verbose: bool) -> None:
    if not verbose:
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    # Standard output is for the results alone, whatever a workload prints.
    with redirect_stdout(sys.stderr), Display() as display, showing_notices(handler=display):
        session = Session(request)
        if has_main := session.plan.manifest.has_main:
            display.leave_the_terminal()

        def stop() -> None:
            session.stop()
            display.stopping = True

        stop_on_signals(stop, display.abandon)
        # In another thread, Prefect leaves the signals to us.
        with ThreadPoolExecutor(1) as thread:
            future = thread.submit(_conduct, session)
            while wait([future], timeout=0.25).not_done:
                display.show(session.progress())
        future.result()
    path = session.plan.store.path
    status = read_status(path) if session.plan.store.exists() else None
    if status and status.state == "done" and not session.plan.changes(session.plan.store.read()):
        if not has_main:
            print_results(read_results(path))
        elif not session.outcome:
            print(
                f"It has ended already. For its output: {command('results', path, '--text')}", file=sys.stderr
            )
    else:
        where = (
            f"at {formats.amount(status.done, status.total, status.unit)}" if status else "before the start"
        )
        how = "Paused" if status and status.state == "paused" else "Stopped"
        print(f"{how} {where}. Run the same command again to go on.", file=sys.stderr)


def _conduct(session: Session) -> None:
    with session, suppress(Stopped):
        if not session.finish_if_done():
            session.begin()
            from ..flows import campaign  # Prefect takes seconds to import, and the devices work meanwhile.

            campaign.conduct(session)
