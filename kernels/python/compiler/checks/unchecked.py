"""Finds the arithmetic on signed integers that a library does out of the checks' sight, as in `np.cumsum(a)`."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from ....faults import Caution, FaultKind
from ....introspection.dispatcher_internals import decoration_of
from ....introspection.ownership import is_library, is_ours
from ..integers import promotion
from ..integers.arithmetic.intervals import ANY, NOT_NEGATIVE, OPERATIONS, ZERO, Interval, exactly
from ..integers.ir_internals import REDUCTIONS, TypedCode, Use, original
from ..integers.promotion import is_integer, is_reduction, limits
from ..integers.results import GCDS

# NumPy's functions and methods that only make, choose, move, count or cast integers.
_HARMLESS = """
    all amax amin any append arange argmax argmin argpartition argsort argwhere around array asarray ascontiguousarray
    astype atleast_1d atleast_2d bincount bitwise_and bitwise_or bitwise_xor broadcast_to ceil clip column_stack
    concatenate copy count count_nonzero delete diag digitize empty empty_like expand_dims extract eye flatnonzero
    flatten flip floor fmax fmin full full_like histogram hstack identity index indices intersect1d invert item max
    maximum min minimum ndim nonzero ones ones_like partition pop positive ravel repeat reshape roll rot90 round
    searchsorted setdiff1d shape sign size sort stack swapaxes take transpose tril triu trunc union1d unique view vstack
    where zeros zeros_like
""".split()  # noqa: SIM905
_DIVISIONS, _SHIFTS = (operator.floordiv, operator.mod), (operator.lshift, operator.rshift)
_CAUSE = (
    "Nothing can check this for integers that overflow, or for a zero divisor. Write it with operators on single "
    "numbers, in a loop if need be, or compute in floats or in an unsigned type."
)


def unchecked_uses(code: TypedCode) -> Iterator[Caution]:
    for use in code.uses():
        if _has_signed(use.result) and not _is_safe(use):
            yield Caution(*use.place, _CAUSE, FaultKind.WRAPPING)


def _has_signed(kind: types.Type) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_has_signed, kind.types))
    return getattr(_element(kind), "signed", False)


def _element(kind: types.Type) -> types.Type:
    return kind.dtype if isinstance(kind, types.Array) else kind


def _is_safe(use: Use) -> bool:
    has_arrays = any(isinstance(one, types.Array) for one in use.given)
    function = promotion.meaning(use.function, list(map(_element, use.given)))
    if function in (min, max, sum):
        return True
    if REDUCTIONS.get(function, function) in REDUCTIONS.values():
        return is_reduction(use.given, use.result)
    if function in (*OPERATIONS, *GCDS, divmod):  # These are checked for single numbers.
        return _always_fits(function, use) if has_arrays else not use.is_spread
    if isinstance(function, str):
        return function in _HARMLESS
    if isinstance(function, np.ufunc) or str(getattr(function, "__module__", "")).startswith("numpy"):
        return function.__name__ in _HARMLESS
    told = decoration_of(function)
    if not told or original(function) is not function or is_library(told.function) or is_ours(told.function):
        return True
    # Numba compiles a helper itself if it is given arrays as a ufunc, or is found only through a value.
    return told.is_ufunc and not has_arrays


def _always_fits(function: Any, use: Use) -> bool:
    """Of arithmetic on whole arrays, judged by their types."""
    if function not in OPERATIONS or not all(is_integer(_element(one)) for one in use.given):
        return False
    ranges, result = list(map(_values, use.given)), _element(use.result)
    # Where the last operand must lie.
    counts = {operator.pow: NOT_NEGATIVE} | dict.fromkeys(_SHIFTS, Interval(0, result.bitwidth - 1))
    may_divide_by_zero = function in _DIVISIONS and ZERO.within(ranges[-1])
    if may_divide_by_zero or not ranges[-1].within(counts.get(function, ANY)):
        return False
    operands = (ranges[0], ranges[-1]) if function is operator.mul else ranges
    return OPERATIONS[function](*operands).within(limits(result))


def _values(kind: types.Type) -> Interval:
    return exactly(kind.literal_value) if isinstance(kind, types.IntegerLiteral) else limits(_element(kind))
