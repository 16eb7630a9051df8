"""The device's side of `generators/stepping.py`: a lane counts its steps down in `own[LEFT]`."""

from typing import Any

import numpy as np

from ...language.randomness import NUMBER
from ...python.compiler.primitives import compute_here
from ...python.compiler.target import Target
from ...python.device.context import EMITS, FINISHING, FULL, HELD, KEY, LAST, LEFT, SPARE
from .bound import BoundChains
from .generators import stepping

i32, i64, u32, u64 = np.int32, np.int64, np.uint32, np.uint64
ZERO, ONE = u64(0), u64(1)


def install(target: Target, bound: BoundChains, key_at: Any) -> None:
    emits = u64(bound.emits)

    def may_step_on(out: Any) -> bool:
        own = out[-1].own
        if (i32(own[LEFT]) == 0) | (own[FINISHING] | own[FULL] != ZERO) | (own[EMITS] > emits):
            return False
        own[LEFT], own[EMITS] = u32(own[LEFT] - ONE), ZERO
        own[KEY] = key_at(own[NUMBER], own[LAST] - own[LEFT])
        return True

    def may_turn_again(out: Any) -> bool:
        """It leaves nothing to do after its test, or `ptxas` would peel the loop and slow its arithmetic."""
        own = out[-1].own
        if (own[FINISHING] | own[FULL] != ZERO) | (own[EMITS] > emits):
            return False
        own[LEFT] = u32(own[LEFT] - ONE)
        compute_here(own[LEFT])
        if i32(own[LEFT]) < 0:
            own[LEFT] = ZERO
            return False
        own[EMITS], own[KEY] = ZERO, key_at(own[NUMBER], own[LAST] - own[LEFT])
        return True

    for function in (may_step_on, may_turn_again, hold_steps, turns_left, turns_between, release_steps):
        target.replace(getattr(stepping, function.__name__), function)


def hold_steps(out: Any, turns: Any) -> None:
    own, later = out[-1].own, u64(max(turns - 1, 0))
    allowed = min(own[LEFT], later)
    own[HELD], own[SPARE] = own[LEFT] - allowed, later - allowed
    own[LEFT], own[LAST] = u32(allowed), own[LAST] - own[HELD]


def turns_left(out: Any, turns: Any) -> Any:
    return i64(out[-1].own[SPARE] + out[-1].own[LEFT])


def turns_between(out: Any, turns: Any) -> Any:
    return i64(1)


def release_steps(out: Any) -> None:
    own = out[-1].own
    own[LEFT], own[LAST], own[HELD] = u32(own[LEFT] + own[HELD]), own[LAST] + own[HELD], ZERO
