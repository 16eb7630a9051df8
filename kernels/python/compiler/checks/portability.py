"""What compiles for the CPU, and most likely not for a GPU. `slicewise check` finds out for certain."""

from numba import types

from ..diagnostics import NO_NEW_ARRAYS
from ..numba_internals import Statement, TypedFunction
from .objections import Objection, Objections, callee

# These take arrays on both back ends.
_PORTABLE = "len enumerate zip sum prod mean max min argmax argmin any all searchsorted fill reshape view"


def objections(typed: TypedFunction) -> Objections:
    for line in sorted({one.line for one in typed.statements if _is_for_the_cpu(typed, one)}):
        yield Objection(line, f"This may run only on the CPU. {NO_NEW_ARRAYS}", is_cpu_only=True)


def _is_for_the_cpu(typed: TypedFunction, statement: Statement) -> bool:
    result = typed.types.get(statement.target)
    operands = [typed.types.get(name) for name in statement.operands]
    arrays = [one for one in operands if isinstance(one, types.Array)]
    if statement.op in ("build_list", "build_set", "build_map"):
        return True
    if statement.op in ("binop", "inplace_binop", "unary", "arrayexpr"):
        return isinstance(result, types.Array)
    if statement.op in ("getitem", "static_getitem", "setitem"):
        return len(arrays) > (statement.op != "setitem")
    is_helper = str(getattr(statement.value, "__module__", "")).startswith("slicewise")  # As all clones are.
    if statement.op != "call" or is_helper or isinstance(result, types.BaseTuple):
        return False
    owner, _, name = callee(statement).rpartition(".")
    has_arrays = arrays or owner == "array" or isinstance(result, types.Array | types.List)
    is_numpys_extremum = name in ("max", "min") and statement.value not in (max, min)
    return bool(has_arrays) and (is_numpys_extremum or name not in _PORTABLE.split())
