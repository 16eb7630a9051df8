"""Refuses code that compiles but would not do what the Python says, judging by the types that Numba gave it."""

import operator
import warnings
from collections.abc import Iterator
from typing import Any

from numba import types

from ..errors import REMADE, error_at
from ..source.references import users_functions
from .numba_internals import TypedFunction, typed_forms
from .target import Target

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_MAKERS = {"local_array", "random_stream"}

Faults = Iterator[tuple[int, str]]  # The line of each, and its cause.


def inspect_types(target: Target, root: object) -> set[int]:
    """Check `root` and its helpers, once they are compiled. Returns the widths of the floats in them."""
    floats = set()
    for function in users_functions(root):
        code = function.__code__
        for typed in typed_forms(target.replacements.get(function)):
            parts = [getattr(one, "underlying_float", one) for one in typed.types.values()]
            floats |= {one.bitwidth for one in parts if isinstance(one, types.Float)}
            if _is_borrowed(typed.returns) and _MAKERS & set(code.co_names):
                cause = "returns a local_array or random_stream, which ends with the function."
                remedy = "Make it in the caller, and pass it in."
                raise error_at(code.co_filename, code.co_firstlineno, f"{code.co_name} {cause} {remedy}")
            for line, cause in _unsigned_conversions(typed):
                warnings.warn_explicit(cause, RuntimeWarning, code.co_filename, line)
            for check in (_remade_arrays, _lost_bits, _mixed_signs, _bad_assignments):
                for line, cause in check(typed):
                    raise error_at(code.co_filename, line, cause)
    return floats


def _variable(name: str) -> str:
    """The user's name for one of Numba's variables, or nothing for a temporary."""
    return "" if name[0] == "$" else name.partition(".")[0]


def _is_borrowed(numba_type: Any) -> bool:
    if isinstance(numba_type, types.BaseTuple):
        return any(map(_is_borrowed, numba_type.types))
    return isinstance(numba_type, types.CPointer) or (
        isinstance(numba_type, types.Array) and numba_type.mutable
    )


def _remade_arrays(typed: TypedFunction) -> Faults:
    """A local_array in a loop is the same memory at each turn, so a second name cannot keep the last turn's."""
    makers = {one.target for one in typed.statements if one.name in _MAKERS}
    made = {
        one.target
        for one in typed.statements
        if one.in_loop and one.op == "call" and one.operands[0] in makers
    }
    copies = [one for one in typed.statements if one.op == "copy"]
    remade = set(map(_variable, made | {one.target for one in copies if one.operands[0] in made})) - {""}
    for one in copies:
        source, name = _variable(one.operands[0]), _variable(one.target)
        if source in remade and name not in ("", source) and _is_borrowed(typed.types[one.target]):
            yield one.line, REMADE.format(source)


def _unsigned_conversions(typed: TypedFunction) -> Faults:
    """Numba's `int` leaves an unsigned number unsigned. That is harmless until a result would be negative."""
    ints = {one.target for one in typed.statements if one.op == "global" and one.value is int}
    converted = {one.target for one in typed.statements if one.op == "call" and one.operands[0] in ints}
    while (
        more := {one.target for one in typed.statements if one.op == "copy" and one.operands[0] in converted}
        - converted
    ):
        converted |= more
    for one in typed.statements:
        is_arithmetic = one.op in ("unary", "binop", "inplace_binop")
        can_go_negative = is_arithmetic and one.value in (operator.neg, operator.sub, operator.isub)
        if (
            can_go_negative
            and not getattr(typed.types.get(one.target), "signed", True)
            and converted & {*one.operands}
        ):
            yield (
                one.line,
                "int() leaves this unsigned, so a negative result would wrap. Write np.int64(...).",
            )


def _lost_bits(typed: TypedFunction) -> Faults:
    """Numba makes a float of a variable that holds now a uint64 and now a signed integer."""
    for one in typed.statements:
        if one.op == "cast":  # Numba casts only what is returned.
            receiver, what = typed.returns, "The result"
        else:
            name = _variable(one.target)
            receiver, what = typed.types.get(one.target), f"`{name}`" if name else "This value"
        if one.op in ("cast", "copy") and _loses_bits(typed.types.get(one.operands[0]), receiver):
            cause = (
                f"{what} is a uint64 in one place and something else in another, so Numba would make it a float "
                "and lose its low bits. A uint64 combined with a plain literal is signed: write np.uint64(2), not 2. "
                "If you mean a float, write float(...)."
            )
            yield one.line, cause


def _loses_bits(given: Any, receiver: Any) -> bool:
    if isinstance(given, types.BaseTuple) and isinstance(receiver, types.BaseTuple):
        return any(map(_loses_bits, given.types, receiver.types))
    return given == types.uint64 and isinstance(receiver, types.Float)


def _mixed_signs(typed: TypedFunction) -> Faults:
    """Numba compares a uint64 with an int64 as floats, which is exact only if one of them is small."""
    for one in typed.statements:
        if one.op == "binop" and one.value in _COMPARISONS:
            sides = [typed.types[name] for name in one.operands]
            is_small = any(abs(s.literal_value) < 2**53 for s in sides if isinstance(s, types.IntegerLiteral))
            if set(map(types.unliteral, sides)) == {types.uint64, types.int64} and not is_small:
                cause = "This compares a uint64 with an int64, which Numba would do in floats, losing the low bits."
                yield one.line, f"{cause} Convert one with np.uint64(...) or np.int64(...)."


def _bad_assignments(typed: TypedFunction) -> Faults:
    """Numba would truncate a float to fit a lane's integer, and rebind a lane's array without copying."""
    for one in typed.statements:
        if one.op == "setattr":
            declared, given = typed.types[one.target].typeof(one.name), typed.types[one.operands[0]]
            if isinstance(declared, types.Array):
                yield one.line, f"s.{one.name} is an array. Assign to its elements: s.{one.name}[i] = ..."
            if isinstance(given, types.Float) and not isinstance(declared, types.Float | types.Complex):
                cause = f"s.{one.name} is declared as {declared}, but is given a {given}."
                yield one.line, f"{cause} If you mean to round, write int(...)."
