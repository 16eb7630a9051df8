"""The runner's handle on the process that runs one queued campaign.

    (entry, device)  ->  READY, once it has imported Prefect and compiled
    a device's name  ->  RUNNING, once its worker has the device
    anything         ->  it checkpoints and stops

It may answer `Ended` at any time.
"""

import os
from dataclasses import dataclass
from enum import Enum, auto

from prefect.settings import get_current_settings

from ...tasks.devices.discovery import Device
from ...tasks.process.child import Child
from .entries import QueueEntry

PROCESS = "slicewise.flows.queued_process"
QUEUED_TAG = "queued"


class Phase(Enum):
    COMPILING = auto()
    READY = auto()
    STARTING = auto()
    RUNNING = auto()


@dataclass(frozen=True)
class Ended:
    problem: str = ""  # Why it could not go on, unless the store says so itself.


class QueuedRun:
    def __init__(self, entry: QueueEntry, device: Device) -> None:
        """It compiles for `device`, but may be started on any."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
        environment |= get_current_settings().to_environment_variables(exclude_unset=True)
        environment["PREFECT_CLIENT_MAX_RETRIES"] = (
            "3"  # The runner makes none, but a run outwaits a busy database.
        )
        self.child = Child(PROCESS, env=environment, start_new_session=True)
        self.child.send((entry, device))
        self.entry, self.phase, self.is_stopping = entry, Phase.COMPILING, False
        self.device = ""  # The id of the one that it was given.

    def start(self, device: Device) -> None:
        self.phase, self.device = Phase.STARTING, device.id
        self.child.send(device.name)

    def stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            self.child.send("stop")

    def poll(self) -> Ended | None:
        while not self.child.inbox.empty():
            if not isinstance(message := self.child.inbox.get(), Phase):
                return message or DIED
            self.phase = message
        return None


DIED = Ended("Its process died.")
