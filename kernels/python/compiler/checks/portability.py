"""What compiles for the CPU, and most likely not for a GPU. `slicewise check` finds out for certain."""

from numba import types

from ..diagnostics import NO_NEW_ARRAYS
from ..integers.ir_internals import Step, TypedCode, Use
from .objections import Objection, Objections

# These take arrays on both back ends.
_PORTABLE = "len enumerate zip sum prod mean max min argmax argmin any all searchsorted fill reshape view"


def objections(code: TypedCode) -> Objections:
    lines = {one.line for one in code.steps if _moves_many(code, one)}
    for line in sorted(lines | {one.place[1] for one in code.uses() if _takes_many(one)}):
        yield Objection(line, f"This may run only on the CPU. {NO_NEW_ARRAYS}", is_cpu_only=True)


def _moves_many(code: TypedCode, step: Step) -> bool:
    """Whether it builds a collection, or has an array as an index or as the value to store."""
    if step.kind in ("getitem", "setitem"):
        return any(isinstance(code.types[name], types.Array) for name in step.operands[1:])
    return step.kind == "list" or isinstance(code.types.get(step.target), types.Set | types.DictType)


def _takes_many(use: Use) -> bool:
    is_helper = str(getattr(use.function, "__module__", "")).startswith("slicewise")  # As all clones are.
    if is_helper or isinstance(use.result, types.BaseTuple):
        return False
    name = use.function if isinstance(use.function, str) else getattr(use.function, "__name__", "")
    if getattr(use.function, "__module__", "") == "_operator":
        return isinstance(use.result, types.Array)
    has_arrays = any(isinstance(one, types.Array) for one in use.given)
    is_numpys_extremum = name in ("max", "min") and use.function not in (max, min)
    is_portable = name in _PORTABLE.split() and not is_numpys_extremum
    return (has_arrays or isinstance(use.result, types.Array | types.List)) and not is_portable
