"""The records that a head is made of. Their field names are stored keys, so they never change."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..files.base import PRIVATE
from .spans import Span, overlap

Parts = dict[str, list[int]]

ONLY_LANE = Span(0, 1)  # A simulation is one lane, and so is a sweep where it is saved within an item.
ORIGIN = f"{PRIVATE}/origin"

# The kinds of event that code looks for in a history.
CREATED = "created"  # By `create` or `fork`, and not by a run.
KEPT_CODE = "kept code"  # Why the campaign goes on with the copy of its code.
NOT_DETERMINISTIC = "not deterministic"  # Why computing a step again may give other results.
LONG_WORK = "long work"  # Launches must be able to end within an item or a step.


def optional(default: Any) -> Any:
    """A field that is stored only when it is set, so a head from before it was added is written back unchanged."""
    return field(default=default, metadata={"exclude_if": lambda value: value == default})


@dataclass(frozen=True)
class Best:
    """The value of a `Min` or `Max`, and the lowest item that gave it."""

    value: int | float
    item: int | tuple[int | float, ...]


@dataclass(frozen=True)
class Ranking:
    """The value of a top list."""

    places: int
    entries: tuple[Best, ...]


@dataclass(frozen=True)
class ComplexValue:
    """JSON has no complex numbers."""

    real: float
    imag: float

    def __complex__(self) -> complex:
        return complex(self.real, self.imag)


Value = int | float | list[int] | Best | Ranking | ComplexValue | None


@dataclass(frozen=True)
class Maps:
    """Which files hold the maps. A chunk without a version is zeros."""

    generation: int = 0
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """How much of the records' chunks is valid, with CRC-32Cs of that: whole columns, and their last chunks."""

    rows: int = 0
    sums: dict[str, int] = field(default_factory=dict)
    tail_sums: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Owner:
    host: str
    pid: int
    started: float  # When that process began, since its id may be used again.
    store: str  # The path it writes to, since a copy of a store is not in use.
    birth: str = optional("")  # Its start in a form that no change of the clock moves.


@dataclass(frozen=True)
class Claim:
    """One device's place in the campaign, and the work reserved for it."""

    token: str
    owner: Owner
    device: str
    expires: float
    spans: tuple[Span, ...] = ()
    rate: float = 0.0  # Work a second, or 0 before the first slice.
    relieved: bool = False  # Another process has taken over the device, so this one should stop.
    # The owner's wall clock less its monotonic one, when `expires` was set.
    clock_offset: float | None = optional(None)


@dataclass(frozen=True)
class ParkedSlice:
    """A finished slice that waits in a file of its own for the work before it."""

    span: Span
    key: str
    kind: str  # The kind of device that computed it.
    reason: str = ""  # Why the campaign ends with this slice, if it gets so far.


class LaneGroup(NamedTuple):
    """Neighbouring lanes that have all reached one step."""

    lanes: Span
    step: int


@dataclass(frozen=True)
class SavedState:
    """A folder with the state of some lanes at one step."""

    lanes: Span
    step: int
    key: str

    @property
    def is_origin(self) -> bool:
        """Whether a fork began with it. Such a state cannot be computed again, so it is never dropped."""
        return self.key.startswith(f"{ORIGIN}/")


@dataclass(frozen=True)
class Printed:
    """What kernels have printed: the last of the files that hold it, and the count of calls in all."""

    key: str = ""
    calls: int = 0
    has_twins: bool = optional(False)  # Whether each of those files has a twin.


@dataclass(frozen=True)
class PausedLaunch:
    """How far a launch had come when it was saved."""

    step: int  # -1 in the start. In a sweep, the index of the launch's first item.
    pass_number: int  # With host steps, that times 10^8, plus the number of a host step's operation.
    kernel: str  # Empty for one that Slicewise has made of Python functions.
    blocks: int  # 0 where a host step is between two launches.
    finished_blocks: int
    threads: dict[str, int]  # How many are paused at each line of the source.
    share: float | None = optional(None)  # An estimate of how much of it is done, if anything can be known.
    seconds_left: float | None = optional(None)  # Known once its share has grown between checkpoints.
    watched: tuple[float, float] | None = optional(None)  # Its first share, and the seconds of work since.

    def after(self, earlier: "PausedLaunch | None", seconds: float) -> "PausedLaunch":
        """With its time left, if `earlier` is the same launch so many seconds of work before."""
        if self.share is None:
            return self
        place = self.step, self.pass_number, self.kernel
        if not (earlier and earlier.watched and (earlier.step, earlier.pass_number, earlier.kernel) == place):
            return replace(self, watched=(self.share, 0.0))
        first, seconds = earlier.watched[0], earlier.watched[1] + seconds
        left = seconds * (1 - self.share) / (self.share - first) if self.share > first else None
        return replace(self, seconds_left=left, watched=(first, seconds))


@dataclass(frozen=True)
class Midstep:
    """A checkpoint within a step or an item. Of all that it holds, only the text counts before that has ended."""

    saved: SavedState
    place: PausedLaunch
    printed: Printed
    work: Span  # From the checkpoint that it follows, to where its job was to stop.
    form: str = ""  # If there is one, only a worker that has this too can go on from it.
    device: str = optional("")  # That which paused it, and so is sure to be able to go on.

    def overlaps(self, lanes: Span, work: Span) -> bool:
        return overlap(self.saved.lanes, lanes).size > 0 and overlap(self.work, work).size > 0


@dataclass(frozen=True)
class PendingRecords:
    """A file of records, in order, that wait for earlier ones. It has no key if there are none."""

    key: str = ""
    size: int = 0
    first: int = 0  # The position of its first record in the order of records.
    mark: int = 0  # The watermark when it was committed: no earlier record can still come.


@dataclass(frozen=True)
class ParkedFrames:
    """A file with chunks of the last slice's frames, which are yet to replace those of a slice that never counted."""

    key: str
    table: Table  # The frames once they have.


@dataclass(frozen=True)
class LaneProgress:
    """How far chains or a simulation have come."""

    groups: tuple[LaneGroup, ...]
    saves: tuple[SavedState, ...] = ()
    # Records that wait for lanes which are behind.
    held: PendingRecords = field(default_factory=PendingRecords)
    queue: tuple[PendingRecords, ...] = ()  # Committed, and not yet merged with `held`.
    frames: Table = field(default_factory=Table)
    # The step at which all lanes wait for the answer of `until`, or at which `finish` ended them.
    goal: int = 0
    finished_lanes: int = 0
    is_published: bool = False  # All is computed, and the state is in the public arrays.
    printed: Printed = optional(Printed())  # In whole steps.
    # By all lanes of chains, where the frontier may be another number. Read it through `Head.steps_taken`.
    steps_taken: int | None = optional(None)
    parked_frames: ParkedFrames | None = optional(None)


@dataclass(frozen=True)
class KnownPiece:
    """The first items, or the first steps of the first lanes, and what they gave. With no digest, there is none."""

    length: int = 0
    lanes: int = 0
    digest: str = ""


@dataclass(frozen=True)
class Failure:
    span: Span  # Items or steps.
    message: str
    lanes: Span | None = None
    printed: Printed = optional(Printed())  # With what the work printed before it failed.
    kinds: tuple[str, ...] = optional(())  # Those of the faults in the code, if such stopped the campaign.


@dataclass(frozen=True)
class Finding:
    """Why the results of a campaign that went on may be wrong."""

    kind: str
    message: str


@dataclass(frozen=True)
class Stall:
    """Why a campaign that should be advancing is not. Times are in seconds since 1970."""

    cause: str
    since: float
    tried: float  # When it was last found to be so.
    checkpoints: int | None  # How many there were, unless the store could not be read.


@dataclass(frozen=True)
class Event:
    time: float
    kind: str
    message: str
    device: str = ""
