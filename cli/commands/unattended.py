"""The commands for campaigns that nobody watches."""

import os
import sys
import threading
from contextlib import suppress
from getpass import getpass
from pathlib import Path

from ...storage import read_status
from ...storage.commands import command
from ...storage.store import Store
from ...tasks.errors import BadInput
from ...tasks.options import Options, Settings
from ..options import NO_SCHEDULE_FLAGS, ScheduleFlags
from ..output.notices import showing_notices
from ..output.tables import options_text
from ..signals import stop_on_signals
from ..streams import RotatingLog
from .arguments import Moved


def serve(
    *, port: int | None = None, host: str | None = None, log: Path | None = None, show_password: bool = False
) -> None:
    """Serve the Prefect deployment campaign/default and its queue, on its own server unless another is configured.

    Parameters
    ----------
    port
        The port of its own server, by default 4200.
    host
        Its address, by default 127.0.0.1. Any other needs PREFECT_SERVER_API_AUTH_STRING.
    log
        Write the log to this file, in place of standard error. At 10 MB it is renamed, and three such are kept.
    show_password
        Print the password of the server that is running, for Prefect's UI.
    """
    if show_password:
        if port is not None or host is not None or log:
            raise BadInput("--show-password goes alone.")
        from ...flows.service.serving import served_password

        print(served_password())
        return
    if log:
        sys.stderr = RotatingLog(log)  # Until the command ends, so that its last complaint is there too.
    stop = threading.Event()

    def ask() -> None:
        stop.set()
        with suppress(OSError):  # The terminal may be what has gone.
            os.write(2, b"Stopping each run at a checkpoint. Press Ctrl-C again to stop at once.\n")

    stop_on_signals(ask)
    from ... import flows

    with showing_notices(with_times=True):
        flows.serve(host=host, port=port, stop=stop)


def schedule(
    store: str | None = None,
    /,
    *,
    every: str | None = None,
    cron: str | None = None,
    timezone: str | None = None,
    list: bool = False,
    remove: bool = False,
    deployment: str = "campaign/default",
    workload: Moved = None,
    flags: ScheduleFlags = NO_SCHEDULE_FLAGS,
) -> None:
    """Keep a campaign going: each tick resumes it, unless it is running, paused, failed or done.

    Parameters
    ----------
    store
        The campaign's folder.
    every
        The time between ticks, by default 10m.
    cron
        When the ticks are, instead. With --for 8h, "0 22 * * *" gives nights.
    timezone
        That of --cron, such as Europe/Berlin. By default this machine's.
    list
        Show the schedules.
    remove
        Remove the campaign's schedule. A run that is under way goes on.
    deployment
        The Prefect deployment that runs it.
    """
    if (list or remove) and (
        (list and remove) or every or cron or timezone or workload or flags != NO_SCHEDULE_FLAGS
    ):
        raise BadInput("--list and --remove each go alone. To change a schedule, give the new one.")
    if list:
        return _print_schedules(deployment, store and str(Store(store).path))
    if store is None:
        raise BadInput("Name the campaign's store, or see the schedules with --list.")
    if not remove:  # Before Prefect, which takes seconds to import.
        Settings.of(Options(**vars(flags)))
        Store(store).require()
    from ...flows import schedules

    if remove:
        return schedules.unschedule(store, deployment=deployment)
    when = {"every": every, "cron": cron, "timezone": timezone}
    schedules.schedule(store, **when, workload=workload, deployment=deployment, **vars(flags))
    _print_schedules(deployment, str(Store(store).path))
    return _note_if_held(store)


def _print_schedules(deployment: str, only: str | None) -> None:
    from ...flows.schedules import list_schedules

    listed = [one for one in list_schedules(deployment) if only in (None, one.store)]
    for one in listed:
        options = options_text(one.options)
        print("  ".join([one.store, one.when, *options, *([f"({one.held} in Prefect)"] if one.held else [])]))
        if only and one.ticks:
            times = ", ".join(f"{tick:%a %Y-%m-%d %H:%M %Z}" for tick in one.ticks)
            print(f"The next ticks: {times}", file=sys.stderr)
    if not listed:
        print(f"There are no schedules on {deployment}.", file=sys.stderr)


def _note_if_held(store: str) -> None:
    if (state := read_status(store).state) in ("paused", "failed"):
        remedy = command("resume", store, *(["--later"] if state == "paused" else []))
        print(f"The campaign is {state}, so each tick skips it until: {remedy}", file=sys.stderr)


def notify(*, remove: bool = False) -> None:
    """Have Prefect tell you when a campaign stalls, goes on, fails or is done, and send a test message.

    It asks for a webhook's https://... or for mailtos://USER:PASSWORD@SMTP-HOST?from=YOU&to=YOU, or reads that from
    standard input. The address is no argument, since other users could see that.

    Parameters
    ----------
    remove
        Send no more messages, and forget the address.
    """
    from ...flows.reporting import notifications

    if remove:
        return notifications.stop_notifying()
    address = getpass("The address (it is not shown): ") if sys.stdin.isatty() else sys.stdin.readline()
    notifications.notify(address.strip())
    return print("A test message was delivered.", file=sys.stderr)
