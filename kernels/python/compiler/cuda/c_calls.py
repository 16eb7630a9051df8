"""Calls of a `CFunction` from compiled Python."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing import signature as signature_of

from ....cpp.calls import Wrappers, number_type
from ....cpp.function import CFunction
from ....cpp.probe import CType
from ....errors import WorkloadError
from ..diagnostics import misuse
from ..intrinsics import I64

_POINTER = ir.IntType(8).as_pointer()


def call_of(function: CFunction, wrappers: Wrappers) -> Callable[..., Any]:
    """The definition of an intrinsic, which takes the arguments as one tuple."""

    def definition(typing: Any, arguments: Any) -> Any:
        given = [types.unliteral(one) for one in arguments]
        try:
            symbol, (parameters, result, written, *_) = wrappers.of(function, len(given))
        except WorkloadError as error:
            raise misuse(str(error)) from None
        for number, (one, kind) in enumerate(zip(given, parameters, strict=True)):
            if fault := _mismatch(one, kind, number in written):
                raise misuse(f"Argument {number + 1} of {function._name} is {kind}, {fault}.")
        returned: Any = types.none if result is None else from_dtype(result)
        plain = types.float64 if isinstance(returned, types.Float) else types.int64

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            parts = zip(cgutils.unpack_tuple(builder, values[0], len(given)), given, parameters, strict=True)
            passed = [_plain(context, builder, *part) for part in parts]
            gives = ir.VoidType() if result is None else context.get_value_type(plain)
            ir_type = ir.FunctionType(gives, [one.type for one in passed])
            value = builder.call(cgutils.get_or_insert_function(builder.module, ir_type, symbol), passed)
            return (
                context.get_dummy_value() if result is None else context.cast(builder, value, plain, returned)
            )

        return signature_of(returned, types.BaseTuple.from_types(given)), emit

    return definition


def _mismatch(given: Any, kind: CType, is_written: bool) -> str:
    if not kind.target:
        is_number = isinstance(given, types.Integer | types.Boolean) or (
            isinstance(given, types.Float) and kind.kind == "f"
        )
        return "" if is_number else f"but was given {given}"
    if not isinstance(given, types.Array):
        return f"but was given {given}. Give it an array, such as a local_array"
    if given.layout != "C":
        return "but was given an array with gaps between its elements"
    if is_written and not given.mutable:
        return "which it may write through, but inputs and module-level arrays are read-only"
    if kind.target.kind == "v":
        return ""
    if (wanted := number_type(kind.target)) is None or kind.target.alignment > kind.target.part:
        return (
            "which an array cannot stand for. Call it from a function in C++ that takes a pointer to numbers"
        )
    found = np.dtype(given.dtype.name)
    is_same = found == wanted or (kind.target.kind == "c" and found.itemsize == wanted.itemsize == 1)
    return "" if is_same else f"but was given an array of {found}"


def _plain(context: Any, builder: Any, value: Any, given: Any, kind: CType) -> Any:
    """As the wrapper takes it."""
    if kind.target:
        return builder.bitcast(context.make_array(given)(context, builder, value).data, _POINTER)
    if kind.kind == "f":
        own = types.float32 if kind.size == 4 else types.float64  # So that an integer is rounded only once.
        return context.cast(builder, context.cast(builder, value, given, own), own, types.float64)
    return (builder.sext if getattr(given, "signed", False) else builder.zext)(value, I64)
