"""What the steps share while they rewrite one kernel."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from ...addresses import Dimensions
from ...assembler import VOLTA
from ...flow import Graph
from ...syntax import Function, Label, Source, Statement, code
from ..runtime import MOST_CYCLES, call
from .in_step import InStep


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
    countdown: str  # The cost that is left before the next look at the clock, if the threads are in step.
    leader: str  # In a warp that is in step, a lane that is on its way back.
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
    spacing: int  # About how much a loop may cost between two looks at the clock.
    block: Dimensions
    syncs_grid: bool
    in_step: InStep | None = None
    has_same_barriers: bool = False  # Whether all threads that stay pass the same, in the same order.
    points: list[PausePoint] = field(default_factory=list)
    sites: list[Source | None] = field(default_factory=list)  # Those of printf, assert and trap, by number.
    functions: list[Function] = field(default_factory=list)  # Those that the rewriter adds.

    def __post_init__(self) -> None:
        self.prints = any(one.operation == "print" for one in self.kernel.instructions())
        self.trap_site = cache(self.add_site)  # Both forms have the same.

    @property
    def kernel(self) -> Function:
        return self.graph.function

    @property
    def barrier(self) -> str:
        """After a resume a warp's lanes may come one by one, which only `barrier` allows."""
        return "barrier" if self.architecture >= VOLTA else "bar"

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

    def look(
        self, resume: str, source: Source | None, cost: float, is_waiting: bool = False
    ) -> list[Statement]:
        """Pauses if the time is up, and else jumps to `resume`. `cost` is the most since the last look.

        Reading the time costs hundreds of cycles, and reading the count of cycles a few. So the time is read only when
        the slowest GPU could have reached the deadline, or when the count has jumped, as when the driver moves a warp.
        Lanes that run together read both together, and so agree. Threads that are in step must agree, so they count
        costs, and vote.
        """
        kernel, own = self.kernel, self.own
        due, late, left, gap, cycles = map(kernel.register, ("pred", "pred", "b32", "b32", "b64"))
        reading, counting = kernel.fresh("time"), kernel.fresh("cycles")
        pause = self.add_point(resume, source, is_waiting=is_waiting)
        self.graph.add(
            [
                Label(reading),
                *call(kernel, "time_left", own.control, result=left),
                *call(kernel, "next_look", left, result=own.next_look),
                *(call(kernel, "set_warps_look", own.block, own.next_look) if self.in_step else ()),
                *code(
                    f"setp.le.s32 {late}, {left}, 0; {self._vote(late)}; @{late} bra {pause}; bra {resume}"
                ),
            ]
        )
        # Threads that are in step come here too seldom to spend a register on it.
        by_cycles = call(kernel, "warps_look", own.block, result=own.next_look) if self.in_step else []
        by_cycles += code(f"""mov.u64 {cycles}, %clock64; cvt.u32.u64 {gap}, {cycles}
            sub.s32 {gap}, {own.next_look}, {gap}; setp.gt.u32 {due}, {gap}, {MOST_CYCLES}; {self._vote(due)}
            @{due} bra {reading}; bra {resume}""")
        if not self.in_step or cost >= self.spacing:
            return by_cycles
        self.graph.add([*code(f"{counting}:; mov.u32 {own.countdown}, {self.spacing - 1}"), *by_cycles])
        return code(f"""sub.s32 {own.countdown}, {own.countdown}, {int(cost)}; setp.lt.s32 {due}, {own.countdown}, 0
            @{due} bra {counting}; bra {resume}""")

    def _vote(self, predicate: str) -> str:
        """Makes it true in all threads that are in step, if it is in any."""
        if not self.in_step:
            return ""
        if self.in_step.is_block:
            return f"{self.barrier}.red.or.pred {predicate}, 0, {predicate}"
        return f"vote.sync.any.pred {predicate}, {predicate}, -1"

    def jump_if(self, label: str, function: str, *arguments: str | int, test: str = "ne") -> list[Statement]:
        """Calls the runtime, and compares its result with 0."""
        result, holds = self.kernel.register("b32"), self.kernel.register("pred")
        tail = code(f"setp.{test}.s32 {holds}, {result}, 0; @{holds} bra {label}")
        return call(self.kernel, function, *arguments, result=result) + tail
