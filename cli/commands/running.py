"""The commands that make a campaign and run it."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace

from ...storage import read_status
from ...storage.commands import command
from ...storage.store import Store
from ...tasks.errors import BadInput
from ...tasks.options import Options
from ..options import NO_RUN_FLAGS, RunFlags
from ..output.formats import title
from ..output.notices import showing_notices
from ..signals import interrupt_on_signals
from ..stores import GivenStores
from .arguments import NO_VALUES, Arguments, Extend, Moved, Params, ValueFlags, Verbose, command_line, pairs
from .steering import lift_pauses


def run(
    workload: str,
    store: str,
    /,
    *arguments: Arguments,
    values: ValueFlags = NO_VALUES,
    extend: Extend = False,
    flags: RunFlags = NO_RUN_FLAGS,
    verbose: Verbose = False,
) -> None:
    """Start a campaign, or resume it if STORE holds it already.

    Parameters
    ----------
    workload
        A built-in name (collatz, ising, lorenz, npb-ep, photon-slab, pseudoprimes), file.py[:name], module:name,
        or a whole program: file.cu, or an executable that was built with -cudart shared.
    store
        The campaign's folder, such as psp.zarr, or its s3:// address.
    """
    from ...tasks.planning.request import Request
    from ..running import run_campaign

    request = Request(workload, store, *values.read(), extend, Options(**vars(flags)))
    run_campaign(replace(request, command_line=command_line(arguments)), verbose)


def create(
    workload: str,
    store: str,
    /,
    *arguments: Arguments,
    values: ValueFlags = NO_VALUES,
    extend: Extend = False,
    accept_code: bool = False,
) -> None:
    """Check and compile a workload, and make its campaign's store, without computing.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name], module:name, or a whole program.
    store
        The campaign's folder, or its s3:// address. If it holds this campaign already, it is left as it is.
    accept_code
        Let a campaign that exists go on although the workload's code has changed.
    """
    from ...tasks.creation import create_campaign
    from ...tasks.planning.request import Request

    given = *values.read(), extend, Options(accept_code=accept_code)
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
    values: ValueFlags = NO_VALUES,
    workload: Moved = None,
    accept_code: bool = False,
) -> None:
    """Make a new campaign from the last checkpoint of chains or a simulation, ready for resume.

    It has the same state, step and random streams. Its totals, records and frames begin empty. Give only the parameters
    and inputs that are to differ. They must leave the state's shapes alone.

    Parameters
    ----------
    old
        The campaign to fork from. It may be running, and is not changed.
    new
        A new or empty folder, or an s3:// address.
    accept_code
        Fork although the workload's code has changed.
    """
    from ... import tasks

    interrupt_on_signals()  # So that what was copied is removed.
    with showing_notices(), redirect_stdout(sys.stderr):
        status = tasks.fork(old, new, *values.read(), workload=workload, accept_code=accept_code)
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
    workload: Moved = None,
    param: Params = (),
    extend: Extend = False,
    later: bool = False,
    flags: RunFlags = NO_RUN_FLAGS,
    verbose: Verbose = False,
) -> int:
    """Go on with a campaign, with the parameters and inputs in its store.

    Parameters
    ----------
    store
        The campaign's folder, or with --later a folder of campaigns.
    more
        With --later, further campaigns.
    param
        NAME=VALUE, with --extend. The other parameters keep their values.
    later
        Only lift a pause, and leave the running to the campaign's schedule or queue.
    """
    if later:
        if workload or param or extend or flags != NO_RUN_FLAGS:
            raise BadInput(
                "--later runs nothing, so it takes no other option. Give them to `slicewise schedule` or `queue`."
            )
        return lift_pauses(GivenStores([store, *more]))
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
