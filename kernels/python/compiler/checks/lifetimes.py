"""A local_array or a random stream is memory of the function that makes it, and the same memory each time."""

from types import FunctionType
from typing import Any

from numba import types

from ....errors import REMADE
from ....faults import FaultKind
from ....language.outputs import local_array
from ....language.randomness import random_stream
from ...transforms.stand_ins import cuda_local_array, zeros
from ..numba_internals import Statement, TypedFunction
from ..target import Target
from .objections import Objection, Objections, derived, is_copy, variable


def objections(typed: TypedFunction, function: FunctionType, target: Target) -> Objections:
    makers = {
        id(target.replacements.get(one)): one for one in (local_array, random_stream, cuda_local_array, zeros)
    }

    def borrows(statement: Statement) -> bool:
        return statement.op not in ("setitem", "setattr") and _is_borrowed(typed.types.get(statement.target))

    for made in typed.statements:
        if made.op != "call" or not made.value or not (maker := makers.get(id(made.value))):
            continue
        views = derived(typed, {made.target}, borrows)
        # On the CPU, np.zeros takes new memory each time, as it does in Python.
        is_cpu_only = maker is zeros and target.platform == "cpu"
        where = "On a GPU, " if is_cpu_only else ""
        if stale := views & made.live - {made.target}:
            own = {
                variable(one.target)
                for one in typed.statements
                if is_copy(one) and made.target in one.operands
            }
            name = min(({variable(made.target)} | own) - {""}, default="this")
            taken = [
                one
                for one in typed.statements
                if one.target in views and variable(one.target) not in ("", name)
            ]
            line = next(
                (one.line for one in taken if variable(one.target) in map(variable, stale)), made.line
            )
            yield Objection(line, where + REMADE.format(name), is_cpu_only=is_cpu_only)
        # Only results are cast.
        if any(one.op == "cast" and one.target in views for one in typed.statements):
            cause = f"{function.__name__} returns an array or a random stream that ends with the function."
            kind = FaultKind.UNDEFINED_VALUE if maker is cuda_local_array else None
            yield Objection(
                function.__code__.co_firstlineno,
                f"{where}{cause} Make it in the caller, and pass it in.",
                kind,
                is_cpu_only,
            )


def _is_borrowed(numba_type: Any) -> bool:
    """Whether a value of the type may point into an array or a stream."""
    if isinstance(numba_type, types.BaseTuple):
        return any(map(_is_borrowed, numba_type.types))
    if isinstance(numba_type, types.Optional):
        return _is_borrowed(numba_type.type)
    if isinstance(numba_type, types.Pair):
        return _is_borrowed(numba_type.first_type)
    return isinstance(numba_type, types.CPointer | types.Array | types.IteratorType | types.BoundFunction)
