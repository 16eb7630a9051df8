"""What an instruction gives. An integer stands for its bits, and a float is never rounded."""

import operator
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

from ..syntax import BYTES, integer

Number = int | float

_TYPE = re.compile(r"[bsu](8|16|32|64)|f32|f64|pred")
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_COMPARISONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}


class Unknown(Exception):
    """The value cannot be computed on the host."""


def _quotient(a: Number, b: Number) -> Number:
    return a / b if isinstance(a, float) else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "min": min,
    "max": max,
    "shl": lambda a, places: a << min(places, 64),
    "shr": operator.rshift,
    "div": _quotient,
    "rem": lambda a, b: a - _quotient(a, b) * b,
    "fma": lambda a, b, c: a * b + c,
}


def literal(text: str) -> Number:
    if text[:2].lower() in ("0f", "0d"):
        return typed(int(text[2:], 16), "f32" if text[1] in "fF" else "f64")
    if (value := integer(text)) is None:
        raise Unknown
    return value


def typed(value: Number, kind: str) -> Number:
    """The number that it is in a type such as "s32"."""
    if not _TYPE.fullmatch(kind) or (isinstance(value, float) and kind[0] not in "fb"):
        raise Unknown
    if isinstance(value, float):
        return value
    size = 2 if kind == "pred" else 256 ** BYTES[kind]
    if kind[0] == "f":
        return struct.unpack("<f" if kind == "f32" else "<d", (value % size).to_bytes(BYTES[kind], "little"))[
            0
        ]
    return (value + size // 2) % size - size // 2 if kind[0] == "s" else value % size


def result(opcode: str, operands: Sequence[Number]) -> Number:
    operation, *modifiers = opcode.split(".")
    if not modifiers or not _TYPE.fullmatch(kind := modifiers[-1]):
        raise Unknown
    values = [typed(one, kind) for one in operands]
    try:
        match operation:
            case "mov" | "cvta":
                return values[0]
            case "cvt" if _TYPE.fullmatch(to := modifiers[-2]):
                return float(values[0]) if to[0] == "f" else typed(int(values[0]), to)
            case "selp":
                return values[0] if typed(operands[2], "pred") else values[1]
            case "setp":
                return _COMPARISONS[modifiers[0][:2]](*values)
            case "mul" | "mad" if kind[0] != "f":
                product = int(values[0] * values[1]) >> (8 * BYTES[kind] if "hi" in modifiers else 0)
                return product + sum(operands[2:])
            case _:
                return _ARITHMETIC[operation](*values)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        raise Unknown from None
