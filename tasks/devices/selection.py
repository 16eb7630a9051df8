"""Which devices a campaign goes on with, given the kinds that have worked on it."""

import logging
import threading
import time
from collections.abc import Collection

from .. import policy
from ..errors import Stopped
from ..options import Settings
from . import discovery
from .discovery import Device

log = logging.getLogger("slicewise")


def for_run(settings: Settings, kinds: Collection[str], stop: threading.Event) -> tuple[list[Device], float]:
    """With the seconds that it waited for a GPU. After a boot the driver may load late, and the CPU is no stand-in."""
    if settings.devices == ("cpu",):
        return [discovery.cpu()], 0
    survey, attempt, waited = discovery.take_survey(), 0, 0.0
    began, needs_gpu = time.monotonic(), any(kind.startswith("cuda") for kind in kinds)
    if needs_gpu and not survey.gpus:
        log.warning(
            "This campaign ran on a GPU, but %s. Waiting for one. To go on without, use --device cpu.",
            survey.why_none,
        )
    while needs_gpu and not survey.gpus:
        left = (settings.duration or float("inf")) - waited
        if left <= 0 or stop.wait(min(left, policy.backoff(attempt, 1, 30))):
            raise Stopped
        attempt, survey, waited = attempt + 1, discovery.take_survey(), time.monotonic() - began
    chosen = discovery.choose(settings.devices, survey)
    if not survey.gpus:
        log.warning("Using the CPU, since %s.", survey.why_none)
    return chosen, waited


def just_one(settings: Settings) -> Device:
    if settings.devices == ("cpu",):
        return discovery.cpu()
    return discovery.choose(settings.devices, discovery.take_survey())[0]
