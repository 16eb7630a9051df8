"""How compiled code holds `out`.

`out.NAME` is a `Frame` in a wrapper whose *class* knows the total's place. So the verbs are resolved
while compiling, and once all is inlined a thread's totals are plain registers.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

WORD, WORDS = types.uint64, types.CPointer(types.uint64)


class Frame(NamedTuple):
    """Never return one from a function: CUDA 13.0's optimiser may then put zeros in its fields."""

    own: Any  # This call's words: its random stream, then those below.
    cells: Any  # This thread's running totals.
    counters: Any  # This block's.
    ledger: Any
    rows: Any  # The address of the buffer for records,
    capacity: Any  # and how many it holds.


EMITS = 4  # How many records this call has emitted.
FULL = 5  # Whether one of them found the buffer half full.
FINISHING = 6
OWNER = 7  # The index of the item, lane or step, which a Min or Max remembers.
KEY = 8  # The place of its records in their order.
LEFT = 9  # A lane's steps after this one before it must pause,
LAST = 10  # and the last of them.
MAPS = 11  # The address from which the maps' offsets count.
OWN_WORDS = 12

_WORD_ARRAY = types.Array(WORD, 1, "C")
FRAME = types.NamedTuple(
    [_WORD_ARRAY, _WORD_ARRAY, types.Array(types.uint32, 1, "C"), WORDS, WORD, WORD], Frame
)


def aim(frame: Any, owner: Any, key: Any) -> None:
    """Before each call of the user's function."""
    frame.own[OWNER], frame.own[KEY], frame.own[EMITS] = owner, key, 0


def shape_of_out(kind: Any) -> str | None:
    """The workload's shape, if the Numba type `kind` is that of `out`."""
    return getattr(getattr(kind, "instance_class", None), "_out_of", None)


def in_turn(steps: Sequence[Callable[[Any, Any], None]]) -> Callable[[Any, Any], None]:
    """One function that calls each of `steps`. Numba cannot loop over different functions."""

    def nothing(frame: Any, given: Any) -> None:
        pass

    if len(steps) < 2:
        return steps[0] if steps else nothing
    first, second = in_turn(steps[: len(steps) // 2]), in_turn(steps[len(steps) // 2 :])

    def both(frame: Any, given: Any) -> None:
        first(frame, given)
        second(frame, given)

    return both


def fitting_range(kind: Any, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The least and greatest values of the Numba type `kind` that `dtype` holds, in that type."""
    given = np.iinfo(np.uint8 if isinstance(kind, types.Boolean) else types.unliteral(kind).name)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return given.dtype.type(max(low, given.min)), given.dtype.type(min(high, given.max))
