"""`slicewise queue`."""

import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from ...storage import Damaged, StoreError, read_status
from ...storage.commands import command
from ...storage.reader import stall_of
from ...storage.store import Store
from ...tasks.errors import BadInput
from ...tasks.options import Options, Settings
from ..options import NO_QUEUE_FLAGS, QueueFlags
from ..output.formats import percent
from ..output.notices import showing_notices
from ..output.status import note_on, stall_text
from ..output.tables import options_text, print_columns
from ..signals import interrupt_on_signals
from ..stores import GivenStores


def queue(
    *stores: str,
    priority: int | None = None,
    wait: bool = False,
    list: bool = False,
    remove: bool = False,
    deployment: str = "campaign/default",
    flags: QueueFlags = NO_QUEUE_FLAGS,
) -> int:
    """Hand campaigns to `serve` or a work pool. Each device takes one at a time, the highest priority first.

    The options of a run apply from a campaign's next start. It takes one of the devices that --device names.

    Parameters
    ----------
    stores
        The campaigns, or folders of them. One that is queued already keeps its place, and what is not given again.
    priority
        By default 0. A higher one takes a device over at a checkpoint.
    wait
        Return when all have ended. If `serve` is not running, run them here.
    list
        Show the queue.
    remove
        Take them out of the queue. One that is running stops at a checkpoint.
    deployment
        The Prefect deployment that runs them.
    """
    options = {name: value for name, value in vars(flags).items() if value is not None}
    if (list or remove) and ((list and (remove or stores)) or wait or options or priority is not None):
        raise BadInput(
            "--list goes alone, and --remove with stores alone. To change an entry, queue it again."
        )
    if list:
        return _print_queue(deployment)
    if not stores:
        raise BadInput("Name the campaigns' stores, or see the queue with --list.")
    if remove:
        from ...flows import unqueue

        unqueue(stores, deployment=deployment)
        return 0
    Settings.of(Options(**options))  # Before Prefect, which takes seconds to import.
    return _add(stores, priority, wait, deployment, options)


def _add(
    places: Sequence[str], priority: int | None, wait: bool, deployment: str, options: dict[str, Any]
) -> int:
    given = GivenStores(places)
    if not given.stores:
        return given.exit_status
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "WARNING"
    from ...flows.queueing import api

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


def _print_queue(deployment: str) -> int:
    from ...flows import list_queue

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
