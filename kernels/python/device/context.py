"""How compiled code holds `out`.

`out.NAME` is a `ThreadContext` in a wrapper whose *class* knows the total's place. So the output functions are resolved
while compiling, and once all is inlined a thread's totals are plain registers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

DeviceFunction = Callable[[Any, Any], None]  # Compiled code, mostly of a context and one more argument.


class ThreadContext(NamedTuple):
    """Never return one from a function: CUDA 13.0's optimiser may then put zeros in its fields."""

    own: Any  # This call's words: its random stream, then those below.
    cells: Any  # This thread's running totals.
    counters: Any  # This block's running totals.
    results: Any  # The launch's result buffer.
    rows: Any  # The address of the buffer for records.
    capacity: Any  # How many records it holds.


EMITS = 4  # How many records this call has emitted.
FULL = 5  # Whether one of them found the buffer half full.
FINISHING = 6
OWNER = 7  # The index of the item, lane or step, which a Min or Max remembers.
KEY = 8  # The place of its records in their order.
LEFT = 9  # How many more steps a lane may take before it must pause.
LAST = 10  # The last of those steps.
MAPS = 11  # The address from which the maps' offsets count.
HELD = 12  # The steps that are held back from those, for the time of a loop in a generator.
SPARE = 13  # The turns of that loop beyond `LAST`.
LATE = 14  # The number of a late check that a step of a lane has failed, or 0.
HAS_MORE = 15  # Whether another step may follow this one.
OWN_WORDS = 16


def begin_call(ctx: Any, owner: Any, key: Any) -> None:
    """Say whose results the next call of the user's function gives."""
    ctx.own[OWNER], ctx.own[KEY], ctx.own[EMITS] = owner, key, 0


def is_out(numba_type: Any) -> bool:
    return hasattr(getattr(numba_type, "instance_class", None), "_is_out")


def in_sequence(steps: Sequence[DeviceFunction]) -> DeviceFunction:
    """One function that calls each of `steps`. Numba cannot loop over different functions."""

    def nothing(ctx: Any, given: Any) -> None:
        pass

    if len(steps) < 2:
        return steps[0] if steps else nothing
    first, second = in_sequence(steps[: len(steps) // 2]), in_sequence(steps[len(steps) // 2 :])

    def both(ctx: Any, given: Any) -> None:
        first(ctx, given)
        second(ctx, given)

    return both
