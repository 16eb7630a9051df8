"""What a `WorkerHandle` and its worker say to each other.

    Setup  ->  Ready
    Load   ->  Finished
    Job    ->  Batch, Batch, ... Finished
    Save   ->  Saving or Addition, ... SaveResult, which may come amid the batches of the next job

Any may be answered by `WorkerError`, or by the exception itself. `ResourceLimits` may be sent at any time, and a
`Heartbeat` may come at any time.
"""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ...kernels.errors import Note
from ...kernels.faults import CodeFault
from ...storage.schema.entries import SavedState
from ...storage.schema.spans import Span
from ..planning.recipe import Recipe


@dataclass(frozen=True)
class Setup:
    device: str
    sms: int | None
    recipe: Recipe
    inputs: dict[str, NDArray[Any]]  # As kernels see them.
    store: str
    is_pausing: bool = False  # Its launches must be able to end within an item, an index or a step.
    # For a whole program: the other devices that it is to see, and whether its output goes to a terminal.
    more_devices: tuple[str, ...] = ()
    is_terminal: bool = False
    only_resumes: bool = False  # As in `Request`. Then this process's variables need not be the program's.


@dataclass(frozen=True)
class Ready:
    kind: str
    uses_floats: bool
    threads: int
    notes: tuple[Note, ...] = ()
    # If its launches can end within an item: all that another worker must have in common with it, to go on from there.
    form: str = ""
    faults: tuple[CodeFault, ...] = ()


@dataclass(frozen=True)
class Job:
    """Compute from the start of `work` until it ends or the time is up."""

    work: range
    seconds: float
    budget: float
    lanes: range = range(1)  # Any state of these must be loaded.
    copy: bool = False  # Keep the state and the maps that it ends with, for a `Save`.
    may_pause: bool = False  # It may end within an item, an index or a step.
    goes_on: bool = False  # It begins where the last job, or the last load, ended within one.


@dataclass(frozen=True)
class Load:
    """Fill the device with the state of these lanes: zeros, but for the parts of these saves."""

    lanes: Span
    sources: list[tuple[SavedState, Span]]
    is_midstep: bool = False  # The one save has a paused launch.


@dataclass(frozen=True)
class Heartbeat:
    """The worker is loading, resting or at work on a long item, and not hung."""

    notice: str = ""
    has_display: bool = False  # Its GPU has been seen to draw a screen.


@dataclass(frozen=True)
class Save:
    """Check the last job's state, write it if `saved` has a key, and hand over the maps."""

    saved: SavedState
    digest: bool = False  # Give the state's digest too.
    check: bool = True


@dataclass(frozen=True)
class Saving:
    """The save has moved on."""

    is_checking: bool = False  # The workload's `check` is called next.


@dataclass(frozen=True)
class Addition:
    """What the last job added to one chunk of a map."""

    key: str
    cells: NDArray[Any]


@dataclass(frozen=True)
class SaveResult:
    complaint: str = ""  # The check's. Then nothing was written.
    error: Exception | None = None  # After an `OSError`, the same save can be tried again.
    digest: str = ""


@dataclass(frozen=True)
class Stop:
    """End the job after the launches that are queued."""


@dataclass(frozen=True)
class Finished:
    took: float


@dataclass(frozen=True)
class WorkerError:
    """The worker is of no further use."""

    message: str
    watchdog: bool = False
    code: int = 0  # CUDA's.
