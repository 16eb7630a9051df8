"""What the steps share while they rewrite one kernel."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..flow import Graph
from ..syntax import Function, Label, Source, Statement, code
from .runtime import call

CYCLES_SHIFT = 2  # No GPU at work runs fewer than a quarter of a cycle in a nanosecond.
MOST_CYCLES = 2**20


class PausePoint(NamedTuple):
    pause: str  # The block that a thread jumps to, to pause.
    resume: str  # The block at which it goes on.
    source: Source | None
    gathers: bool = False  # Whether threads wait for each other there.
    is_waiting: bool = False  # Whether it ends a turn of a loop that may wait for another thread.


class OwnRegisters(NamedTuple):
    """Each launch gives these their values afresh, so they are never saved."""

    control: str
    block: str  # The address of the runtime's `Block`.
    number: str  # The user's block, counted through the whole grid.
    next_look: str  # The count of cycles at which to read the real time again.
    place: str  # The number of the pause point that the thread is on its way back to, or 0.
    arrivals: str  # How many threads came to the last barrier.
    countdown: str  # How many more barriers come before the next look at the clock.
    clock_offset: str

    @classmethod
    def of(cls, kernel: Function) -> "OwnRegisters":
        wide = ("control", "block", "number", "clock_offset")
        return cls(*(kernel.register("b64" if name in wide else "b32", name) for name in cls._fields))


@dataclass
class Context:
    graph: Graph
    own: OwnRegisters
    architecture: int
    spacing: int  # About how many instructions a loop may run between two looks at the clock.
    points: list[PausePoint]
    sites: list[Source | None]  # Those of printf, assert and trap, by number.
    syncs_grid: bool = False
    functions: list[Function] = field(default_factory=list)  # Those that the rewriter adds.

    @property
    def kernel(self) -> Function:
        return self.graph.function

    def add_point(
        self, resume: str, source: Source | None, gathers: bool = False, is_waiting: bool = False
    ) -> str:
        """Returns the label to jump to."""
        point = PausePoint(self.kernel.fresh("pause"), resume, source, gathers, is_waiting)
        self.points.append(point)
        self.graph.add(code(f"{point.pause}:; ret"))
        return point.pause

    def add_site(self, source: Source | None) -> int:
        self.sites.append(source)
        return len(self.sites) - 1

    def is_late(self) -> tuple[str, list[Statement]]:
        """A predicate, and the code that sets it. Lanes that run together read the time together, and so agree."""
        late, left = self.kernel.register("pred"), self.kernel.register("b32")
        cycles, next_look = self.kernel.register("b32"), self.own.next_look
        return late, call(self.kernel, "time_left", self.own.control, result=left) + code(f"""
            setp.le.s32 {late}, {left}, 0
            shr.s32 {left}, {left}, {CYCLES_SHIFT}; min.s32 {left}, {left}, {MOST_CYCLES}
            mov.u32 {cycles}, %clock; add.s32 {next_look}, {cycles}, {left}""")

    def look(self, resume: str, source: Source | None, is_waiting: bool = False) -> list[Statement]:
        """Pauses if the time is up, and else jumps to `resume`.

        Reading the time costs hundreds of cycles, and reading the count of cycles a few. So the time is read only when
        the slowest GPU could have reached the deadline, or when the count has jumped, as when the driver moves a warp.
        """
        due, gap, check = self.kernel.register("pred"), self.kernel.register("b32"), self.kernel.fresh("time")
        late, test = self.is_late()
        pause = self.add_point(resume, source, is_waiting=is_waiting)
        self.graph.add([Label(check), *test, *code(f"@{late} bra {pause}; bra {resume}")])
        return code(f"""mov.u32 {gap}, %clock; sub.s32 {gap}, {self.own.next_look}, {gap}
            setp.gt.u32 {due}, {gap}, {MOST_CYCLES}; @{due} bra {check}; bra {resume}""")

    def jump_if(self, label: str, function: str, *arguments: str | int, test: str = "ne") -> list[Statement]:
        """Calls the runtime, and compares its result with 0."""
        result, holds = self.kernel.register("b32"), self.kernel.register("pred")
        tail = code(f"setp.{test}.s32 {holds}, {result}, 0; @{holds} bra {label}")
        return call(self.kernel, function, *arguments, result=result) + tail
