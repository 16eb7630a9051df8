"""The head: the one small file that says what a store holds. It changes only by compare-and-swap."""

import json
import time
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple

from .entries import (
    Claim,
    Event,
    Failure,
    Finding,
    KnownPiece,
    LaneGroup,
    LaneProgress,
    Maps,
    Midstep,
    ParkedSlice,
    Parts,
    PausedLaunch,
    Printed,
    Stall,
    Table,
    Value,
    optional,
)
from .manifest import ChainsManifest, Manifest, ProgramManifest, SimulationManifest, SweepManifest
from .spans import Span, merge
from .timeline import Timeline

FORMAT = 3
MOST_EVENTS = 50
OLD_FINDINGS = ("check", "doubt", "not deterministic", "new kind")

Outcome = Literal["done", "failed", "unfinished"]


class Amount(NamedTuple):
    """The work that the results are of. `total` is that and what is thought to be left."""

    done: int
    total: int
    unit: str


@dataclass(frozen=True)
class Head(ABC):
    """Progress is a frontier among items in a `SweepHead`, and a step for each lane in a `SteppedHead`."""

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

    maps: Maps = field(default_factory=Maps)
    carried: LaneProgress | None = None  # As stored. Read it through `lane_progress`.

    reason: str = ""  # Why it ended early, if it has.
    horizon: int = 0  # This item fails, which matters only if the frontier gets there.
    parked: tuple[ParkedSlice, ...] = ()
    claims: tuple[Claim, ...] = ()
    failure: Failure | None = None
    paused: bool = False
    # What `slicewise set` has given, by name: the number of the change, and the value.
    settings: dict[str, tuple[int, Any]] = field(default_factory=dict)

    checkpoints: int = 0
    checkpointed: float | None = None
    kinds: dict[str, int] = field(default_factory=dict)  # The finished work of each kind of device.
    launch_limits: dict[str, float] = field(default_factory=dict)  # By device, after watchdog kills.
    resets: tuple[float, ...] = ()  # When a GPU was last reset, the latest few times.
    events: tuple[Event, ...] = ()
    event_counts: dict[str, int] = field(default_factory=dict)  # By kind, the forgotten ones included.
    timeline: Timeline = field(default_factory=Timeline)
    format: int = FORMAT
    id: str = ""  # Drawn when the store is made. Read it through `campaign`.
    known_pieces: dict[str, KnownPiece] = field(default_factory=dict)  # By kind of device.
    stall: Stall | None = optional(None)  # Read it through `stall_of`, since a full disk keeps it out.
    midsteps: tuple[Midstep, ...] = optional(())  # The last two of each piece of work, the later first.
    # Where a sweep once ended within a span of its kernel. That span is always computed in pieces that end there.
    cuts: tuple[int, ...] = optional(())
    findings: tuple[Finding, ...] = optional(())  # Unlike events, they are never forgotten.
    # A campaign that was begun in format 1 or 2 goes on after a fault is found in its code.
    stops_at_faults: bool = optional(False)
    runs_kept_code: bool = optional(False)  # Its last run did, since the workload had been edited.
    batches_frames: bool = optional(False)  # Small frames share files. In formats 1 and 2 each has its own.

    @property
    def campaign(self) -> str:
        """What tells this campaign from any other that is made at the same place. Format 1 drew no id."""
        return self.id or repr(self.created)

    @property
    def done(self) -> int:
        return self.frontier + sum(parked.span.size for parked in self.parked)

    @property
    def outcome(self) -> Outcome:
        if self.failure and (self.failure.kinds or not self.finished):
            return "failed"
        return "done" if self.finished else "unfinished"

    @property
    def steps_taken(self) -> int | None:
        """By all lanes, since any origin. None if some have finished, and their steps are yet to be counted."""
        progress, first = self.lane_progress, self.manifest.first_step
        at_most = sum(group.lanes.size * (group.step - first) for group in progress.groups)
        return progress.steps_taken if at_most and progress.finished_lanes else at_most

    @property
    def amount(self) -> Amount:
        manifest = self.manifest
        if manifest.unit != "steps":
            return Amount(self.frontier, manifest.total, manifest.unit)
        if (taken := self.steps_taken) is not None:
            return Amount(taken, taken + manifest.total - self.frontier, "steps")
        before = manifest.origin.finished_lanes if manifest.origin else 0
        return Amount(self.lane_progress.finished_lanes - before, manifest.extent.lanes - before, "lanes")

    @property
    def paused_launch(self) -> PausedLaunch | None:
        return next((midstep.place for midstep in self.midsteps), None)

    @property
    def printed(self) -> Printed:
        """All the text so far, even that of a step which has not ended."""
        if self.failure and self.failure.printed.key:
            return self.failure.printed
        return (self.midsteps or [self.lane_progress])[0].printed

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @property
    @abstractmethod
    def lane_progress(self) -> LaneProgress:
        """The lanes, with their saves, pending records and frames. A sweep has none of these."""

    @abstractmethod
    def covers_work_once(self) -> bool:
        """Whether nothing is finished or claimed twice, and the devices' counts add up to what is finished."""

    def begun(self) -> "Head":
        """This new head, with the progress of a campaign that has done nothing yet."""
        return self

    def unpublished(self) -> "Head":
        """With its final state still to be written to the public arrays."""
        return self

    @property
    def end(self) -> int:
        """Of the items of a sweep that are worth computing now."""
        if self.reason:
            return self.frontier
        ends = [self.horizon, *(parked.span.stop for parked in self.parked if parked.reason)]
        return min([self.manifest.total, *(end for end in ends if end > self.frontier)])

    def with_old_findings(self) -> "Head":
        """Formats 1 and 2 kept those only in the history."""
        if self.format > 2:
            return self
        old = [Finding(one.kind, one.message) for one in self.events if one.kind in OLD_FINDINGS]
        return replace(self, findings=tuple(dict.fromkeys([*self.findings, *old])))

    def without_midsteps(self, lanes: Span, work: Span) -> "Head":
        return replace(self, midsteps=tuple(one for one in self.midsteps if not one.overlaps(lanes, work)))

    def noting(self, kind: str, message: str, device: str = "") -> "Head":
        events = (*self.events, Event(time.time(), kind, message[:1000], device))[-MOST_EVENTS:]
        return replace(
            self, events=events, event_counts={**self.event_counts, kind: self.event_counts.get(kind, 0) + 1}
        )


@dataclass(frozen=True)
class SweepHead(Head):
    manifest: SweepManifest
    text: Printed = optional(Printed())  # That of the items below the frontier.

    @property
    def printed(self) -> Printed:
        return self.text

    @property
    def finished(self) -> bool:
        return self.frontier == self.end

    @property
    def lane_progress(self) -> LaneProgress:
        return LaneProgress(groups=())

    def covers_work_once(self) -> bool:
        spans = [Span(0, self.frontier), *(parked.span for parked in self.parked)]
        spans += [span for claim in self.claims for span in claim.spans]
        edges = [*sorted(spans), Span(self.manifest.total, self.manifest.total)]
        return all(a.stop <= b.start for a, b in pairwise(edges)) and sum(self.kinds.values()) == self.done


@dataclass(frozen=True)
class SteppedHead(Head):
    manifest: ChainsManifest | SimulationManifest

    @property
    def finished(self) -> bool:
        return self.lane_progress.is_published

    @property
    def lane_progress(self) -> LaneProgress:
        assert self.carried
        return self.carried

    def covers_work_once(self) -> bool:
        extent, groups = self.manifest.extent, self.lane_progress.groups
        before = extent.credit(self.manifest.first_step)
        steps = sum(group.lanes.size * (extent.credit(group.step) - before) for group in groups)
        has_each_lane = merge(group.lanes for group in groups) == (Span(0, extent.lanes),)
        return (
            has_each_lane
            and sum(self.kinds.values()) == self.done
            and (steps == self.done or extent.counts_lanes)
        )

    def begun(self) -> Head:
        manifest = self.manifest
        everyone = LaneGroup(Span(0, manifest.extent.lanes), manifest.first_step)
        goal = manifest.until_every and manifest.next_until(manifest.first_step)
        finished_lanes = manifest.origin.finished_lanes if manifest.origin else 0
        return replace(self, carried=LaneProgress((everyone,), goal=goal, finished_lanes=finished_lanes))

    def unpublished(self) -> Head:
        return replace(self, carried=replace(self.lane_progress, is_published=False))


@dataclass(frozen=True)
class ProgramHead(Head):
    """Until the program has ended, all its progress is in `midsteps`, whose `step` counts its launches."""

    manifest: ProgramManifest
    has_ended: bool = False
    text: Printed = optional(Printed())  # Once it has.

    @property
    def amount(self) -> Amount:
        return Amount(self.midsteps[0].place.step if self.midsteps else self.frontier, 0, self.manifest.unit)

    @property
    def paused_launch(self) -> PausedLaunch | None:
        return next((midstep.place for midstep in self.midsteps[:1] if midstep.place.kernel), None)

    @property
    def finished(self) -> bool:
        return self.has_ended

    @property
    def lane_progress(self) -> LaneProgress:
        return LaneProgress(groups=(), printed=self.text)

    def covers_work_once(self) -> bool:
        return sum(len(claim.spans) for claim in self.claims) <= 1


HEADS: dict[str, type[Head]] = {
    "sweep": SweepHead,
    "chains": SteppedHead,
    "simulation": SteppedHead,
    "program": ProgramHead,
}


def new_head(manifest: Manifest, created_by: str, parts: Parts, totals: dict[str, Value]) -> Head:
    head = HEADS[manifest.shape](manifest, time.time(), created_by, 0, parts, totals, id=uuid.uuid4().hex)
    return replace(head, stops_at_faults=True, batches_frames=True).begun()


def encode(head: Head) -> bytes:
    # A store keeps its format until it is next run, so that reading or pausing one does not rewrite it.
    later = {"id": True, "known_pieces": True, "manifest": {"given"}} if head.format == 1 else None
    fields = _adapter(type(head)).dump_python(head, exclude=later)
    # Python's own JSON keeps integers of any size, NaN and the infinities.
    return json.dumps(fields, separators=(",", ":")).encode()


def decode(fields: Any) -> Head:
    """Raises ValueError, with the keys that are unknown, missing or of another type."""
    from pydantic import ValidationError

    if (shape := fields["manifest"].get("shape")) not in HEADS:
        raise ValueError(f"the shape {shape}")
    try:
        return _adapter(HEADS[shape]).validate_python(fields)
    except ValidationError as error:
        raise ValueError(", ".join(".".join(map(str, one["loc"])) for one in error.errors())) from None


@cache
def _adapter(head_type: type[Head]) -> Any:
    from pydantic import TypeAdapter  # `--help` can do without its tenth of a second.

    return TypeAdapter(head_type)
