"""Ends the processes of flow runs."""

import time
from collections.abc import Sequence

from ..tasks.process.child import Child

STOP_SECONDS = 60


def close_all(children: Sequence[Child]) -> None:
    """They have been told to stop, and get some time to checkpoint."""
    deadline = time.monotonic() + STOP_SECONDS
    while time.monotonic() < deadline and any(child.process.poll() is None for child in children):
        time.sleep(0.1)
    for child in children:
        child.close()
