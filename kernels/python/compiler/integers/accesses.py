"""The statements that index an array."""

from typing import Any

from numba import types

from .ir_internals import Step, TypedCode
from .promotion import bare
from .values import ANY_LENGTH, KnownArray, Number, Value, of_type


def _is_atomic(step: Step) -> bool:
    """Whether it is one of `cuda.atomic` that takes an index, or what stands in for that."""
    names = [getattr(step.detail, one, "") for one in ("__name__", "__qualname__") if step.kind == "call"]
    return any(name.startswith("atomic.") and name != "atomic.compare_and_swap" for name in names)


def is_access(step: Step) -> bool:
    return step.kind in ("getitem", "setitem") or (_is_atomic(step) and len(step.operands) > 2)


def index_parts(code: TypedCode, step: Step, index: Value) -> list[tuple[int, int | None, Number]]:
    """For each integer of an access's index: its axis, its place in any tuple, and what is known of it."""
    array, given = (bare(code.types[name]) for name in step.operands[:2])
    if not isinstance(given, types.BaseTuple):
        return [(0, None, index)] if _is_index(given) else []
    found, axis = [], 0
    for place, member in enumerate(given.types):
        if _is_index(member):
            found.append((axis, place, of_type(index and index[place], member)))
        if member == types.ellipsis:
            axis = array.ndim - sum(one != types.none for one in given.types[place + 1 :])
        elif member != types.none:
            axis += 1
    return found


def _is_index(numba_type: Any) -> bool:
    return isinstance(bare(numba_type), types.Integer)


def part_of(array: KnownArray, code: TypedCode, step: Step, index: Value) -> Value:
    """The cell or the view that a `getitem` gives."""
    result, given = code.types[step.target], bare(code.types[step.operands[1]])
    if not isinstance(result, types.Array):
        return array.cells and Number(array.cells)
    taken = len(given) if isinstance(given, types.BaseTuple) else 1
    is_row = len(index_parts(code, step, index)) == taken
    return KnownArray(array.shape[taken:] if is_row else (ANY_LENGTH,) * result.ndim, array.cells)
