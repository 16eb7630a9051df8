"""The commands that steer campaigns, wherever they run."""

import sys
import time

from ... import storage
from ...storage import read_status
from ...storage.commands import command
from ...tasks.options import Options, Settings
from ..options import NO_LIMIT_FLAGS, LimitFlags
from ..output import formats
from ..stores import GivenStores
from .arguments import Campaigns, More

PAUSE_SECONDS = 60


def pause(store: Campaigns, /, *more: More) -> int:
    """Have campaigns checkpoint and stop, wherever they run. Schedules and queues leave them alone until resumed."""
    given = GivenStores([store, *more])
    # All are asked before any is waited for, and those that wait in a queue before those that it runs.
    is_running = given.map(lambda one: bool(read_status(one).devices))
    for turn in (False, True):
        given.map(lambda one, turn=turn: is_running[one] is turn and storage.pause(one))
    deadline = time.monotonic() + PAUSE_SECONDS
    given.map(lambda one: print(given.label(one) + _await_pause(one, deadline), file=sys.stderr))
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
        storage.unpause(store)
        state = read_status(store).state
        advice = " Resume it without --later." if state == "failed" else ""
        if state in ("created", "interrupted", "stalled"):
            advice = " Its schedule or queue, if it has one, resumes it."
        print(f"{given.label(store)}The campaign is {state}.{advice}", file=sys.stderr)

    given.map(lift)
    return given.exit_status


def set_limits(store: Campaigns, /, *more: More, flags: LimitFlags = NO_LIMIT_FLAGS) -> int:
    """Change how campaigns share their devices: at once if they are running, and for each later run."""
    from ...tasks.devices.limits import adjust

    if not Settings.of(Options(**vars(flags))).limits:
        adjust(store)  # It says what is missing, and that once.
    given = GivenStores([store, *more])
    given.map(lambda one: adjust(one, **vars(flags)))
    return given.exit_status
