"""The compiled forms of `transforms/ranges.py`."""

from typing import Any

import numpy as np
from numba import types

from ..transforms import ranges
from . import numba_internals
from .diagnostics import misuse
from .integers import promotion
from .target import Target

u64 = np.uint64
ZERO, ONE, MOST_TURNS = u64(0), u64(1), u64(ranges.MOST_TURNS)
REACHABLE = 2**40  # No loop takes more turns than this.


def install(target: Target, promotes: bool) -> None:
    """Unless it `promotes`, a range's values have the type that Numba gives them."""

    def counter(range_type: Any, bounds: list[Any]) -> Any:
        function = _signed_count if range_type.dtype.signed else _count
        return target.compile(target.translate(function), (range_type, *bounds))

    def count_of(typing: Any, values: Any, start: Any, stop: Any, step: Any) -> Any:
        bounds = _integers(start, stop, step)
        compiled = counter(values, bounds)

        def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            return numba_internals.call(context, builder, compiled, list(given))

        return types.int64(values, *bounds), emit

    def loop_over(typing: Any, start: Any, stop: Any, step: Any, written: Any) -> Any:
        bounds, count = _integers(start, stop, step), written.literal_value
        kept = slice(1, 2) if count == 1 else slice(count)
        own: Any = promotes and promotion.signature(range, bounds[kept])
        own = own or typing.resolve_function_type(range, tuple(bounds[kept]), {})
        # Numba's own range is right if it goes up from a constant that is not negative, to a signed stop.
        goes_up = getattr(start, "literal_value", -1) >= 0 and getattr(step, "literal_value", 0) > 0
        is_safe = goes_up and types.uint64 not in bounds
        if not is_safe and own.return_type.dtype == types.int32:
            own = typing.resolve_function_type(range, (types.int64,) * count, {})
        compiled = None if is_safe else counter(own.return_type, bounds)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            casts = zip(values[kept], bounds[kept], own.args, strict=True)
            made = context.get_function(range, own)(builder, [context.cast(builder, *one) for one in casts])
            turns = compiled and numba_internals.call(context, builder, compiled, [made, *values[:3]])
            return numba_internals.range_iterator(context, builder, own.return_type, made, turns)

        # Numba keeps one `emit` for each list of argument types, so the constants must stay in it.
        taken = (start, bounds[1], step) if is_safe else bounds
        # The result is an iterator either way, since a bound may be a constant only until its variable is fully typed.
        return own.return_type.iterator_type(*taken, written), emit

    target.replace(ranges.loop_over, target.intrinsic(loop_over))
    target.replace(ranges.count_of, target.intrinsic(count_of))


def _integers(*given: Any) -> list[Any]:
    """The types to convert a range's bounds to. Numba takes a float, and a value that could have been None."""
    bounds = [types.unliteral(one.type if isinstance(one, types.Optional) else one) for one in given]
    if wrong := [
        one
        for one in bounds
        if not isinstance(one, types.Integer | types.Float | types.Boolean | types.IntEnumMember)
    ]:
        raise misuse(f"range() takes integers, but was given {wrong[0]}.")
    return [one if isinstance(one, types.Integer | types.Boolean) else types.int64 for one in bounds]


def _count(values: Any, start: Any, stop: Any, step: Any) -> Any:
    if step == 0:
        raise ValueError
    span = _distance(start, stop) if step > 0 else _distance(stop, start)
    stride = u64(step) if step > 0 else ZERO - u64(np.int64(step))
    return np.int64(min((span - ONE) // stride + ONE, MOST_TURNS)) if span else 0


def _signed_count(values: Any, start: Any, stop: Any, step: Any) -> Any:
    """With one signed bound, Numba makes the values signed, and those from 2**63 up would wrap."""
    count = _count(values, start, stop, step)
    last = u64(values.start) + u64(min(count, REACHABLE) - 1) * u64(values.step)
    if count and start >= 0 and stop >= 0 and max(u64(start), last) > MOST_TURNS:
        raise OverflowError
    return count


def _distance(low: Any, high: Any) -> Any:
    """`max(high - low, 0)` for integers of any two types, or the most that a word holds."""
    a, b = u64(np.int64(low)), u64(np.int64(high))
    if (low < 0) == (high < 0):
        return b - a if b > a else ZERO
    return ZERO if high < 0 else b - a if b < a else ~ZERO
