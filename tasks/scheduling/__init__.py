"""Which work a device claims next, and how a slice of it is started and saved. `base.py` has the interface."""

from ...storage.schema.manifest import Manifest
from .base import Scheduler
from .pausing import PausingScheduler
from .stepped import SteppedScheduler
from .sweep import SweepScheduler

SCHEDULERS: dict[str, type[Scheduler]] = {
    "sweep": SweepScheduler,
    "chains": SteppedScheduler,
    "simulation": SteppedScheduler,
}


def scheduler_for(manifest: Manifest) -> type[Scheduler]:
    return PausingScheduler if manifest.extent.has_kernel_passes else SCHEDULERS[manifest.shape]
