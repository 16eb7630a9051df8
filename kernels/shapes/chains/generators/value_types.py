"""The types of a generator's variables, and expressions that make values of them."""

import ast
import pickle
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ....python.transforms.stand_ins import widened
from ....python.transforms.syntax import copied, item
from .lowered import LoweredGenerator


class Members(NamedTuple):
    """The type of a tuple."""

    maker: type | None  # The class of a named one.
    types: tuple["ValueType", ...]

    def __reduce__(self) -> tuple[Any, ...]:
        if self.maker:
            raise pickle.PicklingError("another process may not find the user's class")
        return Members, tuple(self)


# A number's type, a tuple's, or the name of a type that cannot be stored as a value.
ValueType = np.dtype[Any] | Members | str

# Compiles a function of (lane, p, out), and gives the types of those of its variables that can be reached.
Inference = Callable[[FunctionType], Mapping[str, ValueType]]


def holding_integers(kind: Any, low: int, high: int) -> np.dtype[Any]:
    """The type of a uint64 or a float that may hold one of Python's integers, as `x & 2**64 - 1` does."""
    return np.dtype(kind, metadata={"integers": (low, high)})


def integers_in(value_type: np.dtype[Any]) -> tuple[int, int] | None:
    return (value_type.metadata or {}).get("integers")


def is_uniform(value_type: Members) -> bool:
    return len(set(value_type.types)) == 1 and isinstance(value_type.types[0], np.dtype)


def is_storable(value_type: ValueType) -> bool:
    if isinstance(value_type, Members):
        return all(map(is_storable, value_type.types))
    return isinstance(value_type, np.dtype)


def tuple_of(generator: LoweredGenerator, value_type: Members, members: list[ast.expr]) -> ast.expr:
    return generator.call(value_type.maker, *members) if value_type.maker else ast.Tuple(members, ast.Load())


def converted(generator: LoweredGenerator, value: ast.expr, value_type: ValueType) -> ast.expr:
    """`value`, with its numbers in the types given."""
    if isinstance(value_type, Members):
        members = [
            converted(generator, item(copied(value), n), one) for n, one in enumerate(value_type.types)
        ]
        return tuple_of(generator, value_type, members)
    if isinstance(value_type, np.dtype):
        return generator.call(widened, generator.refer(value_type.type), value)
    return value


def placeholder(generator: LoweredGenerator, versions: Sequence[ValueType]) -> ast.expr:
    """A value for a variable that has none yet, which widens none of the types that it may have."""
    first = versions[0]
    if isinstance(first, Members):
        alike = [
            one.types for one in versions if isinstance(one, Members) and len(one.types) == len(first.types)
        ]
        return tuple_of(
            generator, first, [placeholder(generator, types) for types in zip(*alike, strict=True)]
        )
    return converted(generator, ast.Constant(False), first if len(set(versions)) == 1 else np.dtype(bool))
