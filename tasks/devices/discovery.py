"""The devices of this machine."""

import os
import platform
from dataclasses import dataclass, field
from queue import Empty

import psutil

from ..process.child import Child

DISCOVERY_SECONDS = 60


@dataclass(frozen=True)
class Device:
    name: str  # As it is typed, such as cuda:0. That can change at a reboot.
    id: str  # A GPU's UUID, which never changes.
    model: str
    processors: int
    memory: int
    capability: str = ""
    watchdog: bool = False
    display: bool = False
    driver_mode: str = ""
    preemption: bool = False
    # These are as of discovery, and None where NVML cannot tell.
    free_memory: int | None = field(default=None, compare=False)
    temperature: float | None = field(default=None, compare=False)

    @property
    def is_gpu(self) -> bool:
        return self.id.startswith("GPU-")

    @property
    def interactive(self) -> bool:
        return self.watchdog or self.display


@dataclass(frozen=True)
class Discovery:
    gpus: tuple[Device, ...]
    why_none: str = ""
    remedy: str = ""
    # For each GPU that the installed libraries cannot serve, and which is left out: why, and the remedy.
    misfits: dict[str, str] = field(default_factory=dict)
    doubt: str = ""


def cpu() -> Device:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Device("cpu", "cpu", platform.machine(), cores, psutil.virtual_memory().total)


def discover() -> Discovery:
    try:
        found = Child.ask(f"{__package__}.list_gpus", None, DISCOVERY_SECONDS)
    except Empty:
        return Discovery((), f"the NVIDIA driver did not answer within {DISCOVERY_SECONDS} s")
    return found or Discovery((), "the NVIDIA driver crashed when it was asked")
