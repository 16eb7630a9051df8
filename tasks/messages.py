"""What a supervisor and its worker say to each other.

    device, Setup, the last worker's program  ->  Ready
    Job  ->  Batch, Batch, ... Finished

Either may be answered by `Trouble`, or by the `WorkloadError` or `ItemError` itself.
"""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..kernels.loading import Location
from ..kernels.parameters import Scalar


@dataclass(frozen=True)
class Setup:
    location: Location
    params: dict[str, Scalar]
    inputs: dict[str, NDArray[Any]]
    code: dict[str, str]  # The fingerprint that the worker must find, since the file may have been edited.
    search_path: list[str]


@dataclass(frozen=True)
class Ready:
    kind: str
    uses_floats: bool
    program: bytes = field(compare=False, repr=False)  # For the next worker. Empty if it cannot be passed on.


@dataclass(frozen=True)
class Job:
    """Compute from the start of `work` until it ends or the time is up."""

    work: range
    seconds: float
    budget: float


@dataclass(frozen=True)
class Stop:
    """End the job after the launches that are queued."""


@dataclass(frozen=True)
class Finished:
    took: float


@dataclass(frozen=True)
class Trouble:
    """The worker is of no further use."""

    message: str
    watchdog: bool = False
