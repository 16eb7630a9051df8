"""A simulation with values for its parameters, and the numbering of its passes over all steps."""

from dataclasses import dataclass
from typing import Any

from ...declaration.items import Items
from ...declaration.stepped import BoundStepped
from ...source.canonical import digest_of

# These divide a random stream's 64-bit position among step, pass and draw, and so are part of the format.
MOST_STEPS, PASSES_PER_STEP, MOST_DRAWS = 2**40 - 1, 64, 2**18


@dataclass(frozen=True)
class BoundPass:
    function: Any
    indices: Items | None  # None for a host pass.
    every: int  # 0 for a pass of the start.


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundSimulation(BoundStepped):
    """Pass k of step n has the *pass index* `(n + 1) * PASSES_PER_STEP + k`, with the start's passes counted first."""

    passes: tuple[BoundPass, ...]
    frames: tuple[str, ...]
    frame_every: int

    def stepping(self) -> dict[str, Any]:
        return super().stepping() | {"frames": self.frames, "frame_every": self.frame_every}

    def declared_code(self) -> dict[str, str]:
        passes = [
            (one.function.__name__, one.indices and (one.indices.axes, one.indices.nested), one.every)
            for one in self.passes
        ]
        return super().declared_code() | {"passes": digest_of((passes, sorted(self.step_totals.items())))}


def first_pass(step: int) -> int:
    """Where the work of `step` begins. The start belongs to step 0."""
    return (step + 1) * PASSES_PER_STEP if step else 0


def next_due_pass(pass_index: Any, every: Any, limit: Any = 2**62) -> Any:
    """The first pass index from `pass_index` on at which a pass runs, or `limit`. Compiled code calls this too."""
    while pass_index < limit:
        completed, k = pass_index // PASSES_PER_STEP, pass_index % PASSES_PER_STEP
        if k >= len(every):
            pass_index += PASSES_PER_STEP - k
        elif (every[k] == 0) == (completed == 0) and (every[k] <= 1 or completed % every[k] == 0):
            return pass_index
        else:
            pass_index += 1
    return limit
