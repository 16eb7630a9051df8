"""What a campaign is, as its head states it. Only extending it, or accepting new code, changes this."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class MapKind:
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
    open_ended: bool = False  # Then `steps` is only a limit, and progress is in lanes finished,
    expected: int = 0  # unless this says about how many steps each will take.
    yields: tuple[str, ...] = ()  # Of a generator: where each is, and the variables that it keeps.
    frames: tuple[str, ...] = ()
    frame_every: int = 0

    @property
    def counts_lanes(self) -> bool:
        return self.open_ended and not self.expected

    def credit(self, step: int) -> int:
        """How much of the progress a lane at `step` stands for. One that outlasts its estimate keeps one back."""
        return (
            step
            if not self.expected
            else self.expected
            if step == self.steps
            else min(step, self.expected - 1)
        )


@dataclass(frozen=True)
class Manifest:
    workload: str
    reference: str  # Where the workload was last found, and the folder of its imports: only a hint.
    folder: str
    params: dict[str, bool | int | float | str]
    inputs: dict[str, str]  # The type, shape and digest of each.
    version: str | None
    code: dict[str, str]  # A digest of each function and constant. It counts only without a version.
    axes: list[tuple[int, int, int]]  # The first item, the step and the length of each range.
    total: int
    totals: dict[str, str]
    columns: dict[str, str]
    shape: str = "sweep"
    stepping: Stepping | None = None
    maps: dict[str, MapKind] = field(default_factory=dict)
    # Named axes, in order, each with its coordinates, or None for the items of its range.
    coordinates: dict[str, list[int | float] | None] = field(default_factory=dict)
    until_every: int = 0

    def next_count(self, reached: int) -> int:
        """The next count of items or steps at which `until` is asked, or the end."""
        end, every = self.stepping.steps if self.stepping else self.total, self.until_every
        return min(end, (reached // every + 1) * every) if every else end

    def is_count(self, reached: int) -> bool:
        return bool(self.until_every) and reached % self.until_every == 0

    @property
    def unit(self) -> str:
        """What `total` counts. The steps of chains are those of all lanes together."""
        return "items" if not self.stepping else "lanes" if self.stepping.counts_lanes else "steps"
