"""Asks Numba for the types of a function's variables. They are taken on the CPU, and hold for every device."""

from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from ...declaration.workload import Bound
from ...python.compiler.cpu_target import CpuTarget
from ...python.compiler.integers.arithmetic.intervals import INT64
from ...python.compiler.integers.values import Mixed, Value
from ...python.compiler.numba_internals import types_in
from ...python.device.user_calls import UserCalls
from .generators.value_types import Members, ValueType, holding_integers
from .kernel import end_lane


def variable_types(bound: Bound, function: FunctionType) -> dict[str, ValueType]:
    """Of a function of `(lane, p, out)`. Each further version of a variable is named as in `x.1`."""
    calls = UserCalls(CpuTarget(), bound)
    calls.on_finish(end_lane)
    _, compiled, call = calls.versions(function, [types.int64])([bound.items])
    known = {step.target: fact.result for step, fact in call.facts.items()} if call else {}
    found = {
        name: _value_type(one, known.get(name)) for name, one in types_in(compiled).items() if name[0] != "$"
    }
    # The classes of `p` and `out` would keep the answer from the cache. Neither is stored, unless it is assigned.
    for name in function.__code__.co_varnames[1:3]:
        if f"{name}.1" not in found:
            found[name] = found[f"arg.{name}"] = "an argument"
    return found


def _value_type(numba_type: Any, known: Value) -> ValueType:
    numba_type = types.unliteral(numba_type)
    if isinstance(known, Mixed) or (numba_type == types.uint64 and known and known.is_plain):
        return holding_integers(numba_type.name, *(known.range.meet(INT64) or INT64))
    if isinstance(numba_type, types.Boolean | types.Integer | types.Float | types.Complex):
        return np.dtype(numba_type.name)
    if isinstance(numba_type, types.BaseTuple):
        members = (_value_type(one, known and known[n]) for n, one in enumerate(numba_type.types))
        return Members(getattr(numba_type, "instance_class", None), tuple(members))
    named = {
        types.Array: "an array",
        types.CPointer: "a random stream",
        types.Optional: "a value that may be None",
    }
    return next(
        (name for cls, name in named.items() if isinstance(numba_type, cls)),
        f"a value of the type {numba_type}",
    )
