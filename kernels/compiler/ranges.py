"""The compiled forms of `rewriting/ranges.py`."""

from typing import Any

import numpy as np
from numba import types

from ..rewriting import ranges
from . import numba_internals
from .diagnostics import misuse
from .target import Target

u64 = np.uint64
ZERO, ONE, MOST_TURNS = u64(0), u64(1), u64(ranges.MOST_TURNS)
REACHABLE = 2**40  # No loop takes more turns than this.


def install(target: Target) -> None:
    def loop_over(typing: Any, start: Any, stop: Any, step: Any, written: Any) -> Any:
        bounds = [types.int64 if isinstance(one, types.Float) else one for one in (start, stop, step)]
        if wrong := [
            one for one in bounds if not isinstance(one, types.Integer | types.Boolean | types.IntEnumMember)
        ]:
            raise misuse(f"range() takes integers, but was given {types.unliteral(wrong[0])}.")
        kept = slice(1, 2) if written.literal_value == 1 else slice(written.literal_value)
        plain = [types.unliteral(one) for one in bounds]
        own = typing.resolve_function_type(range, tuple(plain[kept]), {})
        is_safe = getattr(start, "literal_value", -1) >= 0 and getattr(step, "literal_value", 0) > 0
        is_safe = is_safe and types.uint64 not in plain
        if not is_safe and own.return_type.dtype == types.int32:
            own = typing.resolve_function_type(range, (types.int64,) * written.literal_value, {})
        counter = (
            None
            if is_safe
            else target.compile(target.translate(_counter(own.return_type)), (own.return_type, *plain))
        )

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            converted = [
                context.cast(builder, *one) for one in zip(values[kept], plain[kept], own.args, strict=True)
            ]
            made = context.get_function(range, own)(builder, converted)
            if not counter:
                return made
            count = numba_internals.call(context, builder, counter, [made, *values[:3]])
            return numba_internals.range_iterator(context, builder, own.return_type, made, count)

        return (own.return_type if is_safe else own.return_type.iterator_type)(*plain, written), emit

    target.replace(ranges.loop_over, target.intrinsic(loop_over))
    target.replace_by_type(ranges.count_of, lambda values, *bounds: _counter(values))


def _counter(range_type: Any) -> Any:
    return _signed_count if range_type.dtype.signed else _count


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
