"""What a campaign is, as its head states it. Only extending it, or accepting new code, changes this."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self

from .entries import optional

STORED = "<in the store>"  # How the `reference` begins if the store holds the workload itself.


@dataclass(frozen=True)
class MapSpec:
    """A total that is an array. Its cells count multiples of `resolution`, or with None are integers."""

    shape: tuple[int, ...]
    resolution: float | None


@dataclass(frozen=True)
class Stepping:
    """What chains and simulations declare besides. A simulation is one lane."""

    lanes: int
    steps: int
    state: dict[str, tuple[str, tuple[int, ...]]]  # The type of each variable, and its shape in one lane.
    round: int = 0  # The steps in a round of records, or 0 for all.
    open_ended: bool = False  # Lanes run until they finish, and `steps` is only a limit.
    # About how many steps such a lane takes. With 0, progress is counted in finished lanes.
    expected: int = 0
    yields: tuple[str, ...] = ()  # Of a generator: where each is, and the variables that it keeps.
    frames: tuple[str, ...] = ()
    frame_every: int = 0
    has_kernel_passes: bool = optional(False)
    # The variables whose last axis is the bytes of one element, with its type as in the header of a .npy file.
    element_types: tuple[tuple[str, str], ...] = optional(())

    @property
    def counts_lanes(self) -> bool:
        return self.open_ended and not self.expected

    def credit(self, step: int) -> int:
        """How much of the progress a lane at `step` stands for. One that outlasts its estimate keeps one back."""
        if not self.expected:
            return step
        return self.expected if step == self.steps else min(step, self.expected - 1)


@dataclass(frozen=True)
class Origin:
    """The checkpoint of another campaign at which a fork began."""

    store: str  # Where that campaign was at the time. Nothing reads it there again.
    campaign: str  # Its id.
    step: int
    params: dict[str, bool | int | float | str]
    finished_lanes: int = 0


@dataclass(frozen=True)
class Manifest(ABC):
    """Its subclasses are the ways in which a shape can be stored. Each says what shared code needs to know."""

    owner: ClassVar[str]  # What a `Min` or `Max` names beside its value.
    has_independent_items: ClassVar[bool] = False  # Any span can be computed again by itself.
    has_main: ClassVar[bool] = False  # It is a whole program, and its checkpoints hold its code.
    is_divisible: ClassVar[bool] = True  # Several devices can share the work.
    # The dimensions that arrays of state have before their own.
    lane_dimensions: ClassVar[tuple[str, ...]] = ()

    workload: str
    reference: str  # Where the workload was last found, and the folder of its imports: only a hint.
    folder: str
    params: dict[str, bool | int | float | str]
    inputs: dict[str, str]  # The type, shape and digest of each.
    version: str | None
    code: dict[str, str]  # A digest of each function and constant. It counts only without a version.
    axes: list[tuple[int, int, int]]  # The first item, the step and the length of each range.
    total: int  # 0 also for a simulation with no limit to its steps.
    totals: dict[str, str]
    columns: dict[str, str]
    shape: str = "sweep"
    stepping: Stepping | None = None  # As stored. Read it through `extent`.
    maps: dict[str, MapSpec] = field(default_factory=dict)
    # Named axes, in order, each with its coordinates, or None for the items of its range.
    coordinates: dict[str, list[int | float] | None] = field(default_factory=dict)
    until_every: int = 0
    # The parameters that `__post_init__` converts, as they were given.
    given: dict[str, bool | int | float | str] = field(default_factory=dict)
    origin: Origin | None = optional(None)  # Of a fork, whose `total` counts only the work after it.
    # The declared dimensions of arrays, and the coordinates of dimensions. Any run may change them.
    dims: tuple[tuple[str, tuple[str, ...]], ...] = optional(())
    coords: tuple[tuple[str, tuple[int | float, ...]], ...] = optional(())
    has_frame_steps: bool = optional(False)  # As a public array. A store gains it when it is next run.
    loop_form: int = optional(1)  # Format 2 wrote this. Nothing reads it.
    # The format in which the campaign began, with 2 also for 1. It may go on with what is refused since.
    first_format: int = optional(2)

    @property
    @abstractmethod
    def unit(self) -> str:
        """What `total` counts. The steps of chains are those of all lanes together."""

    @property
    @abstractmethod
    def extent(self) -> Stepping:
        """The lanes, steps, state and frames. A sweep's items count as the steps of one lane that has no state."""

    @property
    def is_workload_stored(self) -> bool:
        return self.reference.startswith(STORED)

    @property
    def first_step(self) -> int:
        return self.origin.step if self.origin else 0

    def forked_at(self, origin: Origin | None) -> Self:
        """This manifest of a whole campaign, as that of the part after `origin`."""
        if not origin:
            return self
        before = self.work_in(range(origin.step), self.extent.lanes, origin.finished_lanes)
        return replace(self, origin=origin, total=self.total and self.total - before)

    def work_in(self, done: range, lanes: int, finished_lanes: int) -> int:
        """How much of `total` it is to take so many lanes through `done`."""
        extent = self.extent
        if extent.counts_lanes:
            return finished_lanes
        return lanes * (extent.credit(done.stop) - extent.credit(done.start))

    def next_until(self, reached: int) -> int:
        """The next count of items or steps at which `until` is asked, or the end."""
        end, every = self.extent.steps, self.until_every
        return min(end, (reached // every + 1) * every) if every else end

    def is_count(self, reached: int) -> bool:
        return bool(self.until_every) and reached % self.until_every == 0


@dataclass(frozen=True)
class SweepManifest(Manifest):
    shape: Literal["sweep"] = "sweep"
    owner, has_independent_items = "item", True

    @property
    def unit(self) -> str:
        return "items"

    @property
    def extent(self) -> Stepping:
        return Stepping(lanes=1, steps=self.total, state={})


@dataclass(frozen=True)
class SteppedManifest(Manifest):
    @property
    def unit(self) -> str:
        return "lanes" if self.extent.counts_lanes else "steps"

    @property
    def extent(self) -> Stepping:
        assert self.stepping
        return self.stepping


@dataclass(frozen=True)
class ChainsManifest(SteppedManifest):
    shape: Literal["chains"] = "chains"
    owner, lane_dimensions = "lane", ("lane",)


@dataclass(frozen=True)
class SimulationManifest(SteppedManifest):
    shape: Literal["simulation"] = "simulation"
    owner, is_divisible = "step", False


@dataclass(frozen=True)
class ProgramManifest(Manifest):
    """Its whole run is one step of one lane."""

    shape: Literal["program"] = "program"
    owner, is_divisible, has_main = "launch", False, True

    @property
    def unit(self) -> str:
        return "launches"

    @property
    def extent(self) -> Stepping:
        return Stepping(lanes=1, steps=1, state={})

    def work_in(self, done: range, lanes: int, finished_lanes: int) -> int:
        return 0  # Its worker counts the launches.


MANIFESTS = {
    "sweep": SweepManifest,
    "chains": ChainsManifest,
    "simulation": SimulationManifest,
    "program": ProgramManifest,
}
