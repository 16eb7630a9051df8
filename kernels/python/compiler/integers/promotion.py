"""The type of each operation on integers. Numba's own rules make a uint64 signed, or even a float."""

import math
import operator
from typing import Any

import numpy as np
from numba import types

from ...transforms import stand_ins
from .arithmetic.intervals import OPERATIONS, TRUTH, Interval, of_bits
from .arithmetic.reals import ROUNDINGS

_IN_PLACE = "add sub mul floordiv mod pow lshift rshift and_ or_ xor truediv"
_SYNONYMS: dict[Any, Any] = {
    getattr(operator, f"i{name.rstrip('_')}"): getattr(operator, name) for name in _IN_PLACE.split()
} | {pow: operator.pow, operator.abs: abs, stand_ins.math_fmod: math.fmod, stand_ins.numpy_fmod: np.fmod}
# NumPy's functions, where they are given single integers.
_OF_INTEGERS: dict[Any, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.power: operator.pow,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.invert: operator.invert,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.absolute: abs,
    np.minimum: min,
    np.fmin: min,
    np.maximum: max,
    np.fmax: max,
    **dict.fromkeys([np.square, stand_ins.square], operator.mul),  # Its last operand is also its first.
    **dict.fromkeys([np.floor, np.ceil, np.trunc, *stand_ins.ROUNDINGS.values()], operator.pos),
}

_BITWISE = (operator.and_, operator.or_, operator.xor)
_COUNTED = (operator.lshift, operator.rshift, operator.pow)  # The second operand is a count.


def bare(numba_type: Any) -> Any:
    """The type that a value is computed in."""
    if isinstance(numba_type, types.Optional):
        return bare(numba_type.type)
    return numba_type.dtype if isinstance(numba_type, types.IntEnumMember) else types.unliteral(numba_type)


def is_integer(numba_type: Any) -> bool:
    return isinstance(bare(numba_type), types.Integer | types.Boolean)


def is_inexact(numba_type: Any) -> bool:
    return isinstance(bare(numba_type), types.Float | types.Complex)


def is_unsigned(numba_type: Any) -> bool:
    return isinstance(one := bare(numba_type), types.Integer) and not one.signed


def limits(numba_type: Any) -> Interval:
    one = bare(numba_type)
    return TRUTH if isinstance(one, types.Boolean) else of_bits(one.bitwidth, one.signed)


def is_arithmetic(function: Any, given: Any) -> bool:
    """Whether it is one of `OPERATIONS`, on integers. Truth values among themselves are left to Numba."""
    if function not in OPERATIONS or not all(map(is_integer, given)):
        return False
    if function in (min, max) and len(given) < 2:
        return False
    are_truths = all(isinstance(bare(one), types.Boolean) for one in given)
    return not (are_truths and function in (*_BITWISE, operator.invert, min, max))


def is_reduction(given: Any, result: Any) -> bool:
    """Whether `np.sum` or `np.prod`, with these types, takes a whole array of signed integers or truth values."""
    return (
        len(given) == 1
        and isinstance(getattr(given[0], "this", given[0]), types.Array)
        and result == types.int64
    )


def meaning(function: Any, given: Any) -> Any:
    """The one function that stands for all which do the same to arguments of these types."""
    if not given or not all(map(is_integer, given)):
        return _SYNONYMS.get(function, function)
    if function in ROUNDINGS and len(given) == 1:
        return int  # Numba would round an integer by way of a float.
    # NumPy's sum of two truth values is a truth value.
    if function in _OF_INTEGERS and any(isinstance(bare(one), types.Integer) for one in given):
        return _OF_INTEGERS[function]
    return _SYNONYMS.get(function, function)


def signature(function: Any, given: Any) -> Any:
    """That of a call with arguments of these types, or None where Numba's is right."""
    function = meaning(function, given)
    if function is int and len(given) == 1 and is_integer(given[0]):
        return types.int64(types.int64)
    if function is range and _is_of_int64(given):
        return types.range_state64_type(*[types.int64] * len(given))
    if function is math.fmod and len(given) == 2 and all(map(is_integer, given)):
        return types.float64(types.float64, types.float64)
    if function is divmod and len(given) == 2 and all(map(is_integer, given)):
        both = _result(operator.floordiv, given)
        return types.UniTuple(both, 2)(both, both)
    if not is_arithmetic(function, given) or (function is operator.pow and len(given) != 2):
        return None
    if function is operator.pow and _literal(given[1]) < 0:
        return types.float64(types.float64, types.int64)
    result = _result(function, given)
    return result(*[result] * len(given))


def common_type(first: Any, second: Any) -> Any:
    """That of a variable which holds both, or None where Numba's is right."""
    both = [types.unliteral(first), types.unliteral(second)]
    is_mixed = types.uint64 in both and any(getattr(one, "signed", False) for one in both)
    return types.uint64 if is_mixed else None


def _is_of_int64(bounds: Any) -> bool:
    """Of a range that Numba would make unsigned, or count in 32 bits. No loop from 0 lives to reach 2**63."""
    if len(bounds) == 1:
        return is_unsigned(bounds[0])
    return all(map(is_integer, bounds)) and types.uint64 not in map(bare, bounds)


def _result(function: Any, given: Any) -> Any:
    """An unsigned type if NumPy's would be, and otherwise int64."""
    if function in _COUNTED and not (
        _literal(given[0], otherwise=-1) >= 0 and bare(given[1]) == types.uint64
    ):
        given = given[:1]
    unsigned = [bare(one) for one in given if is_unsigned(one)]
    if not unsigned:
        return types.int64
    widest = max(unsigned, key=lambda one: one.bitwidth)
    signed = [one for one in given if isinstance(bare(one), types.Integer) and not is_unsigned(one)]
    if all(0 <= _literal(one, otherwise=-1) <= limits(widest).high for one in signed):
        return widest
    # Beside a signed variable, the results that are likely to be negative, or sure to be small, are signed.
    is_signed = function in (operator.sub, operator.mod, np.fmod, min) or any(
        _literal(one) < 0 for one in signed
    )
    return widest if widest == types.uint64 and (function in _BITWISE or not is_signed) else types.int64


def _literal(numba_type: Any, otherwise: int = 0) -> int:
    return getattr(numba_type, "literal_value", otherwise)
