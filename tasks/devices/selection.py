"""Which devices a run uses."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence

from .. import policy
from ..errors import BadInput, Stopped
from ..options import Settings
from .discovery import Device, Discovery, cpu, discover

log = logging.getLogger("slicewise")


def automatic(discovery: Discovery) -> list[Device]:
    """Every GPU that draws no screen, else one that does, else the CPU."""
    return [gpu for gpu in discovery.gpus if not gpu.display] or list(discovery.gpus[:1]) or [cpu()]


def auto_devices() -> list[str]:
    """The names of the devices that `auto` stands for on this machine."""
    return [device.name for device in choose(["auto"], discover())]


def why_automatic(discovery: Discovery, device: Device) -> str:
    if device in automatic(discovery):
        because = "it draws no screen" if not device.display else "every GPU draws a screen"
        return f"auto uses it, since {because if device.is_gpu else 'there is no GPU'}"
    if not device.is_gpu:
        return "auto leaves it, since there is a GPU"
    return f"auto leaves it, since it draws a screen and {automatic(discovery)[0].name} will do"


def choose(names: Sequence[str], discovery: Discovery) -> list[Device]:
    known = {"auto": automatic(discovery), "cpu": [cpu()], **{gpu.name: [gpu] for gpu in discovery.gpus}}
    for name in names:
        if name in discovery.misfits:
            raise BadInput(discovery.misfits[name])
        if name == "auto" and discovery.misfits and not discovery.gpus:
            raise BadInput(
                "\n".join([*discovery.misfits.values(), "To go on without a GPU, use --device cpu."])
            )
        if name not in known:
            hint = (
                f"Choose from: {', '.join(known)}."
                if discovery.gpus
                else f"There is no GPU: {discovery.why_none}."
            )
            raise BadInput(f"There is no device {name}. {hint}")
    return list(dict.fromkeys(device for name in names for device in known[name]))


def for_run(
    settings: Settings,
    kinds: Collection[str] = (),
    stop: threading.Event | None = None,
    needs_gpu: bool = False,
    found: Device | None = None,
    stall: Callable[[str], object] = lambda cause: None,
) -> tuple[list[Device], float]:
    """The devices, and the seconds that it waited for them. One that is `found` already is not looked for again.

    If the `kinds` that have worked on the campaign include a GPU, this waits for one, or for `stop`. After a boot
    the driver may load late, and the CPU is no stand-in. A wait that lasts is a `stall`.
    """
    if settings.devices == ("cpu",):
        return only_gpus([cpu()], "its only device is the CPU") if needs_gpu else [cpu()], 0
    discovery, attempt, waited = Discovery((found,)) if found else discover(), 0, 0.0
    began, had_gpu = time.monotonic(), any(kind.startswith("cuda") for kind in kinds)
    remedy = "" if needs_gpu else " To go on without, use --device cpu."
    problem = f"This campaign ran on a GPU, but {discovery.why_none}. Waiting for one.{remedy}"
    if had_gpu and not (discovery.gpus or discovery.misfits):
        log.warning("%s", problem)
    while stop and had_gpu and not (discovery.gpus or discovery.misfits):
        if waited >= policy.STALL_SECONDS:
            stall(problem)
        left = (settings.duration or math.inf) - waited
        if left <= 0 or stop.wait(min(left, policy.backoff(attempt, 1, 30))):
            raise Stopped
        attempt, discovery, waited = attempt + 1, discover(), time.monotonic() - began
    chosen = choose(settings.devices, discovery)
    chosen = only_gpus(chosen, discovery.why_none) if needs_gpu else chosen
    if not discovery.gpus:
        log.warning("%s", f"Using the CPU, since {discovery.why_none}. {discovery.remedy}".rstrip())
    left_out = discovery.misfits.values() if "auto" in settings.devices else ()
    for notice in filter(None, (*left_out, discovery.doubt)):
        log.warning("%s", notice)
    return chosen, waited


def only_gpus(chosen: Sequence[Device], why_none: str) -> list[Device]:
    if gpus := [device for device in chosen if device.is_gpu]:
        return gpus
    raise BadInput(
        f"This workload has CUDA code, which needs an NVIDIA GPU, but {why_none}. "
        "Without one, `slicewise check` still compiles it."
    )


def spare_for(lost: Device, in_use: Collection[str]) -> Device | None:
    """A GPU to go on with, if this one has vanished."""
    gpus = {gpu.id: gpu for gpu in discover().gpus}
    return None if lost.id in gpus else next((gpu for gpu in gpus.values() if gpu.id not in in_use), None)
