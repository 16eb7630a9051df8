"""The head: the one small file that says what a store holds. It changes only by compare-and-swap."""

import json
import time
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple

from .manifest import Manifest
from .timeline import Timeline

FORMAT = 1
MOST_EVENTS = 50

Parts = dict[str, list[int]]


class Span(NamedTuple):
    """The items, lanes or steps at the indices from `start` up to `stop`."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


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


Value = int | float | list[int] | Best | Ranking | None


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


@dataclass(frozen=True)
class Claim:
    """One device's seat at the campaign, and the work reserved for it."""

    token: str
    owner: Owner
    device: str
    expires: float
    spans: tuple[Span, ...] = ()
    rate: float = 0.0  # Work a second, or 0 before the first slice.
    relieved: bool = False  # Another process has taken over the device, so this one should stop.


@dataclass(frozen=True)
class Parked:
    """A finished slice that waits in a file of its own for the work before it."""

    span: Span
    key: str
    kind: str
    reason: str = ""  # Why the campaign ends with this slice, if it gets so far.


class Group(NamedTuple):
    """Neighbouring lanes that have all reached one step."""

    lanes: Span
    step: int


@dataclass(frozen=True)
class Saved:
    """A folder with the state of some lanes at one step."""

    lanes: Span
    step: int
    key: str


@dataclass(frozen=True)
class Held:
    """A file of records that wait for those before them, in order. It has no key if there are none."""

    key: str = ""
    size: int = 0
    first: int = 0  # The place of its first record in the order.
    mark: int = 0  # When it was committed, nothing could come any more before the records up to this place.


@dataclass(frozen=True)
class Carried:
    """How far chains or a simulation have come."""

    groups: tuple[Group, ...]
    saves: tuple[Saved, ...] = ()
    held: Held = Held()
    queue: tuple[Held, ...] = ()  # Committed, and not yet merged with `held`.
    frames: Table = field(default_factory=Table)
    goal: int = 0  # With an `until`, the step at which all lanes wait for its answer.
    finished_lanes: int = 0
    is_published: bool = False  # All is computed, and the state is in the public face.


@dataclass(frozen=True)
class Failure:
    span: Span  # Items or steps.
    message: str
    lanes: Span | None = None


@dataclass(frozen=True)
class Event:
    time: float
    kind: str
    message: str
    device: str = ""


@dataclass(frozen=True)
class Head:
    # The fields' names, here and in all that it holds, are the stored keys. One that is not known must not be dropped.
    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    manifest: Manifest
    created: float
    created_by: str

    # In a sweep, all items below the frontier are finished, and the next four describe exactly those.
    # In the other shapes it counts the work in all groups, and only the table can be behind it.
    frontier: int
    parts: Parts
    totals: dict[str, Value]
    summary: dict[str, Any] = field(default_factory=dict)
    table: Table = field(default_factory=Table)

    maps: Maps = Maps()

    carried: Carried | None = None

    reason: str = ""  # Why it ended early, if it has.
    horizon: int = 0  # This item fails, which matters only if the frontier gets there.
    parked: tuple[Parked, ...] = ()
    claims: tuple[Claim, ...] = ()
    failure: Failure | None = None
    paused: bool = False
    settings: dict[str, tuple[int, Any]] = field(
        default_factory=dict
    )  # By name: the number of the change, and its value.

    checkpoints: int = 0
    checkpointed: float | None = None
    kinds: dict[str, int] = field(
        default_factory=dict
    )  # How much of the finished work each kind of device did.
    launch_limits: dict[str, float] = field(default_factory=dict)  # By device, after watchdog kills.
    resets: tuple[float, ...] = ()  # When a GPU was last reset, the latest few times.
    events: tuple[Event, ...] = ()
    event_counts: dict[str, int] = field(default_factory=dict)  # By kind, the forgotten ones included.
    timeline: Timeline = field(default_factory=Timeline)
    format: int = FORMAT

    @property
    def done(self) -> int:
        return self.frontier + sum(parked.span.size for parked in self.parked)

    @property
    def finished(self) -> bool:
        return self.carried.is_published if self.carried else self.frontier == self.end

    @property
    def end(self) -> int:
        """Of the items of a sweep that are worth computing now."""
        if self.reason:
            return self.frontier
        ends = [self.horizon, *(parked.span.stop for parked in self.parked if parked.reason)]
        return min([self.manifest.total, *(end for end in ends if end > self.frontier)])

    def noting(self, kind: str, message: str, device: str = "") -> "Head":
        events = (*self.events, Event(time.time(), kind, message[:1000], device))[-MOST_EVENTS:]
        return replace(
            self, events=events, event_counts={**self.event_counts, kind: self.event_counts.get(kind, 0) + 1}
        )


def encode(head: Head) -> bytes:
    # Python's own JSON keeps integers of any size, NaN and the infinities.
    return json.dumps(_adapter().dump_python(head), separators=(",", ":")).encode()


def decode(fields: Any) -> Head:
    """Raises ValueError, with the keys that are unknown, missing or of another type."""
    from pydantic import ValidationError

    try:
        return _adapter().validate_python(fields)
    except ValidationError as error:
        raise ValueError(", ".join(".".join(map(str, one["loc"])) for one in error.errors())) from None


@cache
def _adapter() -> Any:
    from pydantic import TypeAdapter  # `--help` can do without its tenth of a second.

    return TypeAdapter(Head)
