"""The commands for a campaign that nobody watches: serve, schedule and pause."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..storage import pause, read_status, unpause
from ..storage.commands import command
from .output import formats
from .output.notices import showing_notices
from .output.tables import options_text
from .signals import stop_on_signals
from .stores import GivenStores
from .streams import RotatingLog

PAUSE_SECONDS = 60


def serve_until_signalled(host: str | None, port: int | None, log: Path | None) -> None:
    if log:
        sys.stderr = RotatingLog(log)  # Until the command ends, so that its last complaint is there too.
    stop = threading.Event()

    def ask() -> None:
        stop.set()
        with suppress(OSError):  # The terminal may be what has gone.
            os.write(2, b"Stopping each run at a checkpoint. Press Ctrl-C again to stop at once.\n")

    stop_on_signals(ask)
    from ..flows import serve

    with showing_notices(with_times=True):
        serve(host=host, port=port, stop=stop)


def print_schedules(deployment: str, only: str | None = None) -> None:
    from ..flows.schedules import list_schedules

    listed = [one for one in list_schedules(deployment) if only in (None, one.store)]
    for one in listed:
        options = options_text(one.options)
        print("  ".join([one.store, one.when, *options, *([f"({one.held} in Prefect)"] if one.held else [])]))
        if only and one.ticks:
            times = ", ".join(f"{tick:%a %Y-%m-%d %H:%M %Z}" for tick in one.ticks)
            print(f"The next ticks: {times}", file=sys.stderr)
    if not listed:
        print(f"There are no schedules on {deployment}.", file=sys.stderr)


def note_if_held(store: str) -> None:
    if (state := read_status(store).state) in ("paused", "failed"):
        remedy = command("resume", store, *(["--later"] if state == "paused" else []))
        print(f"The campaign is {state}, so each tick skips it until: {remedy}", file=sys.stderr)


def pause_and_wait(given: GivenStores) -> int:
    """All are asked before any is waited for, and those that wait in a queue before those that it runs."""
    is_running = given.map(lambda store: bool(read_status(store).devices))
    for turn in (False, True):
        given.map(lambda store, turn=turn: is_running[store] is turn and pause(store))
    deadline = time.monotonic() + PAUSE_SECONDS
    given.map(lambda store: print(given.label(store) + _await_pause(store, deadline), file=sys.stderr))
    return given.exit_status


def _await_pause(store: str, deadline: float) -> str:
    while (status := read_status(store)).state == "running" and time.monotonic() < deadline:
        time.sleep(0.2)
    where = formats.amount(status.done, status.total, status.unit)
    if status.state == "running":
        return f"Asked to pause, but {', '.join(status.devices)} has not stopped yet."
    if status.state == "paused":
        return f"Paused at {where}. To go on: {command('resume', store)}"
    return f"The campaign is {status.state}, at {where}."


def lift_pauses(given: GivenStores) -> int:
    def lift(store: str) -> None:
        unpause(store)
        state = read_status(store).state
        advice = " Resume it without --later." if state == "failed" else ""
        if state in ("created", "interrupted", "stalled"):
            advice = " Its schedule or queue, if it has one, resumes it."
        print(f"{given.label(store)}The campaign is {state}.{advice}", file=sys.stderr)

    given.map(lift)
    return given.exit_status
