"""The statements that index an array."""

from typing import Any, NamedTuple

from numba import types

from .ir_internals import Step, TypedCode
from .promotion import bare
from .values import ANY_LENGTH, KnownArray, Number, Value, of_type


def atomic_of(step: Step) -> str:
    """Its name, if it is one of `cuda.atomic`, or what stands in for that."""
    names = [getattr(step.detail, one, "") for one in ("__name__", "__qualname__") if step.kind == "call"]
    return next((one.removeprefix("atomic.") for one in names if one.startswith("atomic.")), "")


def is_access(step: Step) -> bool:
    has_index = atomic_of(step) not in ("", "compare_and_swap") and len(step.operands) > 2
    return has_index or step.kind in ("getitem", "setitem")


class IndexPart(NamedTuple):
    """An integer of an index, or an array in its place."""

    axis: int
    place: int | None  # Within the index, if that is a tuple.
    kind: Any
    known: Value


def index_parts(code: TypedCode, step: Step, index: Value) -> list[IndexPart]:
    array, given = (bare(code.types[name]) for name in step.operands[:2])
    is_tuple = isinstance(given, types.BaseTuple)
    members, found, axis = given.types if is_tuple else (given,), [], 0
    for place, member in enumerate(members):
        if isinstance(bare(member), types.Integer | types.Array):
            known = of_type(index and index[place], member) if is_tuple else index
            found.append(IndexPart(axis, place if is_tuple else None, member, known))
        if member == types.ellipsis:
            axis = array.ndim - sum(one != types.none for one in members[place + 1 :])
        elif member != types.none:
            axis += 1
    return found


def part_of(array: KnownArray, code: TypedCode, step: Step, index: Value) -> Value:
    """The cell or the view that a `getitem` gives."""
    result, given = code.types[step.target], bare(code.types[step.operands[1]])
    if not isinstance(result, types.Array):
        return array.cells and Number(array.cells)
    taken = len(given) if isinstance(given, types.BaseTuple) else 1
    is_row = sum(isinstance(one.known, Number) for one in index_parts(code, step, index)) == taken
    return KnownArray(array.shape[taken:] if is_row else (ANY_LENGTH,) * result.ndim, array.cells)
