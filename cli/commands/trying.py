"""The commands that try a workload or a device, and write to no store."""

from ...tasks.options import Options
from ..output.devices import print_devices
from ..output.notices import showing_notices
from .arguments import NO_VALUES, Campaign, Moved, Overwrite, ValueFlags


def check(workload: str, /, *, values: ValueFlags = NO_VALUES, arch: str | None = None) -> int:
    """Look for faults in a workload, with no store and no GPU: races, indices out of bounds and integers that overflow.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name], module:name, or a whole program, whose obstacles are listed.
    arch
        The compute capability to compile for, such as 8.6. By default that of the first GPU. With no GPU, CUDA kernels
        are tried for several.
    """
    from ..checking import check_workload

    with showing_notices():
        return check_workload(workload, *values.read(), arch)


def debug(store: Campaign, /, *, workload: Moved = None, item: str | None = None) -> int:
    """Run the items or the step at which a campaign failed in plain Python, with bounds checks and a traceback.

    If chains or a simulation have not failed, this runs their next step, or once they are done their first.

    Parameters
    ----------
    item
        Run this item instead, such as 341, or 3,17 for nested ranges. Of chains, run this lane.
    """
    from ..debugging import debug_campaign

    return debug_campaign(store, workload, item)


def profile(
    workload: str,
    /,
    *,
    values: ValueFlags = NO_VALUES,
    device: str = "auto",
    sms: str | None = None,
    json: bool = False,
    plot: str | None = None,
    card: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure a workload for some seconds: its undisturbed cost, how it fills the GPU, and how long it would take.

    Parameters
    ----------
    workload
        A built-in name, file.py[:name] or module:name.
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
    from ..profiling import profile_workload

    profile_workload(workload, *values.read(), Options(device=device, sms=sms), json, plot, card, overwrite)


def devices(*, json: bool = False) -> None:
    """List the devices, and which of them --device auto would use.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    from ...tasks.devices.discovery import discover

    print_devices(discover(), json)
