"""What a generator's step function asks of the loop around it.

These bodies take one step for each call. A device replaces them, in `../countdown.py`.
"""

from typing import Any


def may_step_on(out: Any) -> bool:
    """Whether the next step may follow within this call. If so, it has begun."""
    return False


def hold_steps(out: Any, turns: int) -> None:
    """Hold back the steps beyond the end of a loop in which each turn is a step, so that one counter serves both."""


def may_turn_again(out: Any) -> bool:
    """`may_step_on`, at the foot of such a loop."""
    return may_step_on(out)


def turns_left(out: Any, turns: int) -> int:
    """The `turns` that such a loop has left, as that counter gives them."""
    return turns


def turns_between(out: Any, turns: int) -> int:
    """What such a loop keeps as its `turns` between pauses. Where that counter ends it, any positive number serves."""
    return turns


def release_steps(out: Any) -> None:
    """Undo any `hold_steps`."""
