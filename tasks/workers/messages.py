"""What a supervisor and its worker say to each other.

    device, Setup, the last worker's program, its multiprocessors  ->  Ready
    Load  ->  Finished
    Job  ->  Batch, Batch, ... Finished
    Save  ->  Addition, Addition, ... Saved, which may come amid the batches of the next job

Any may be answered by `Trouble`, or by the exception itself. `Manners` may be sent at any time, and `Alive` may come.
"""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ...kernels.declaration.parameters import Scalar
from ...kernels.loading import Location
from ...storage.schema import head
from ...storage.schema.manifest import Manifest


@dataclass(frozen=True)
class Setup:
    location: Location
    params: dict[str, Scalar]
    inputs: dict[str, NDArray[Any]]
    manifest: Manifest  # The worker must find its fingerprint, since the file may have been edited.
    store: str
    has_check: bool
    search_path: list[str]


@dataclass(frozen=True)
class Ready:
    kind: str
    uses_floats: bool
    threads: int = field(compare=False)
    program: bytes = field(compare=False, repr=False)  # For the next worker. Empty if it cannot be passed on.


@dataclass(frozen=True)
class Job:
    """Compute from the start of `work` until it ends or the time is up."""

    work: range
    seconds: float
    budget: float
    lanes: range = range(0)  # Those of chains, or the one of a simulation, which must be loaded.
    copy: bool = False  # Keep the state and the maps that it ends with, for a `Save`.


@dataclass(frozen=True)
class Load:
    """Fill the device with the state of these lanes: zeros, but for the parts of these saves."""

    lanes: head.Span
    sources: list[tuple[head.Saved, head.Span]]


@dataclass(frozen=True)
class Alive:
    """The worker is loading or resting, and not hung."""

    notice: str = ""


@dataclass(frozen=True)
class Save:
    """Check the last job's state, and unless `saved` has no key, write it and hand over the maps."""

    saved: head.Saved | None  # A sweep has no state.


@dataclass(frozen=True)
class Addition:
    """What the last job added to one chunk of a map."""

    key: str
    cells: NDArray[Any]


@dataclass(frozen=True)
class Saved:
    complaint: str = ""  # The check's. Then nothing was written.
    error: OSError | None = None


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
