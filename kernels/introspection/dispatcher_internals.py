"""What a user told one of Numba's decorators. It is read from attributes that are not public, without importing Numba.

tests/kernels/test_internals.py fails by name when an upgrade changes one of them.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

LAUNCHING_MODULE = "numba.cuda.dispatcher"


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


def launchers(module: ModuleType) -> list[Any]:
    """The classes of `kernel[grid, block]` and `kernel.forall(n)`. Calling such an object launches its `dispatcher`."""
    return [module._LaunchConfiguration, module.ForAll]


def best_signature(signatures: Sequence[Any], given: Sequence[Any]) -> Any:
    """The one that Numba would choose for arguments of these types, or None."""
    from numba.core.registry import cpu_target

    return cpu_target.typing_context.resolve_overload(None, signatures, tuple(given), {})
