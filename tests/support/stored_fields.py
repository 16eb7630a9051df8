"""The fields that a stored class declares, and those that a value fills, each as `Class.field`."""

import dataclasses
import typing
from collections import deque

import numpy as np


def defaults_of(kind):
    """By field, for a dataclass or a named tuple."""
    if not dataclasses.is_dataclass(kind):
        return dict.fromkeys(getattr(kind, "_fields", ())) | getattr(kind, "_field_defaults", {})
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in dataclasses.fields(kind)
    }


def declared_fields(kind, unstored=()):
    for inner in typing.get_args(kind):
        yield from declared_fields(inner, unstored)
    for name in defaults_of(kind):
        if (field := f"{kind.__name__}.{name}") not in unstored:
            yield field
            yield from declared_fields(typing.get_type_hints(kind)[name], unstored)


def filled_fields(value):
    """Those that are neither empty nor at their default."""
    for name, default in defaults_of(type(value)).items():
        inner = getattr(value, name)
        if inner.size if isinstance(inner, np.ndarray) else inner and inner != default:
            declarer = next(kind for kind in reversed(type(value).__mro__) if name in defaults_of(kind))
            yield f"{declarer.__name__}.{name}"
            yield from filled_fields(inner)
    if isinstance(value, dict | list | tuple | deque):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from filled_fields(inner)
