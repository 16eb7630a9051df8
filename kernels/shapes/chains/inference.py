"""Asks Numba for the types of a function's variables. They are taken on the CPU, and hold for every device."""

from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from ...compiler.cpu_target import CpuTarget
from ...declaration.workload import Bound
from ...device.user_calls import Calls
from .generators.state_layout import Kind, Members
from .kernel import end_lane


def variable_kinds(bound: Bound, function: FunctionType) -> dict[str, Kind]:
    """Of a function of `(lane, p, out)`."""
    calls = Calls(target := CpuTarget(), bound)
    calls.on_finish(end_lane)
    calls.of(function, [types.int64])
    (compiled,) = target.replacements[function].overloads.values()
    return {name: _kind(kind) for name, kind in compiled.type_annotation.typemap.items()}


def _kind(kind: Any) -> Kind:
    kind = types.unliteral(kind)
    if isinstance(kind, types.Boolean | types.Integer | types.Float | types.Complex):
        return np.dtype(kind.name)
    if isinstance(kind, types.BaseTuple):
        return Members(getattr(kind, "instance_class", None), tuple(map(_kind, kind.types)))
    named = {
        types.Array: "an array",
        types.CPointer: "a random stream",
        types.Optional: "a value that may be None",
    }
    return next((name for cls, name in named.items() if isinstance(kind, cls)), f"a value of the type {kind}")
