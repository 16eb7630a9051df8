"""Pausing a campaign from any process on any machine, through its head."""

import os
import socket
from dataclasses import replace

from .schema.head import Head
from .store import Store


def pause(store: str | os.PathLike[str]) -> None:
    """Ask whatever runs the campaign to checkpoint and stop, and its schedule or queue to leave it alone.

    This returns at once. Running the campaign again lifts the pause.
    """
    set_paused(Store(store).require(), True, f"Asked for on {socket.gethostname()}.")


def unpause(store: str | os.PathLike[str]) -> None:
    """Lift a pause, and leave the running to the campaign's schedule or queue."""
    set_paused(Store(store).require(), False, "Left to its schedule or queue.")


def set_paused(store: Store, paused: bool, message: str) -> None:
    def change(head: Head) -> Head:
        if head.finished or head.paused == paused:
            return head
        return replace(head, paused=paused).noting("paused" if paused else "resumed", message)

    store.check_writable()
    store.update(change)
    store.publish()
