"""How a run can go wrong, divided by what the caller should do."""

from enum import StrEnum

from ..kernels.errors import WorkloadError
from ..storage import StoreError


class BadInput(ValueError):
    """An option or a request is wrong, and nothing was changed."""


REFUSALS = (BadInput, WorkloadError, StoreError)


class CampaignFailed(Exception):
    """The campaign cannot go on until someone mends the cause. Its last checkpoint is safe."""


class Stopped(Exception):
    """A stop was asked for while there was nothing to checkpoint."""


class Cause(StrEnum):
    DIED = "worker died"
    HANG = "hang"
    WATCHDOG = "watchdog"
    DEVICE = "device error"
    MISMATCH = "audit mismatch"
    BAD_STATE = "bad state"


class Fault(Exception):
    """A slice was lost. Try it again in a new worker.

    `suspect` holds the indices of the items or steps that may have been under way, if any were.
    """

    def __init__(self, cause: Cause, message: str, suspect: range | None = None) -> None:
        super().__init__(message)
        self.cause = cause
        self.suspect = suspect


class DiedSaving(Fault):
    """Nothing ran on the device then, so it is not set aside for this."""


class Stalled(CampaignFailed):
    """A slice was lost, and neither the device nor the work is to blame. Try it again later, in a new worker."""


class Unfit(Exception):
    """The device is to blame, so another try would not help. Set it aside."""
