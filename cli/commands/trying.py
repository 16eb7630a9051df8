"""The commands that try a workload or a device, and write to no store."""

from pathlib import Path

from ...tasks.options import Options
from ..output.devices import print_devices
from ..output.notices import showing_notices
from .arguments import Inputs, Params, pairs, values


def check(
    workload: str,
    /,
    *,
    param: Params = (),
    params: Path | None = None,
    input: Inputs = (),
    arch: str | None = None,
) -> int:
    """Look for faults in a workload, with no store and no GPU: races, indices out of bounds and integers that overflow.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name], module:name, or a whole program, whose obstacles are listed.
    param
        NAME=VALUE.
    params
        A TOML file of parameters, with lines like stop = 1e12. Each -p overrides it.
    input
        NAME=PATH, as for run.
    arch
        The compute capability to compile for, such as 8.6. By default that of the first GPU. With no GPU, CUDA kernels
        are tried for several.
    """
    from ..checking import check_workload

    with showing_notices():
        return check_workload(workload, values(params, param), pairs("--input", input), arch)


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
    from ..debugging import debug_campaign

    return debug_campaign(store, workload, item)


def profile(
    workload: str,
    /,
    *,
    param: Params = (),
    params: Path | None = None,
    input: Inputs = (),
    device: str = "auto",
    sms: str | None = None,
    json: bool = False,
    plot: str | None = None,
    card: str | None = None,
    overwrite: bool = False,
) -> None:
    """Measure a workload for some seconds: its undisturbed cost, how it fills the GPU, and how long it would take.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name] or module:name.
    param
        NAME=VALUE.
    params
        A TOML file of parameters, with lines like stop = 1e12. Each -p overrides it.
    input
        NAME=PATH, as for run.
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
    overwrite
        Replace the file of --plot even if Slicewise did not write it, or it has been changed since.
    """
    from ..profiling import profile_workload

    profile_workload(
        workload,
        values(params, param),
        pairs("--input", input),
        Options(device=device, sms=sms),
        json,
        plot,
        card,
        overwrite,
    )


def devices(*, json: bool = False) -> None:
    """List the devices, and which of them --device auto would use.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    from ...tasks.devices.discovery import discover

    print_devices(discover(), json)
