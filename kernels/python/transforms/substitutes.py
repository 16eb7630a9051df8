"""Makes a library's function mean the same on both back ends, or says what to write in its place."""

import ast
import math
import operator
import random
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from ...faults import Caution, FaultKind
from . import stand_ins
from .definition import Definition
from .syntax import replace_nodes, replace_within, within

Platform = Literal["cpu", "gpu", "python", "any"]

_EVERYWHERE = {"cuda.local.array": stand_ins.cuda_local_array, "numba.prange": range}
_OFF_A_GPU = {
    **{f"cuda.atomic.{name}": function for name, function in stand_ins.ATOMICS.items()},
    **{f"cuda.{name}": getattr(stand_ins, name) for name in ("popc", "clz", "ffs", "brev", "fma", "selp")},
    "cuda.cbrt": np.cbrt,
    "cuda.const.array_like": stand_ins.same,
}
_AS_IN_MATH = "sqrt exp exp2 expm1 log1p fabs copysign isfinite isinf ldexp nextafter"
_SUBSTITUTES: dict[Platform, dict[str, Any]] = {
    "any": _EVERYWHERE,
    "python": _EVERYWHERE | _OFF_A_GPU,
    "cpu": _EVERYWHERE | _OFF_A_GPU | {"math.fmod": stand_ins.math_fmod},
    "gpu": {
        **_EVERYWHERE,
        **{f"numpy.{name}": getattr(math, name) for name in _AS_IN_MATH.split()},
        **{f"numpy.{name}": getattr(stand_ins, name) for name in ("gcd", "sign", "square")},
        **{f"numpy.{name}": function for name, function in stand_ins.ROUNDINGS.items()},
        "numpy.absolute": abs,
        "numpy.fmod": stand_ins.numpy_fmod,
        "numpy.power": operator.pow,
        "numpy.remainder": operator.mod,
        "numpy.floor_divide": operator.floordiv,
        "numpy.rint": np.round,
        "math.gcd": stand_ins.gcd,
    },
}
ROUNDING = ("math.floor", "math.ceil", "math.trunc")  # numba-cuda's give floats.

_NO_GRID = "tells nothing here, since any thread may take any work. Use the function's first argument."
_NO_BARRIER = (
    "would hang, since the other threads are at other work. Make two passes of a Simulation, or run the kernel as "
    "it is in a KernelPass."
)
_NO_BLOCK = (
    "has no fixed meaning here, since threads take work in any order. For scratch space use a local_array."
)
_COLLECTIVE = (
    "syncthreads syncthreads_and syncthreads_or syncthreads_count syncwarp this_grid all_sync any_sync"
)
_COLLECTIVE += (
    " eq_sync ballot_sync match_all_sync match_any_sync shfl_sync shfl_up_sync shfl_down_sync shfl_xor_sync"
)
_REFUSED = {f"cuda.{name}": _NO_GRID for name in ("grid", "gridsize", "blockIdx", "gridDim")}
_REFUSED |= {f"cuda.{name}": _NO_BARRIER for name in _COLLECTIVE.split()}
_DOUBTFUL = {f"cuda.{name}": _NO_BLOCK for name in ("threadIdx", "blockDim", "laneid", "shared.array")}
_UNSEEDED = (
    "These random numbers ignore the workload's seed, so a resumed campaign would differ, and a GPU has none. Draw "
    "from random_stream(seed, out)."
)
_NO_TRY = "`try` cannot run on a GPU. Test for the condition with `if`."


def library_name(value: Any) -> str:
    """As people write it, such as `cuda.atomic.add` or `numpy.sqrt`."""
    if isinstance(value, np.ufunc):
        return f"numpy.{value.__name__}"
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
    if not callable(value) or not isinstance(module, str):
        return ""
    return f"{'cuda' if module.startswith('numba.cuda') else module.partition('.')[0]}.{name}"


def substitute(definition: Definition, platform: Platform, whole_floors: bool = False) -> None:
    def change(node: ast.AST) -> ast.expr | None:
        if (
            whole_floors
            and isinstance(node, ast.Call)
            and library_name(definition.static(node.func)) in ROUNDING
        ):
            replace_within(node, change)
            return definition.call(np.int64, node)
        found = _SUBSTITUTES[platform].get(library_name(definition.static(node)))
        return found and definition.refer(found)

    replace_nodes(definition.body, change)


def objections(definition: Definition, platform: Platform) -> Iterator[Caution]:
    """Refuses what cannot work on this platform, and tells what only seems to."""
    file = definition.function.__code__.co_filename
    for node in within(definition.body):
        value, line = definition.static(node), getattr(node, "lineno", 0)
        if (name := library_name(value)) in _REFUSED or (name in _DOUBTFUL and platform == "cpu"):
            definition.refuse(node, f"{name} {(_REFUSED | _DOUBTFUL)[name]}")
        elif name in _DOUBTFUL:
            yield Caution(file, line, f"{name} {_DOUBTFUL[name]}", FaultKind.NOT_DETERMINISTIC)
        elif _is_unseeded(value) or isinstance(node, ast.Try):
            cause, kind = (_UNSEEDED, FaultKind.NOT_DETERMINISTIC) if value else (_NO_TRY, None)
            if platform == "gpu":
                definition.refuse(node, cause)
            yield Caution(file, line, cause, kind)


def _is_unseeded(value: Any) -> bool:
    owner = type(getattr(value, "__self__", None))
    is_numpys = f"{owner.__module__} {getattr(value, '__module__', '')}".count("numpy.random")
    return (
        callable(value)
        and not isinstance(value, type)
        and bool(is_numpys or issubclass(owner, random.Random))
    )
