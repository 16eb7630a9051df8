"""The commands for a campaign that nobody watches: serve, schedule and pause."""

import logging
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from ..storage import read_status
from ..storage.pausing import pause, set_paused
from ..storage.store import Store
from .output import formats
from .signals import stop_on_signals

PAUSE_SECONDS = 60


def serve_until_signalled(host: str | None, port: int | None) -> None:
    stop = threading.Event()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("slicewise")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False

    def ask() -> None:
        stop.set()
        with suppress(OSError):  # The terminal may be what has gone.
            os.write(2, b"Stopping each run at a checkpoint. Press Ctrl-C again to stop at once.\n")

    stop_on_signals(ask)
    from ..flows import serve

    serve(host=host, port=port, stop=stop)


def print_schedules(deployment: str, only: str | None = None) -> None:
    from ..flows.schedules import list_schedules

    listed = [one for one in list_schedules(deployment) if only in (None, one.store)]
    for one in listed:
        options = [f"{name}={_text(value)}" for name, value in one.options.items() if value is not None]
        print("  ".join([one.store, one.when, *options, *([] if one.active else ["(inactive in Prefect)"])]))
    if not listed:
        print(f"There are no schedules on {deployment}.", file=sys.stderr)


def note_if_held(store: str) -> None:
    if (state := read_status(store).state) in ("paused", "failed"):
        print(f"The campaign is {state}, so each tick skips it until `slicewise resume`.", file=sys.stderr)


def pause_and_wait(store: str) -> None:
    pause(store)
    deadline = time.monotonic() + PAUSE_SECONDS
    while (status := read_status(store)).state == "running" and time.monotonic() < deadline:
        time.sleep(0.2)
    where = formats.amount(status.done, status.total, status.unit)
    if status.state == "running":
        print(f"Asked to pause, but {', '.join(status.devices)} has not stopped yet.", file=sys.stderr)
    elif status.state == "paused":
        print(f'Paused at {where}. To go on: slicewise resume "{store}"', file=sys.stderr)
    else:
        print(f"The campaign is {status.state}, at {where}.", file=sys.stderr)


def lift_pause(store: Store) -> None:
    set_paused(store, False, "Left to its schedule.")
    state = read_status(store.path).state
    advice = {
        "interrupted": " Its schedule, if it has one, resumes it.",
        "failed": " Resume it without --later.",
    }
    print(f"The campaign is {state}.{advice.get(state, '')}", file=sys.stderr)


def _text(value: Any) -> str:
    return ",".join(value) if isinstance(value, list) else str(value)
