"""Starts and ends the processes of runs, which are `service/run_process.py`. A process is sent one of two orders:

    a flow run's id       it runs that
    (request, device)     it compiles for that device, and answers READY. Then it is sent the device to use,
                          and answers RUNNING once its worker has that

At any further message it checkpoints and stops. It may answer `Ended` at any time.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from subprocess import PIPE
from uuid import UUID

from prefect.settings import get_current_settings

from ..tasks.devices.discovery import Device
from ..tasks.planning.request import Request
from ..tasks.process.child import Child

PROCESS = f"{__package__}.service.run_process"
STOP_SECONDS = 60


class RunPhase(Enum):
    COMPILING = auto()
    READY = auto()
    STARTING = auto()
    RUNNING = auto()


@dataclass(frozen=True)
class Ended:
    problem: str = ""  # Why it could not go on, unless the store says so itself.


def start_run(order: UUID | tuple[Request, Device]) -> Child:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT__")}
    environment |= get_current_settings().to_environment_variables(exclude_unset=True)
    environment["PREFECT_CLIENT_MAX_RETRIES"] = "3"  # Enough to outwait a busy database.
    # Its log passes through this process, which may keep one file for all.
    child = Child(PROCESS, env=environment, stderr=PIPE, start_new_session=True)
    child.send(order)
    return child


def close_all(children: Sequence[Child]) -> None:
    """They have been told to stop, and get some time to checkpoint."""
    deadline = time.monotonic() + STOP_SECONDS
    while time.monotonic() < deadline and any(child.process.poll() is None for child in children):
        time.sleep(0.1)
    for child in children:
        child.close()
