"""Gives plain Python the widths that compiled code computes in.

NumPy keeps the sum of two int8 an int8, where compiled code gives its value. `check` would report that as a fault.
"""

import ast
import operator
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

_wraps = ContextVar("wraps", default=False)


class Opaque:
    """A number whose value is not known. A library's function of it gives it back."""


@contextmanager
def wrapping(wraps: bool) -> Iterator[None]:
    """For compiled code that does not check its integers. So a hash gives the index that it gives there."""
    token = _wraps.set(wraps)
    try:
        yield
    finally:
        _wraps.reset(token)


def widen_arithmetic(definition: Definition) -> None:
    def operation(op: ast.operator, *operands: ast.expr, prefix: str = "") -> ast.Call:
        function = definition.refer(getattr(operator, prefix + _OPERATORS[type(op)]))
        has_literal = any(
            isinstance(one, ast.Constant) or type(definition.static(one)) is int for one in operands
        )
        return definition.call(
            _apply, function, *operands, ast.Constant(has_literal or isinstance(op, ast.LShift))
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


def _apply(operation: Any, a: Any, b: Any, has_literal: bool) -> Any:
    is_power = operation in (operator.pow, operator.ipow)
    left = a if is_power and isinstance(a, np.floating) else _widened(a, b, has_literal)
    result = operation(left, _widened(b, a, has_literal))
    return _wrapped(result) if _wraps.get() and type(result) is int else result


def _wrapped(x: int) -> int:
    return (x + 2**63) % 2**64 - 2**63


def _widened(x: Any, other: Any, has_literal: bool) -> Any:
    if type(other) is np.uint64 and isinstance(x, np.signedinteger):
        return int(x)  # NumPy would make both floats.
    is_narrow = isinstance(x, np.bool_ | np.integer) and x.itemsize < 8
    wraps = isinstance(x, np.unsignedinteger) and (
        isinstance(other, np.unsignedinteger | np.bool_)
        or (has_literal and type(other) is int and 0 <= other <= np.iinfo(x).max)
    )
    if is_narrow and not wraps:
        return np.int64(x)
    return np.float64(x) if type(x) is np.float32 and type(other) in (int, float) else x


def _call(function: Any, *arguments: Any) -> Any:
    unknown = [one for one in arguments if isinstance(one, Opaque)]
    if isinstance(function, type) and issubclass(function, np.integer) and [*map(type, arguments)] == [int]:
        return np.int64(_wrapped(arguments[0])).astype(function)  # NumPy would refuse one that does not fit.
    return unknown[0] if unknown else function(*arguments)
