"""The methods and constants of the parameters' class that a workload cannot reach. They may hold secrets."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from functools import cached_property
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any

from .excerpts import written
from .narrowing import routes_in
from .ownership import is_library, is_ours

_KERNEL_FIELDS = {"function", "kernel", "start", "step", "visit"}  # A kernel's `p` has only the fields.
_GIVEN_RESULTS_FIRST = {"check", "summary", "until"}
_SELF = slice(1)


def unused_members(workload: Any) -> set[str]:
    """It is empty once `p` or `self` is used whole, as by `getattr(p, name)` or `report(p)`."""
    classes = workload.params.__mro__[:-1]
    if type(workload.params) is not type or any(is_library(cls) or is_ours(cls) for cls in classes):
        return set()
    members = [member for cls in classes for member in vars(cls).items()]
    fields = {one.name for one in dataclasses.fields(workload.params)}
    unused = {name for name, _ in members if not name.startswith("__")} - fields
    waiting = list(_callbacks(workload))
    waiting += [
        (one, _SELF) for name, member in members if name not in unused for one in _code_of(name, member)
    ]
    while waiting:
        if (read := _attributes_read(*waiting.pop())) is None:
            return set()
        waiting += [
            (one, _SELF)
            for name, member in members
            if name in read & unused
            for one in _code_of(name, member)
        ]
        unused -= read
    return unused


def is_generated(name: str, member: Any) -> bool:
    """Whether Python or `dataclass` added it to the class."""
    if isinstance(member, FunctionType) and name.startswith("__"):
        function = inspect.unwrap(member)
        return is_library(function) or function.__code__.co_filename == "<string>"
    return isinstance(member, MemberDescriptorType | GetSetDescriptorType)


def _callbacks(value: Any, field: str = "") -> Iterator[tuple[Any, slice]]:
    """Each function that may be given the dataclass, and which of its arguments that may be."""
    if dataclasses.is_dataclass(value) and is_ours(type(value)):
        for one in dataclasses.fields(value):
            yield from _callbacks(getattr(value, one.name), one.name)
    elif isinstance(value, Mapping | list | tuple):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from _callbacks(one)
    elif callable(value) and not isinstance(value, type) and field not in _KERNEL_FIELDS:
        first = (field in _GIVEN_RESULTS_FIRST) + isinstance(value, MethodType)
        yield getattr(value, "__func__", value), slice(first, None)


def _code_of(name: str, member: Any) -> list[Any]:
    """What is given the object or its class when this member is used."""
    if isinstance(member, property | cached_property | classmethod):
        return [one for part in ("fget", "fset", "func", "__func__") if (one := getattr(member, part, None))]
    is_passive = is_generated(name, member) or isinstance(member, staticmethod)
    return [member] if hasattr(member, "__get__") and not is_passive else []


def _attributes_read(function: Any, arguments: slice) -> set[str] | None:
    """Of those arguments. None if it may read any."""
    definition = written(function) if isinstance(function, FunctionType) else None
    if not definition or definition.args.vararg or (routes := routes_in(definition)) is None:
        return None
    names = [one.arg for one in [*definition.args.posonlyargs, *definition.args.args][arguments]]
    uses = [route for name in names for route in routes.get(name, ())]
    if all(route and route[0].how == "attribute" and not route[0].key.startswith("__") for route in uses):
        return {route[0].key for route in uses}
    return None
