"""Chains with values for their parameters, and the state that every lane has besides the user's."""

from dataclasses import dataclass
from typing import Any

from ...declaration.stepped import BoundStepped
from ...language.randomness import POSITION, SEED, SPARE

# Each lane also keeps where it is: 0 before its start, else its steps + 1, with the top bit set once it has
# finished. And it keeps these words of its own random stream: the first, or all if it holds on to the stream.
PLACE, DRAWS = "_place", "_draws"
FINISHED_BIT = 2**63
KEPT_WORDS = (POSITION, SPARE, SEED)

# The words of control that the host uses. kernel.py has those before them.
LAP = 8  # The steps of a lap, less one.
# From here, for each thread: its present lane plus one, and its steps between two reads of the clock.
THREADS = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundChains(BoundStepped):
    round: int  # 0 if a whole lane is one round.
    # About how many steps an open-ended lane takes. With 0, progress is counted in finished lanes.
    expected: int
    parts: tuple[Any, Any]  # The functions that start a lane and step it.
    yields: tuple[str, ...] = ()
    read_before_loops: frozenset[str] = frozenset()  # The parameters that a generator may keep.

    @property
    def total(self) -> int:
        return self.lanes * ((self.expected or 1) if self.open_ended else self.length)

    def stepping(self) -> dict[str, Any]:
        return super().stepping() | {"round": self.round, "expected": self.expected, "yields": self.yields}

    def start_functions(self) -> list[Any]:
        return [self.functions[0]]

    def step_functions(self) -> list[Any]:
        return [self.functions[-1]]

    def read_at_start(self) -> dict[str, str]:
        if not self.yields:
            return super().read_at_start()
        return dict.fromkeys(self.read_before_loops, str(self.functions[0].__name__))

    def has_thread_arrays(self) -> bool:
        return super().has_thread_arrays() or any(v.shape for name, v in self.state.items() if name[0] != "_")
