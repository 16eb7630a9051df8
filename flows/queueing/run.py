"""The runner's handle on the process that runs one queued campaign."""

import time

from ...tasks.devices.discovery import Device
from ...tasks.options import options_of
from ...tasks.planning.request import Request
from ..children import Ended, RunPhase, start_run
from .entries import QueueEntry

DIED = Ended("Its process died.")


class QueuedRun:
    def __init__(self, entry: QueueEntry, device: Device) -> None:
        """It compiles for `device`, but may be started on any."""
        request = Request(None, entry.store, options=options_of(entry.options), is_scheduled=True)
        self.child = start_run((request, device))
        self.entry, self.phase, self.is_stopping = entry, RunPhase.COMPILING, False
        self.device = ""  # The id of the one that it was given.
        self.began = time.monotonic()  # To compile, and later to use its device.

    def start(self, device: Device) -> None:
        self.phase, self.device, self.began = RunPhase.STARTING, device.id, time.monotonic()
        self.child.send(device)

    def stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            self.child.send("stop")

    def poll(self) -> Ended | None:
        while not self.child.inbox.empty():
            if not isinstance(message := self.child.inbox.get(), RunPhase):
                return message or DIED
            self.phase = message
        return None
