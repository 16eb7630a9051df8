"""Notices a display that starts after the campaign did, as it may at boot."""

import time
from contextlib import suppress

from .nvml import Sensors, Unavailable

LOOK_SECONDS = 2.0


def await_display(uuid: str) -> bool:
    """Returns once the GPU draws a screen, or with False if NVML cannot tell."""
    with suppress(Unavailable):
        sensors = Sensors(uuid)
        while not sensors.has_display():
            time.sleep(LOOK_SECONDS)
        return True
    return False
