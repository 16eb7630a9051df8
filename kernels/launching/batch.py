"""What a device reports of its launches. These cross from the worker, so they need no Numba."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ..errors import Note
from ..language.totals import Parts

BATCH_SECONDS, BATCH_BYTES = 0.2, 4 * 2**20  # A batch is sent once it has either.
ORDER = "_order"  # The records of chains come with this column too: round * lanes + lane.


@dataclass(frozen=True)
class SlowTile:
    """A tile, or a step with host passes, that alone outlasted the launch budget."""

    indices: range
    seconds: float


@dataclass(frozen=True)
class Batch:
    """The results of a few consecutive launches."""

    done: range  # Items, or steps that every lane on the device has taken.
    totals: Parts
    records: list[dict[str, NDArray[Any]]]  # Blocks of rows, in order, each by column.
    launches: list[tuple[int, int]]  # When each began and ended, in nanoseconds on the device's clock.
    slow: SlowTile | None
    frames: list[dict[str, NDArray[Any]]] = field(default_factory=list)
    finished_lanes: int = 0
    is_hit: bool = False  # Its last item or step called `finish`.
    hertz: float = 0.0  # The clock rate of a GPU's multiprocessors meanwhile.
    text: list[dict[str, NDArray[Any]]] = field(default_factory=list)  # Calls of printf, as they arrived.
    paused: dict[str, Any] | None = None  # The job ends within a launch: the fields of a `PausedLaunch`.
    # Of a kernel that pauses: the most seconds that the work in hand took after a deadline.
    drain: float = 0.0
    notes: tuple[Note, ...] = ()  # On the kernels that a program or a host step has first launched.

    # Of a whole program.
    output: list[tuple[int, bytes]] = field(default_factory=list)  # What it wrote to streams 1 and 2.
    work: int = 0  # How many of its launches have ended.

    @property
    def nbytes(self) -> int:
        arrays = (one for block in (*self.records, *self.frames, *self.text) for one in block.values())
        return sum(one.nbytes for one in arrays) + sum(len(text) for _, text in self.output)
