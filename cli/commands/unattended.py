"""The commands for campaigns that nobody watches."""

import sys
from getpass import getpass
from pathlib import Path

from ...storage.store import Store
from ...tasks.errors import BadInput
from ...tasks.options import Options, Settings
from .. import queueing, scheduling
from ..options import NO_QUEUE_FLAGS, NO_SCHEDULE_FLAGS, QueueFlags, ScheduleFlags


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
    if not show_password:
        return scheduling.serve_until_signalled(host, port, log)
    if port is not None or host is not None or log:
        raise BadInput("--show-password goes alone.")
    from ...flows.service.serving import served_password

    return print(served_password())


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
    workload: str | None = None,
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
    workload
        Where the workload is now, if it has moved.
    """
    if (list or remove) and (
        (list and remove) or every or cron or timezone or workload or flags != NO_SCHEDULE_FLAGS
    ):
        raise BadInput("--list and --remove each go alone. To change a schedule, give the new one.")
    if list:
        return scheduling.print_schedules(deployment, store and str(Store(store).path))
    if store is None:
        raise BadInput("Name the campaign's store, or see the schedules with --list.")
    if not remove:  # Before Prefect, which takes seconds to import.
        Settings.of(Options(**vars(flags)))
        Store(store).require()
    from ...flows import schedules

    if remove:
        return schedules.unschedule(store, deployment=deployment)
    schedules.schedule(
        store,
        every=every,
        cron=cron,
        timezone=timezone,
        workload=workload,
        deployment=deployment,
        **vars(flags),
    )
    scheduling.print_schedules(deployment, str(Store(store).path))
    return scheduling.note_if_held(store)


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
        return queueing.print_queue(deployment)
    if not stores:
        raise BadInput("Name the campaigns' stores, or see the queue with --list.")
    if remove:
        return queueing.remove(stores, deployment)
    Settings.of(Options(**options))  # Before Prefect, which takes seconds to import.
    return queueing.add(stores, priority, wait, deployment, options)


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
