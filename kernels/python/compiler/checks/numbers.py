"""Numbers that Numba would convert, wrap or combine otherwise than Python does."""

import operator
from typing import Any

from numba import types

from ....faults import FaultKind
from ..numba_internals import Statement, TypedFunction
from .objections import Objection, Objections, callee, derived, is_copy, variable

_COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_ROUNDING = ("floor", "ceil", "trunc", "rint", "round")


def objections(typed: TypedFunction) -> Objections:
    for check in (_bad_assignments, _truncations, _unordered_atomics):
        yield from check(typed)


def mixed_signs(typed: TypedFunction) -> Objections:
    """For a campaign that keeps Numba's integers. Whether its helpers' signatures count depends on these."""
    yield from _lost_bits(typed)
    yield from _mixed_signs(typed)


def _truncations(typed: TypedFunction) -> Objections:
    """NumPy too drops the fraction of a float that is stored among integers, so this may be meant."""
    made = {one.target for one in typed.statements if not (is_copy(one) or _is_whole(one))}
    fractional = derived(typed, made, is_copy)
    for one in typed.statements:
        name = callee(one)
        is_call = name in ("array.fill", "range", "loop_over") or name.startswith("atomic.")
        given = one.operands[1:] if is_call else one.operands if one.op == "setitem" else ()
        has_floats = any(
            isinstance(_element(typed.types[value]), types.Float) for value in fractional & set(given)
        )
        if has_floats and name in ("range", "loop_over"):
            yield Objection(
                one.line,
                "range() is given a float, and drops its fraction. Write int(...).",
                FaultKind.LOST_FRACTION,
            )
        elif has_floats:
            array = typed.types[one.operands[name != "array.fill"] if is_call else one.target]
            if isinstance(declared := _element(getattr(array, "this", array)), types.Integer):
                cause = f"This stores a float in an array of {declared}, and drops its fraction."
                yield Objection(
                    one.line, f"{cause} If you mean that, write int(...).", FaultKind.LOST_FRACTION
                )
        elif (
            name == "range"
            and one.target[0] != "_"
            and types.uint64 in (types.unliteral(typed.types[v]) for v in given)
        ):
            cause = "A range of 2**63 values or more is counted rightly only where a `for` loops over it directly."
            yield Objection(one.line, cause, FaultKind.WRAPPING)


def _is_whole(statement: Statement) -> bool:
    if statement.op in ("const", "global"):
        return isinstance(statement.value, float) and statement.value.is_integer()
    is_rounded = callee(statement) in _ROUNDING and len(statement.operands) == 2
    return is_rounded or (
        "binop" in statement.op and statement.value in (operator.floordiv, operator.ifloordiv)
    )


def _element(numba_type: Any) -> Any:
    return numba_type.dtype if isinstance(numba_type, types.Array | types.UniTuple) else numba_type


def _unordered_atomics(typed: TypedFunction) -> Objections:
    for one in typed.statements:
        if not callee(one).startswith("atomic."):
            continue
        operation = callee(one).removeprefix("atomic.")
        if operation in ("add", "sub") and isinstance(typed.types[one.target], types.Float):
            what = "A float sum by cuda.atomic"
            remedy = "Add integers, scaled if need be, or add to a total."
            remedy += " A Sum with a `shape` has a cell for each index."
        elif operation in ("exch", "cas", "compare_and_swap") or one.target in one.live:
            what = "What this cuda.atomic finds in the cell"
            remedy = "Use emit() for results, or give each index its own cell. A SortPass sorts particles into cells."
        else:
            continue
        cause = f"{what} depends on the order of the threads, so two runs may differ. {remedy}"
        yield Objection(one.line, cause, FaultKind.NOT_DETERMINISTIC)


def _lost_bits(typed: TypedFunction) -> Objections:
    """Numba makes a float of a variable that holds now a uint64 and now a signed integer."""
    for one in typed.statements:
        if one.op == "cast":  # Numba casts only what is returned.
            receiver, what = typed.returns, "The result"
        else:
            name = variable(one.target)
            receiver, what = typed.types.get(one.target), f"`{name}`" if name else "This value"
        if one.op in ("cast", "copy") and _loses_bits(typed.types.get(one.operands[0]), receiver):
            cause = (
                f"{what} is a uint64 in one place and something else in another, so Numba would make it a float "
                "and lose its low bits. A uint64 combined with a plain literal is signed: write np.uint64(2), not 2. "
                "If you mean a float, write float(...)."
            )
            yield Objection(one.line, cause)


def _loses_bits(given: Any, receiver: Any) -> bool:
    if isinstance(given, types.BaseTuple) and isinstance(receiver, types.BaseTuple):
        return any(map(_loses_bits, given.types, receiver.types))
    return given == types.uint64 and isinstance(receiver, types.Float)


def _mixed_signs(typed: TypedFunction) -> Objections:
    """Numba compares a uint64 with an int64 as floats, which is exact only if one of them is small."""
    for one in typed.statements:
        if one.op == "binop" and one.value in _COMPARISONS:
            sides = [typed.types[name] for name in one.operands]
            is_small = any(abs(s.literal_value) < 2**53 for s in sides if isinstance(s, types.IntegerLiteral))
            if set(map(types.unliteral, sides)) == {types.uint64, types.int64} and not is_small:
                cause = "This compares a uint64 with an int64, which Numba would do in floats, losing the low bits."
                yield Objection(one.line, f"{cause} Convert one with np.uint64(...) or np.int64(...).")


def _bad_assignments(typed: TypedFunction) -> Objections:
    """Numba would truncate a float to fit a lane's integer, and rebind a lane's array without copying."""
    for one in typed.statements:
        if one.op == "setattr":
            declared, given = typed.types[one.target].typeof(one.name), typed.types[one.operands[0]]
            if isinstance(declared, types.Array):
                yield Objection(
                    one.line, f"s.{one.name} is an array. Assign to its elements: s.{one.name}[i] = ..."
                )
            if isinstance(given, types.Float) and not isinstance(declared, types.Float | types.Complex):
                cause = f"s.{one.name} is declared as {declared}, but is given a {given}."
                yield Objection(one.line, f"{cause} If you mean to round, write int(...).")
