"""Gives plain Python the widths that compiled code computes in, and notes where an integer outgrows 64 bits.

NumPy keeps the sum of two bytes a byte, where Numba widens it. Without this, `check` would report that as a fault.
"""

import ast
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..transforms.definition import Definition
from ..transforms.substitutes import library_name
from ..transforms.syntax import assign, load, replace_nodes, replace_within

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"}
_OPERATORS |= {ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift"}
_OF_NUMBERS = ("math.", "cmath.", "numpy.", "builtins.min", "builtins.max", "builtins.int", "builtins.float")

overflows: dict[tuple[str, int], None] = {}  # The files and lines, in the order in which they were met.
_wraps = ContextVar("wraps", default=False)


class Opaque:
    """A number whose value is not known. A library's function of it gives it back."""


@contextmanager
def wrapping() -> Iterator[None]:
    """Meanwhile, such an integer wraps as a compiled one does. So a hash gives the index that it gives there."""
    token = _wraps.set(True)
    try:
        yield
    finally:
        _wraps.reset(token)


def widen_arithmetic(definition: Definition) -> None:
    def operation(op: ast.operator, *operands: ast.expr, prefix: str = "") -> ast.Call:
        return definition.call(
            _apply, definition.refer(getattr(operator, prefix + _OPERATORS[type(op)])), *operands
        )

    def change(node: Any) -> ast.AST | None:
        replace_within(node, change)
        match node:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return operation(op, left, right)
            case ast.AugAssign(ast.Name(name), op, value) if type(op) in _OPERATORS:
                return assign(name, operation(op, load(name), value, prefix="i"))
            case ast.Call(callee, arguments, []) if library_name(definition.static(callee)).startswith(
                _OF_NUMBERS
            ):
                return definition.call(_call, callee, *arguments)
        return node

    replace_nodes(definition.body, change)


def _apply(operation: Any, a: Any, b: Any) -> Any:
    is_power = operation in (operator.pow, operator.ipow)
    result = operation(a if is_power and isinstance(a, np.floating) else _widened(a, b), _widened(b, a))
    if type(result) is int and not -(2**63) <= result < 2**63:
        frame = sys._getframe(1)
        overflows[frame.f_code.co_filename, frame.f_lineno] = None
        if _wraps.get():
            return (result + 2**63) % 2**64 - 2**63
    return result


def _widened(x: Any, other: Any) -> Any:
    if isinstance(x, np.bool_ | np.integer) and x.itemsize < 8:
        return (np.uint64 if x.dtype.kind == "u" and isinstance(other, np.unsignedinteger) else np.int64)(x)
    return np.float64(x) if type(x) is np.float32 and type(other) in (int, float) else x


def _call(function: Any, *arguments: Any) -> Any:
    unknown = [one for one in arguments if isinstance(one, Opaque)]
    return unknown[0] if unknown else function(*arguments)
