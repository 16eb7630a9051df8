"""A `@cuda.jit` kernel as PTX, and its arguments as Numba passes them."""

import enum
import inspect
from typing import Any

import numpy as np

from ..cache import cached
from ..cpp.probe import CType
from ..errors import WorkloadError
from ..introspection.dispatcher_internals import best_signature, decoration_of
from ..ptx.parser import parse
from ..ptx.syntax import Module
from ..python.compiler.cuda import numba_cuda_internals
from ..python.compiler.keys import key_of
from .values import Array, NamedMembers

NAME = "numba_kernel"
_WORD = CType("i", 8, 8)


def compile_kernel(kernel: Any, args: list[Any], architecture: int) -> tuple[Module, list[CType]]:
    """With the type of each of the `flattened` arguments."""
    from numba import cuda
    from numba.core.errors import NumbaError

    told, capability = decoration_of(kernel), divmod(architecture, 10)
    assert told
    name, options = told.function.__name__, told.options
    for option in ("debug", "link", "device"):
        if options.get(option):
            raise WorkloadError(f"A KernelPass cannot launch {name}, which has `{option}`. Leave that out.")
    if (count := len(inspect.signature(told.function).parameters)) != len(args):
        raise WorkloadError(f"{name} takes {count} arguments, and `args` gives {len(args)}.")
    kinds = [_numba_type(one) for one in args]
    if told.signatures:
        if not (signature := best_signature(told.signatures, kinds)):
            raise WorkloadError(
                f"{name} has no signature for the types that `args` gives: {', '.join(map(str, kinds))}."
            )
        kinds = list(signature.args)
    how = {"fastmath": options.get("fastmath", False), "launch_bounds": options.get("launch_bounds")}

    def make() -> str:
        try:
            with numba_cuda_internals.assumed_device(capability):
                return cuda.compile_ptx(told.function, tuple(kinds), cc=capability, lineinfo=True, **how)[0]
        except NumbaError as error:
            raise WorkloadError(f"{name} does not compile: {error}") from None

    ptx = cached(key_of(capability, told.function, kinds, how), make)
    module = parse(ptx, name)
    (entry,) = (one for one in module.functions.values() if one.is_kernel)
    module.functions[NAME] = module.functions.pop(entry.name)
    entry.name = NAME
    return module, [part for kind in kinds for part in _parts(kind)]


def flattened(args: list[Any]) -> list[Any]:
    """An array is a struct of Numba's, and each of its members is a parameter."""
    found = []
    for one in args:
        if isinstance(one, Array):
            found += [0, 0, one.size, one.dtype.itemsize, one, *one.shape, *one.strides]
        elif isinstance(one, NamedMembers):
            found += flattened(list(one.values()))
        elif isinstance(one, enum.Enum):
            found += flattened([one.value])
        elif isinstance(one, complex | np.complexfloating):
            found += [one.real, one.imag]
        else:
            found += flattened(one) if isinstance(one, list) else [one]
    return found


def kind_of(value: Any) -> Any:
    """Values of one kind have one type in Numba. This is far quicker to find."""
    if isinstance(value, Array):
        return value.dtype, len(value.shape), value.layout
    if isinstance(value, list | NamedMembers):
        return getattr(value, "kind", list), *map(
            kind_of, value if isinstance(value, list) else value.values()
        )
    return np.uint64 if type(value) is int and value >= 2**63 else type(value)


def _numba_type(value: Any) -> Any:
    import numba

    if isinstance(value, Array):
        return numba.types.Array(numba.from_dtype(value.dtype), len(value.shape), value.layout)
    if isinstance(value, NamedMembers):
        return numba.types.BaseTuple.from_types([_numba_type(one) for one in value.values()], value.kind)
    if isinstance(value, list):
        return numba.types.BaseTuple.from_types([_numba_type(one) for one in value])
    if value is None or isinstance(value, dict | bytes):
        hint = (
            " For a record, give a named tuple, or an array of one record." if isinstance(value, dict) else ""
        )
        raise WorkloadError(
            f"A @cuda.jit kernel takes numbers, enums, arrays and tuples here, not {value!r:.80}.{hint}"
        )
    return numba.typeof(value)


def _parts(kind: Any) -> list[CType]:
    if hasattr(kind, "ndim"):
        return [*[_WORD] * 4, CType("p", 8, 8, takes_strides=True), *[_WORD] * 2 * kind.ndim]
    if hasattr(kind, "types"):
        return [part for one in kind.types for part in _parts(one)]
    if hasattr(kind, "instance_class"):  # An enum.
        return _parts(kind.dtype)
    dtype = np.dtype(kind.name)
    size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    return [CType(dtype.kind.replace("c", "f"), size, size)] * (dtype.itemsize // size)
