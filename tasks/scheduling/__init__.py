"""Which work a device claims next, and how a slice of it is started and saved. `base.py` has the interface."""

from .base import Scheduler
from .stepped import SteppedScheduler
from .sweep import SweepScheduler

SCHEDULERS: dict[str, type[Scheduler]] = {
    "sweep": SweepScheduler,
    "chains": SteppedScheduler,
    "simulation": SteppedScheduler,
}
