"""A local_array or a random stream is memory of the function that makes it, and the same memory each time."""

from typing import Any

from numba import types

from ....errors import REMADE
from ....faults import FaultKind
from ....language.outputs import local_array
from ....language.randomness import random_stream
from ...transforms.stand_ins import cuda_local_array, zeros
from ...transforms.substitutes import Platform
from ..integers.ir_internals import Step, TypedCode
from .objections import Objection, Objections, derived, is_copy, variable

_MAKERS = (local_array, random_stream, cuda_local_array, zeros)


def objections(code: TypedCode, platform: Platform) -> Objections:
    for made in (one for one in code.steps if one.kind == "call" and one.detail in _MAKERS):
        views = derived(code, {made.target}, lambda one: _is_borrowed(code.types.get(one.target)))
        # On the CPU, np.zeros takes new memory each time, as it does in Python.
        is_cpu_only = made.detail is zeros and platform == "cpu"
        where = "On a GPU, " if is_cpu_only else ""
        if stale := views & code.live_after(made) - {made.target}:
            name = _name_of(code, made)
            kept = set(map(variable, stale)) - {"", name}
            line = next(
                (one.line for one in code.steps if one.target in views and variable(one.target) in kept),
                made.line,
            )
            yield Objection(line, where + REMADE.format(name), is_cpu_only=is_cpu_only)
        if any(one.kind == "return" and one.operands[0] in views for one in code.steps):
            cause = (
                f"{code.function.__name__} returns an array or a random stream that ends with the function."
            )
            yield Objection(
                code.function.__code__.co_firstlineno,
                f"{where}{cause} Make it in the caller, and pass it in.",
                FaultKind.UNDEFINED_VALUE if made.detail is cuda_local_array else None,
                is_cpu_only,
            )


def _name_of(code: TypedCode, made: Step) -> str:
    """The user's, for what a call gives."""
    copies = [one for one in code.steps if is_copy(one) and made.target in one.operands]
    return min({variable(one.target) for one in (made, *copies)} - {""}, default="this")


def _is_borrowed(numba_type: Any) -> bool:
    """Whether a value of the type may point into an array or a stream."""
    if isinstance(numba_type, types.BaseTuple):
        return any(map(_is_borrowed, numba_type.types))
    if isinstance(numba_type, types.Optional):
        return _is_borrowed(numba_type.type)
    if isinstance(numba_type, types.Pair):
        return _is_borrowed(numba_type.first_type)
    return isinstance(numba_type, types.CPointer | types.Array | types.IteratorType | types.BoundFunction)
