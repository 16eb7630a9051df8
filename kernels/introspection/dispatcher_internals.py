"""What a user told one of Numba's decorators. It is read from attributes that are not public, without importing Numba.

tests/kernels/test_internals.py fails by name when an upgrade changes one of them.
"""

import sys
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .ownership import is_library, is_ours

LAUNCHING_MODULE = "numba.cuda.dispatcher"
# Where the decorators of `numba.extending`, and those of numba-cuda, leave what they are given.
_REGISTRIES = {
    "numba.core.typing.templates": "builtin_registry",
    "numba.core.imputils": "builtin_registry",
    "numba.cuda.typing.templates": "builtin_registry",
    "numba.cuda.core.imputils": "builtin_registry",
    "numba.cuda.cudadecl": "registry",
    "numba.cuda.cudaimpl": "registry",
}

# NumPy 2.5 removed this name, which numba-cuda looks up when it first compiles. A workload's file may cause that.
vars(np).setdefault("row_stack", np.vstack)


class Decoration(NamedTuple):
    function: Any
    signatures: list[Any]  # Only if they were given.
    locals: dict[str, Any]
    options: dict[str, Any]
    is_cuda: bool = False
    is_ufunc: bool = False


def decoration_of(value: Any) -> Decoration | None:
    """Of what `njit`, `vectorize` or `cuda.jit` made."""
    if not (module := type(value).__module__).startswith("numba."):
        return None
    dispatcher = getattr(value, "_dispatcher", value)
    if not hasattr(dispatcher, "py_func"):
        return None
    is_ufunc = dispatcher is not value
    is_fixed = value._frozen if is_ufunc else not dispatcher._can_compile
    signatures = [compiled.signature for compiled in dispatcher.overloads.values()] if is_fixed else []
    told = dict(getattr(dispatcher, "locals", {})), dispatcher.targetoptions
    return Decoration(dispatcher.py_func, signatures, *told, module.startswith("numba.cuda"), is_ufunc)


def is_numba_extended() -> bool:
    """Whether other code than Slicewise's has taught Numba a function, or another meaning for one."""
    registries = [getattr(sys.modules[name], one) for name, one in _REGISTRIES.items() if name in sys.modules]
    lists = [one for registry in registries for one in vars(registry).values() if isinstance(one, list)]
    # An entry is a template of types, or a function followed by the types that it is for.
    given = (entry[0] if isinstance(entry, tuple) else entry for entries in lists for entry in entries)
    code = (getattr(one, "_overload_func", one) for one in given)
    return any(isinstance(one, FunctionType | type) and not (is_ours(one) or is_library(one)) for one in code)


def numba_settings() -> dict[str, object]:
    """Once Numba has been imported, a program may have changed them."""
    settings = vars(sys.modules["numba.core.config"]) if "numba.core.config" in sys.modules else {}
    return {name: value for name, value in settings.items() if name.isupper() and "NUM_THREADS" not in name}


def launchers(module: ModuleType) -> list[Any]:
    """The classes of `kernel[grid, block]` and `kernel.forall(n)`. Calling such an object launches its `dispatcher`."""
    return [module._LaunchConfiguration, module.ForAll]


def best_signature(signatures: Sequence[Any], given: Sequence[Any]) -> Any:
    """The one that Numba would choose for arguments of these types, or None."""
    from numba.core.registry import cpu_target

    return cpu_target.typing_context.resolve_overload(None, signatures, tuple(given), {})
