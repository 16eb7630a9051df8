"""`slicewise queue`."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from ..storage import Damaged, StoreError, read_status
from ..storage.commands import command
from ..storage.reader import stall_of
from ..storage.store import Store
from .output.formats import percent
from .output.notices import showing_notices
from .output.status import note_on, stall_text
from .output.tables import options_text, print_columns
from .signals import interrupt_on_signals
from .stores import GivenStores


def add(
    places: Sequence[str], priority: int | None, wait: bool, deployment: str, options: dict[str, Any]
) -> int:
    given = GivenStores(places)
    if not given.stores:
        return given.exit_status
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "WARNING"
    from ..flows.queueing import api

    api.check_options(priority, options)
    with showing_notices(), redirect_stdout(sys.stderr):
        paths = given.map(lambda store: api.checked(store, options))
    for store, state in given.map(lambda store: read_status(store).state).items():
        if state == "done":
            print(f"{store} is done, so it is not queued.", file=sys.stderr)
        elif state == "paused":
            print(
                f"{store} is paused, so it waits for: {command('resume', store, '--later')}", file=sys.stderr
            )
    if waiting := [path for path in paths.values() if path]:
        interrupt_on_signals()
        with showing_notices(with_times=wait):
            held = api.enqueue(waiting, priority, wait, deployment, options)
        number = len(waiting) if wait else held
        count = "1 campaign is" if number == 1 else f"{number:,} campaigns are"
        print(f"{count} {'done' if wait else f'in the queue of {deployment}'}.", file=sys.stderr)
    return given.exit_status


def remove(places: Sequence[str], deployment: str) -> int:
    from ..flows import unqueue

    unqueue(places, deployment=deployment)
    return 0


def print_queue(deployment: str) -> int:
    from ..flows import list_queue

    rows = []
    for entry in list_queue(deployment=deployment):
        try:
            status = read_status(entry.store)
            share = percent(status.done, status.total, status.unit)
            cells = [status.state, share, " ".join(options_text(entry.options)), note_on(status)]
        except (StoreError, Damaged, OSError) as error:
            stall = stall_of(Store(entry.store), None)
            cells = ["stalled", "", "", stall_text(stall)] if stall else ["unreadable", "", "", str(error)]
        rows.append([str(entry.priority), entry.store, *cells])
    if rows:
        print_columns([["priority", "store", "state", "done", "", ""], *rows], right={0, 3})
    else:
        print(f"The queue of {deployment} is empty.", file=sys.stderr)
    return 0
