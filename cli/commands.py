"""The commands and their arguments."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from ..storage import read_results
from ..storage.store import Store
from ..tasks.errors import BadInput
from ..tasks.options import Options, Settings
from . import scheduling
from .options import NO_LIMIT_FLAGS, NO_RUN_FLAGS, LimitFlags, RunFlags
from .output import damage
from .output.devices import print_devices
from .output.results import print_csv, print_results, print_results_json
from .output.status import show_statuses

app = App(
    name="slicewise",
    help="Run a GPU computation for weeks: short launches, checkpoints, and the same bits after any crash.",
    version=lambda: version("slicewise"),
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
)

Pairs = Sequence[str]
Params = Annotated[Pairs, Parameter(name=["--param", "-p"], show_default=False)]
Inputs = Annotated[Pairs, Parameter(show_default=False)]


@app.command
def run(
    workload: str,
    store: str,
    /,
    *,
    param: Params = (),
    input: Inputs = (),
    extend: bool = False,
    flags: RunFlags = NO_RUN_FLAGS,
    verbose: bool = False,
) -> None:
    """Start a campaign, or resume it if STORE holds it already.

    Parameters
    ----------
    workload
        A built-in name (collatz, ising, lorenz, npb-ep, photon-slab, pseudoprimes), file.py[:name] or module:name.
    store
        The campaign's folder, such as psp.zarr, or its s3:// address.
    param
        NAME=VALUE. Integers may be written 1e12, 2**40 or 1_000_000.
    input
        NAME=PATH of a .npy file, a Zarr array, or a result such as other.zarr/state/u. It is copied into the store.
    extend
        Continue the campaign to a larger value of the parameter that the workload names for that.
    verbose
        Show Prefect's own log.
    """
    from ..tasks.planning.plan import Request
    from .running import run_campaign

    run_campaign(
        Request(
            workload, store, _pairs("-p", param), _pairs("--input", input), extend, Options(**vars(flags))
        ),
        verbose,
    )


@app.command
def resume(
    store: str,
    /,
    *,
    workload: str | None = None,
    later: bool = False,
    flags: RunFlags = NO_RUN_FLAGS,
    verbose: bool = False,
) -> None:
    """Go on with a campaign, with the parameters and inputs in its store.

    Parameters
    ----------
    store
        The campaign's folder.
    workload
        Where the workload is now, if it has moved.
    later
        Only lift a pause, and leave the running to the campaign's schedule.
    verbose
        Show Prefect's own log.
    """
    from ..tasks.planning.plan import Request
    from .running import run_campaign

    opened = Store(store).require()
    if not later:
        run_campaign(Request(workload, store, options=Options(**vars(flags))), verbose)
    elif workload or flags != NO_RUN_FLAGS:
        raise BadInput(
            "--later runs nothing, so it takes no other option. Give them to `slicewise schedule`."
        )
    else:
        scheduling.lift_pause(opened)


@app.command
def pause(store: str, /) -> None:
    """Have a campaign checkpoint and stop, wherever it runs. Its schedule leaves it alone until it is resumed.

    Parameters
    ----------
    store
        The campaign's folder.
    """
    scheduling.pause_and_wait(store)


@app.command
def serve(*, port: int | None = None, host: str | None = None) -> None:
    """Serve the Prefect deployment campaign/default, on a server of its own unless another is configured.

    Parameters
    ----------
    port
        The port of its own server, by default 4200.
    host
        Its address, by default 127.0.0.1. Any other needs PREFECT_SERVER_API_AUTH_STRING.
    """
    scheduling.serve_until_signalled(host, port)


@app.command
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
    flags: RunFlags = NO_RUN_FLAGS,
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
    from ..tasks.planning.timetable import Timetable

    if (list or remove) and (
        (list and remove) or every or cron or timezone or workload or flags != NO_RUN_FLAGS
    ):
        raise BadInput("--list and --remove each go alone. To change a schedule, give the new one.")
    if list:
        return scheduling.print_schedules(deployment, store and str(Store(store).path))
    if store is None:
        raise BadInput("Name the campaign's store, or see the schedules with --list.")
    if not remove:  # Before Prefect, which takes seconds to import.
        Timetable.of(every, cron, timezone)
        Settings.of(Options(**vars(flags)))
        Store(store).require()
    from ..flows import schedules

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


@app.command
def status(store: str, /, *more: str, json: bool = False, watch: bool = False) -> int:
    """Show how far a campaign has come, and its faults and recoveries.

    Parameters
    ----------
    store
        The campaign's folder.
    more
        Further campaigns. Each then has one line.
    json
        Print a line of JSON for each.
    watch
        Print again at each change, until all are done or have failed.
    """
    return show_statuses([store, *more], json, watch)


@app.command
def results(store: str, /, *, json: bool = False, csv: bool = False) -> None:
    """Show a campaign's totals and summary, as of its last checkpoint.

    Parameters
    ----------
    store
        The campaign's folder.
    json
        Print the totals and the summary as JSON.
    csv
        Print the records as CSV.
    """
    if json and csv:
        raise BadInput("Choose --json, for the totals and the summary, or --csv, for the records.")
    (print_results_json if json else print_csv if csv else print_results)(read_results(store))


@app.command
def report(store: str, /, *, output: Annotated[Path, Parameter(name=["--output", "-o"])]) -> None:
    """Write one self-contained HTML page: progress, rates, launch lengths, faults, results and provenance.

    Parameters
    ----------
    store
        The campaign's folder.
    output
        The page's file, such as report.html.
    """
    from .output.report import write_report

    write_report(store, output)


@app.command
def verify(
    store: str,
    /,
    *,
    repair: bool = False,
    workload: str | None = None,
    device: str = "auto",
    accept_code: bool = False,
) -> int:
    """Check every checksum, and that each item is covered once.

    Parameters
    ----------
    store
        The campaign's folder.
    repair
        Mend what can be mended, computing damaged records again.
    workload
        Where the workload is now, if it has moved.
    device
        Where to compute them.
    accept_code
        Try although the workload's code has changed. Only the original records are ever written.
    """
    from ..storage.verify import find_damage
    from ..tasks import repair as repairing
    from ..tasks.planning.plan import Request

    found = left = find_damage(Store(store).require())
    if found and repair:
        left = repairing.repair(
            Request(workload, store, options=Options(device=device, accept_code=accept_code)), found
        )
    damage.print_damage(found, left, repair)
    return 1 if left else 0


@app.command
def debug(store: str, /, *, workload: str | None = None, item: str | None = None) -> int:
    """Run the items or the step at which a campaign failed in plain Python, with bounds checks and a traceback.

    If chains or a simulation have not failed, this runs their next step, or once they are done their first.

    Parameters
    ----------
    store
        The campaign's folder.
    workload
        Where the workload is now, if it has moved.
    item
        Run this item instead, such as 341, or 3,17 for nested ranges. Of chains, run this lane.
    """
    from .debugging import debug_campaign

    return debug_campaign(store, workload, item)


@app.command(name="set")
def set_limits(store: str, /, *, flags: LimitFlags = NO_LIMIT_FLAGS) -> None:
    """Change how a campaign shares its devices: at once if it is running, and for each later run.

    Parameters
    ----------
    store
        The campaign's folder.
    """
    from ..tasks.devices.limits import adjust

    adjust(store, **vars(flags))


@app.command
def check(workload: str, /, *, param: Params = (), input: Inputs = ()) -> int:
    """Look for faults in a workload, with no store and no GPU: races, indices out of bounds, and integers that wrap.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name] or module:name.
    param
        NAME=VALUE.
    input
        NAME=PATH of a .npy file or a Zarr array.
    """
    from .checking import check_workload

    return check_workload(workload, _pairs("-p", param), _pairs("--input", input))


@app.command
def profile(
    workload: str,
    /,
    *,
    param: Params = (),
    input: Inputs = (),
    device: str = "auto",
    sms: str | None = None,
    json: bool = False,
    plot: str | None = None,
    card: str | None = None,
) -> None:
    """Measure a workload for some seconds: its undisturbed cost, how it fills the GPU, and how long it would take.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name] or module:name.
    param
        NAME=VALUE.
    input
        NAME=PATH of a .npy file or a Zarr array.
    device
        auto, cpu or cuda:N.
    sms
        Measure on this many multiprocessors, and estimate the whole device from them.
    json
        Print the figures as JSON.
    plot
        Also draw them in this .png, .svg or .pdf file.
    card
        Also estimate the duration on a card with these multiprocessors and this clock, such as 128@2.5GHz.
    """
    from .profiling import profile_workload

    profile_workload(
        workload,
        _pairs("-p", param),
        _pairs("--input", input),
        Options(device=device, sms=sms),
        json,
        plot,
        card,
    )


@app.command
def devices(*, json: bool = False) -> None:
    """List the devices, and which of them --device auto would use.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    from ..tasks.devices.discovery import discover

    print_devices(discover(), json)


def _pairs(flag: str, given: Pairs) -> dict[str, str]:
    pairs = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or not name:
            raise BadInput(f"{flag} {pair}: write NAME=VALUE, with no space around the sign.")
        if pairs.setdefault(name, value) != value:
            raise BadInput(f"{flag} gives {name} twice: as {pairs[name]} and as {value}.")
    return pairs
