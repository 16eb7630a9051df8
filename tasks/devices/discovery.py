"""The devices of this machine, and which of them a run uses."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from queue import Empty

import psutil

from ...kernels.errors import suggest
from ..errors import BadInput
from ..process.child import Child

SURVEY_SECONDS = 60


@dataclass(frozen=True)
class Device:
    name: str  # As it is typed. A GPU's number can change at a reboot,
    id: str  # and its UUID cannot.
    model: str
    processors: int
    memory: int
    capability: str = ""
    watchdog: bool = False
    display: bool = False
    driver_mode: str = ""
    preemption: bool = False
    # These are as of the survey, and None where NVML cannot tell.
    free_memory: int | None = field(default=None, compare=False)
    temperature: float | None = field(default=None, compare=False)

    @property
    def is_gpu(self) -> bool:
        return self.id.startswith("GPU-")

    @property
    def interactive(self) -> bool:
        return self.watchdog or self.display


@dataclass(frozen=True)
class Survey:
    gpus: tuple[Device, ...]
    why_none: str = ""
    remedy: str = ""


def cpu() -> Device:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Device("cpu", "cpu", platform.machine(), cores, psutil.virtual_memory().total)


def take_survey() -> Survey:
    child = Child(f"{__package__}.list_gpus")
    try:
        return child.inbox.get(timeout=SURVEY_SECONDS) or Survey(
            (), "the NVIDIA driver crashed when it was asked"
        )
    except Empty:
        return Survey((), f"the NVIDIA driver did not answer within {SURVEY_SECONDS} s")
    finally:
        child.close()


def automatic(survey: Survey) -> list[Device]:
    """Every GPU that draws no screen, else one that does, else the CPU."""
    return [gpu for gpu in survey.gpus if not gpu.display] or list(survey.gpus[:1]) or [cpu()]


def auto_devices() -> list[str]:
    """The names of the devices that `auto` stands for on this machine."""
    return [device.name for device in automatic(take_survey())]


def why_automatic(survey: Survey, device: Device) -> str:
    if device in automatic(survey):
        because = "it draws no screen" if not device.display else "every GPU draws a screen"
        return f"auto uses it, since {because if device.is_gpu else 'there is no GPU'}"
    if not device.is_gpu:
        return "auto leaves it, since there is a GPU"
    return f"auto leaves it, since it draws a screen and {automatic(survey)[0].name} will do"


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in ("auto", "cpu") and not (name.startswith("cuda:") and name[5:].isdigit()):
            hint = (
                "Did you mean cuda:0?" if name in ("gpu", "0") else suggest(name, ["auto", "cpu", "cuda:0"])
            )
            raise BadInput(f"There is no device {name}. {hint}")


def choose(names: Sequence[str], survey: Survey) -> list[Device]:
    known = {"auto": automatic(survey), "cpu": [cpu()], **{gpu.name: [gpu] for gpu in survey.gpus}}
    for name in names:
        if name not in known:
            hint = (
                f"Choose from: {', '.join(known)}." if survey.gpus else f"There is no GPU: {survey.why_none}."
            )
            raise BadInput(f"There is no device {name}. {hint}")
    return list(dict.fromkeys(device for name in names for device in known[name]))
