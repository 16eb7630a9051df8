"""Numbers that Numba would convert, wrap or combine otherwise than Python does."""

import operator
from typing import Any

from numba import types

from ....faults import FaultKind
from ...transforms.ranges import loop_over
from ..integers.accesses import atomic_of
from ..integers.arithmetic.intervals import COMPARISONS
from ..integers.ir_internals import Step, TypedCode
from .objections import Objection, Objections, derived, is_copy, variable

_ROUNDING = ("floor", "ceil", "trunc", "rint", "round")


def objections(code: TypedCode) -> Objections:
    for check in (_bad_assignments, _truncations, _unordered_atomics):
        yield from check(code)


def mixed_signs(code: TypedCode) -> Objections:
    """For a campaign that keeps Numba's integers. Whether its helpers' signatures count depends on these."""
    yield from _lost_bits(code)
    yield from _mixed_comparisons(code)


def _truncations(code: TypedCode) -> Objections:
    """NumPy too drops the fraction of a float that is stored among integers, so this may be meant."""
    fractional = derived(
        code, {one.target for one in code.steps if not (is_copy(one) or _is_whole(one))}, is_copy
    )

    def has_floats(names: tuple[str, ...]) -> bool:
        return any(
            isinstance(_element(code.types[one]), types.Float) for one in fractional.intersection(names)
        )

    for one in code.steps:
        if one.kind == "call" and one.detail in (range, loop_over):
            has_words = types.uint64 in (types.unliteral(code.types[name]) for name in one.operands)
            if has_floats(one.operands):
                cause = "range() is given a float, and drops its fraction. Write int(...)."
                yield Objection(one.line, cause, FaultKind.LOST_FRACTION)
            elif has_words and one.detail is range and not code.is_only_counted(one):
                cause = "A range of 2**63 values or more is counted rightly only where a `for` loops over it directly."
                yield Objection(one.line, cause, FaultKind.WRAPPING)
        is_store = one.kind in ("setitem", "fill") or atomic_of(one)
        if (
            is_store
            and has_floats(one.operands[-1:])
            and isinstance(cell := code.stored_type(one), types.Integer)
        ):
            cause = f"This stores a float in an array of {cell}, and drops its fraction."
            yield Objection(one.line, f"{cause} If you mean that, write int(...).", FaultKind.LOST_FRACTION)


def _is_whole(step: Step) -> bool:
    if step.kind == "const":
        return isinstance(step.detail, float) and step.detail.is_integer()
    is_rounded = getattr(step.detail, "__name__", "") in _ROUNDING and len(step.operands) == 1
    return is_rounded or step.detail is operator.floordiv


def _element(numba_type: Any) -> Any:
    return numba_type.dtype if isinstance(numba_type, types.Array | types.UniTuple) else numba_type


def _unordered_atomics(code: TypedCode) -> Objections:
    for one in filter(atomic_of, code.steps):
        if atomic_of(one) in ("add", "sub") and isinstance(code.types[one.target], types.Float):
            what = "A float sum by cuda.atomic"
            remedy = "Add integers, scaled if need be, or add to a total."
            remedy += " A Sum with a `shape` has a cell for each index."
        elif atomic_of(one) in ("exch", "cas", "compare_and_swap") or one.target in code.live_after(one):
            what = "What this cuda.atomic finds in the cell"
            remedy = "Use emit() for results, or give each index its own cell. A SortPass sorts particles into cells."
        else:
            continue
        cause = f"{what} depends on the order of the threads, so two runs may differ. {remedy}"
        yield Objection(one.line, cause, FaultKind.NOT_DETERMINISTIC)


def _lost_bits(code: TypedCode) -> Objections:
    """Numba makes a float of a variable that holds now a uint64 and now a signed integer."""
    returned = {one.operands[0] for one in code.steps if one.kind == "return"}
    for one in filter(is_copy, code.steps):
        if one.target in returned:
            receiver, what = code.result_type, "The result"
        else:
            name = variable(one.target)
            receiver, what = code.types[one.target], f"`{name}`" if name else "This value"
        if _loses_bits(code.types[one.operands[0]], receiver):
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


def _mixed_comparisons(code: TypedCode) -> Objections:
    """Numba compares a uint64 with an int64 as floats, which is exact only if one of them is small."""
    for one in code.steps:
        if one.kind == "call" and one.detail in COMPARISONS:
            sides = [code.types[name] for name in one.operands]
            is_small = any(abs(s.literal_value) < 2**53 for s in sides if isinstance(s, types.IntegerLiteral))
            if set(map(types.unliteral, sides)) == {types.uint64, types.int64} and not is_small:
                cause = "This compares a uint64 with an int64, which Numba would do in floats, losing the low bits."
                yield Objection(one.line, f"{cause} Convert one with np.uint64(...) or np.int64(...).")


def _bad_assignments(code: TypedCode) -> Objections:
    """Numba would truncate a float to fit a lane's integer, and rebind a lane's array without copying."""
    for one in code.steps:
        if one.kind == "setattr":
            declared, given, name = code.stored_type(one), code.types[one.operands[1]], f"s.{one.detail}"
            if isinstance(declared, types.Array):
                yield Objection(one.line, f"{name} is an array. Assign to its elements: {name}[i] = ...")
            if isinstance(given, types.Float) and not isinstance(declared, types.Float | types.Complex):
                cause = f"{name} is declared as {declared}, but is given a {given}."
                yield Objection(one.line, f"{cause} If you mean to round, write int(...).")
