"""The commands that make a campaign, run it and steer it."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from ...storage import read_status
from ...storage.commands import command
from ...storage.store import Store
from ...tasks.errors import BadInput
from ...tasks.options import Options, Settings
from .. import scheduling
from ..options import NO_LIMIT_FLAGS, NO_RUN_FLAGS, LimitFlags, RunFlags
from ..output.formats import title
from ..output.notices import showing_notices
from ..signals import interrupt_on_signals
from ..stores import GivenStores
from .arguments import Inputs, Params, command_line, pairs, values


def run(
    workload: str,
    store: str,
    /,
    *arguments: str,
    param: Params = (),
    params: Path | None = None,
    input: Inputs = (),
    extend: bool = False,
    flags: RunFlags = NO_RUN_FLAGS,
    verbose: bool = False,
) -> None:
    """Start a campaign, or resume it if STORE holds it already.

    Parameters
    ----------
    workload
        A built-in name (collatz, ising, lorenz, npb-ep, photon-slab, pseudoprimes), file.py[:name], module:name,
        or a whole program: file.cu, or an executable that was built with -cudart shared.
    store
        The campaign's folder, such as psp.zarr, or its s3:// address.
    arguments
        For a whole program. Put -- before them.
    param
        NAME=VALUE. Integers may be written 1e12, 2**40 or 1_000_000.
    params
        A TOML file of parameters, with lines like stop = 1e12. Each -p overrides it.
    input
        NAME=PATH of an array: .npy, .npz, HDF5, netCDF, CSV, text, Zarr, or a result such as other.zarr/state/u.
        PATH:NAME picks one of several arrays, and PATH:A,B columns. It is copied into the store.
    extend
        Continue the campaign to a larger value of the parameter that the workload names for that.
    verbose
        Show Prefect's own log.
    """
    from ...tasks.planning.request import Request
    from ..running import run_campaign

    request = Request(
        workload, store, values(params, param), pairs("--input", input), extend, Options(**vars(flags))
    )
    run_campaign(replace(request, command_line=command_line(arguments)), verbose)


def create(
    workload: str,
    store: str,
    /,
    *arguments: str,
    param: Params = (),
    params: Path | None = None,
    input: Inputs = (),
    extend: bool = False,
    accept_code: bool = False,
) -> None:
    """Check and compile a workload, and make its campaign's store, without computing.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name], module:name, or a whole program.
    store
        The campaign's folder, or its s3:// address. If it holds this campaign already, it is left as it is.
    arguments
        For a whole program. Put -- before them.
    param
        NAME=VALUE.
    params
        A TOML file of parameters, with lines like stop = 1e12. Each -p overrides it.
    input
        NAME=PATH, as for run.
    extend
        Give a campaign that exists a larger value of the parameter that the workload names for that.
    accept_code
        Let a campaign that exists go on although the workload's code has changed.
    """
    from ...tasks.creation import create_campaign
    from ...tasks.planning.request import Request

    given = values(params, param), pairs("--input", input), extend, Options(accept_code=accept_code)
    with showing_notices(), redirect_stdout(sys.stderr):
        create_campaign(Request(workload, store, *given, command_line=command_line(arguments)))
    status = read_status(store)
    state = "ready to run" if status.state == "created" else status.state
    print(f"{store} holds {title(status)}, and is {state}.", file=sys.stderr)


def fork(
    old: str,
    new: str,
    /,
    *,
    param: Params = (),
    params: Path | None = None,
    input: Inputs = (),
    workload: str | None = None,
    accept_code: bool = False,
) -> None:
    """Make a new campaign from the last checkpoint of chains or a simulation, ready for resume.

    It has the same state, step and random streams. Its totals, records and frames begin empty.

    Parameters
    ----------
    old
        The campaign to fork from. It may be running, and is not changed.
    new
        A new or empty folder, or an s3:// address.
    param
        NAME=VALUE, of a parameter that leaves the state's shapes alone. The others keep their values.
    params
        A TOML file of such parameters. Each -p overrides it.
    input
        NAME=PATH, as for run, of an input that is to differ.
    workload
        Where the workload is now, if it has moved.
    accept_code
        Fork although the workload's code has changed.
    """
    from ... import tasks

    interrupt_on_signals()  # So that what was copied is removed.
    given = values(params, param), pairs("--input", input)
    with showing_notices(), redirect_stdout(sys.stderr):
        status = tasks.fork(old, new, *given, workload=workload, accept_code=accept_code)
    assert status.origin
    print(
        f"{new} holds {title(status)}, forked from {old} after {status.origin.step:,} steps. "
        f"Run it with: {command('resume', new)}",
        file=sys.stderr,
    )


def resume(
    store: str,
    /,
    *more: str,
    workload: str | None = None,
    param: Params = (),
    extend: bool = False,
    later: bool = False,
    flags: RunFlags = NO_RUN_FLAGS,
    verbose: bool = False,
) -> int:
    """Go on with a campaign, with the parameters and inputs in its store.

    Parameters
    ----------
    store
        The campaign's folder, or with --later a folder of campaigns.
    more
        With --later, further campaigns.
    workload
        Where the workload is now, if it has moved.
    param
        NAME=VALUE, with --extend. The other parameters keep their values.
    extend
        Continue the campaign to a larger value of the parameter that the workload names for that.
    later
        Only lift a pause, and leave the running to the campaign's schedule or queue.
    verbose
        Show Prefect's own log.
    """
    if later:
        if workload or param or extend or flags != NO_RUN_FLAGS:
            raise BadInput(
                "--later runs nothing, so it takes no other option. Give them to `slicewise schedule` or `queue`."
            )
        return scheduling.lift_pauses(GivenStores([store, *more]))
    if more:
        raise BadInput("One command runs one campaign. For several, use `slicewise queue`, or add --later.")
    from ...tasks.planning.request import Request
    from ..running import run_campaign

    Store(store).require()
    if extend and not param:
        raise BadInput("--extend needs the larger value. Give it with -p NAME=VALUE.")
    request = Request(
        workload, store, pairs("-p", param), {}, extend, Options(**vars(flags)), keeps_params=True
    )
    run_campaign(request, verbose)
    return 0


def pause(store: str, /, *more: str) -> int:
    """Have campaigns checkpoint and stop, wherever they run. Schedules and queues leave them alone until resumed.

    Parameters
    ----------
    store
        The campaign's folder, or a folder of campaigns.
    more
        Further campaigns.
    """
    return scheduling.pause_and_wait(GivenStores([store, *more]))


def set_limits(store: str, /, *more: str, flags: LimitFlags = NO_LIMIT_FLAGS) -> int:
    """Change how campaigns share their devices: at once if they are running, and for each later run.

    Parameters
    ----------
    store
        The campaign's folder, or a folder of campaigns.
    more
        Further campaigns.
    """
    from ...tasks.devices.limits import adjust

    if not Settings.of(Options(**vars(flags))).limits:
        adjust(store)  # It says what is missing, and that once.
    given = GivenStores([store, *more])
    given.map(lambda one: adjust(one, **vars(flags)))
    return given.exit_status
