"""Asks Numba for the types of a function's variables. They are taken on the CPU, and hold for every device."""

from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from ...declaration.workload import Bound
from ...python.compiler.cpu_target import CpuTarget
from ...python.compiler.numba_internals import typed_forms
from ...python.device.user_calls import UserCalls
from .generators.value_types import Members, ValueType
from .kernel import end_lane


def variable_types(bound: Bound, function: FunctionType) -> dict[str, ValueType]:
    """Of a function of `(lane, p, out)`. Each further version of a variable is named as in `x.1`."""
    calls = UserCalls(CpuTarget(), bound)
    calls.on_finish(end_lane)
    calls.of(function, [types.int64], within=[bound.items])
    (typed,) = typed_forms(calls.code.dispatchers[function])
    found = {name: _value_type(one) for name, one in typed.types.items() if not name.startswith("$")}
    # The classes of `p` and `out` would keep the answer from the cache. Neither is stored, unless it is assigned.
    for name in function.__code__.co_varnames[1:3]:
        if f"{name}.1" not in found:
            found[name] = found[f"arg.{name}"] = "an argument"
    return found


def _value_type(numba_type: Any) -> ValueType:
    numba_type = types.unliteral(numba_type)
    if isinstance(numba_type, types.Boolean | types.Integer | types.Float | types.Complex):
        return np.dtype(numba_type.name)
    if isinstance(numba_type, types.BaseTuple):
        return Members(getattr(numba_type, "instance_class", None), tuple(map(_value_type, numba_type.types)))
    named = {
        types.Array: "an array",
        types.CPointer: "a random stream",
        types.Optional: "a value that may be None",
    }
    return next(
        (name for cls, name in named.items() if isinstance(numba_type, cls)),
        f"a value of the type {numba_type}",
    )
