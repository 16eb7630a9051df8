"""Keeps the machine from going to sleep when it is left alone. Its screen may still sleep, and lock."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from wakepy import keep

log = logging.getLogger("slicewise")


@contextmanager
def staying_awake() -> Iterator[None]:
    with keep.running(on_fail="pass") as mode:
        if not mode.active and _may_sleep():
            log.warning(
                "The machine cannot be kept awake from here. Turn off automatic sleep in %s power settings.",
                "Windows'" if "WSL_DISTRO_NAME" in os.environ else "its",
            )
        yield


def _may_sleep() -> bool:
    """A Linux server has no desktop to ask, and does not sleep."""
    return sys.platform != "linux" or bool({"XDG_CURRENT_DESKTOP", "WSL_DISTRO_NAME"} & os.environ.keys())
