"""`Chains`: independent lanes that each carry state through a long loop."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .errors import WorkloadError
from .items import Items
from .stepped import BoundStepped, Stepped, Variable
from .workload import Given, check_function, given, given_count

MOST_LANES = 2**32
MOST_STEPS = 2**62
MOST_LANE_BYTES = 65_536
WINDOW_BYTES, WIDEST_WINDOW = 2**30, 2**22

# Each lane also keeps where it is: 0 before its start, else its steps + 1, with the top bit set once it has
# finished. And it keeps its position in its own random stream.
PLACE, DRAWS = "_place", "_draws"
FINISHED_BIT = 2**63


@dataclass(frozen=True, eq=False)
class Chains(Stepped):
    """For each lane, calls `start(lane, s, p, out)` once and then `step(lane, n, s, p, out)` for each step n.

    `s` is the lane's state: read and assign `s.NAME`. `finish(out)` ends the lane after the present call.

    Args:
        lanes: How many there are, or a function from `p` to that.
        steps: How many each takes, likewise. With None, each goes on until it finishes.
        round: Records are ordered by rounds of this many steps, then by lane. By default a lane is one round.

    It also takes `state`, `emits` and `check`, and what every shape does.
    """

    start: Callable[[Any, Any, Any, Any], object]
    step: Callable[[Any, Any, Any, Any, Any], object]
    _: KW_ONLY
    lanes: Given[int]
    steps: Given[int | None] = None
    round: Given[int | None] = None

    def __post_init__(self) -> None:
        check_function("The first argument of Chains", self.start, "lane, s, p, out")
        check_function("The second argument of Chains", self.step, "lane, step, s, p, out")
        super().__post_init__()

    def _anchor(self) -> object:
        return self.step

    def _bind(self, p: Any, common: dict[str, Any]) -> "BoundChains":
        state = self._variables(p) | dict.fromkeys((PLACE, DRAWS), Variable(np.dtype(np.uint64), ()))
        if (size := sum(variable.nbytes for variable in state.values())) > MOST_LANE_BYTES:
            raise WorkloadError(
                f"A lane's state is {size:,} bytes, and the limit is {MOST_LANE_BYTES:,}. "
                "Large arrays belong in a Simulation."
            )
        lanes = given_count("lanes", self.lanes, p, MOST_LANES)
        steps, round_steps = given("steps", self.steps, p), given("round", self.round, p)
        round_steps = 0 if round_steps is None else given_count("round", round_steps, p, MOST_STEPS)
        # A record's place in the order, round * lanes + lane, must fit in a word.
        most = min(MOST_STEPS, (round_steps or MOST_STEPS) * (2**63 // lanes))
        return BoundChains(
            **common,
            functions=(self.start, self.step),
            items=Items.of(range(lanes)),
            state=state,
            lanes=lanes,
            steps=most if steps is None else given_count("steps", steps, p, most),
            window=min(lanes, WIDEST_WINDOW, WINDOW_BYTES // size),
            round=round_steps,
            open_ended=steps is None,
        )


@dataclass(frozen=True, eq=False)
class BoundChains(BoundStepped):
    shape = "chains"

    round: int  # 0 if a whole lane is one round.
    open_ended: bool  # Then `steps` is only the limit, and progress is in lanes finished.
