"""Keeps only those parts of a dict or of a settings object that functions read, since the others may be secrets.

After `config["size"]`, `config.get("size")` or `config.size`, that member is enough. After `config.method()`, so is
what the method reads of `self`. Any other use needs the whole.
"""

import argparse
import ast
import enum
import inspect
import os
import sys
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Number
from types import (
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Literal, NamedTuple, TypeGuard

from .excerpts import written
from .ownership import file_of, installed_as, is_library, is_ours

COPIED_MODULE = "_workload"  # In place of `__main__`, which is another module in each process.

_SEEING_EVERY_NAME = {"eval", "exec", "globals", "locals", "super", "vars"}
_PLAIN_GETS = dict.get, Mapping.get, MappingProxyType.get
_ABSENT, _WHOLE = object(), object()


class Lookup(NamedTuple):
    how: Literal["attribute", "item", "get"]
    key: Any


IsCopied = Callable[
    [ModuleType | None], bool
]  # Whether a pickle copies from a module, and does not just name it.
Route = tuple[Lookup, ...]  # From a variable to what is then used whole.


def routes_in(definition: ast.FunctionDef | ast.Lambda | None) -> dict[str, set[Route]] | None:
    """For each name in a function's body. None if any variable may be used in any way."""
    if not definition:
        return None
    body = definition.body if isinstance(definition.body, list) else [definition.body]
    nodes = [node for statement in body for node in ast.walk(statement)]
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    routes = defaultdict[str, set[Route]](set)
    for node in nodes:
        if isinstance(node, ast.Name):
            routes[node.id].add(tuple(_lookups(node, parents)))
    return None if routes.keys() & _SEEING_EVERY_NAME else dict(routes)


def _lookups(node: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> Iterator[Lookup]:
    while parent := parents.get(node):
        match parent, parents.get(parent):
            case ast.Attribute(attr="get"), ast.Call(called, [ast.Constant(key), *_]) if called is parent:
                yield Lookup("get", key)
                node = parents[parent]
            case ast.Attribute(attr=name, ctx=ast.Load()), _:
                yield Lookup("attribute", name)
                node = parent
            case ast.Subscript(slice=ast.Constant(key), ctx=ast.Load()), _:
                yield Lookup("item", key)
                node = parent
            case _:
                return


@dataclass
class _Read:
    original: Any
    members: dict[Any, Any] = field(default_factory=dict)
    narrowed: Any = None


class Narrowing:
    """First `follow` every route of every function, and note in `whole` all that is kept. Then ask for `narrowed`."""

    def __init__(self, is_copied: IsCopied) -> None:
        self._is_copied = is_copied
        self.whole: set[int] = set()  # By id.
        self._reads: dict[int, _Read] = {}

    def follow(self, value: Any, route: Route) -> Any:
        """What must be kept whole for its sake."""
        for lookup in route:
            if (member := _member(value, lookup, self._is_copied)) is _WHOLE:
                break
            read = self._reads.setdefault(id(value), _Read(value))
            if member is _ABSENT:
                return None
            value = read.members.setdefault(lookup.key, member)
        return value

    def follow_method(self, method: MethodType) -> list[Any]:
        """What must be kept whole of the object that it is bound to."""
        owner, function = method.__self__, method.__func__
        if (
            not _is_users(function)
            or not _is_record(owner, self._is_copied)
            or isinstance(owner, tuple | Mapping)
        ):
            return [owner]
        if (routes := routes_in(written(function))) is None or not function.__code__.co_argcount:
            return [owner]
        self._reads.setdefault(id(owner), _Read(owner))
        return [self.follow(owner, route) for route in routes.get(function.__code__.co_varnames[0], ())]

    def has_made(self, value: Any) -> bool:
        return any(read.narrowed is value for read in self._reads.values())

    def narrowed(self, value: Any) -> Any:
        if id(value) in self.whole or not (read := self._reads.get(id(value))):
            return value
        if isinstance(value, tuple):  # Kernels can read a named tuple, so it stays one.
            names = [name for name in getattr(value, "_fields") if name in read.members]  # noqa: B009
            members = [self.narrowed(read.members[name]) for name in names]
            read.narrowed = read.narrowed or namedtuple("Narrowed", names, module=COPIED_MODULE)(*members)
        elif read.narrowed is None:  # It is noted before it is filled, since it may hold itself.
            read.narrowed = _empty(value)
            contents = read.narrowed if isinstance(value, Mapping) else vars(read.narrowed)
            contents.update({key: self.narrowed(member) for key, member in read.members.items()})
        return read.narrowed


def _empty(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {}
    return ModuleType(value.__name__) if isinstance(value, ModuleType) else SimpleNamespace()


def _member(value: Any, lookup: Lookup, is_copied: IsCopied) -> Any:
    """`_WHOLE` unless this only fetches something that `value` holds."""
    how, key = lookup
    if isinstance(value, Mapping):
        is_plain = how == "item" or (how == "get" and getattr(type(value), "get", None) in _PLAIN_GETS)
        if not is_plain or isinstance(value, type(os.environ)):
            return _WHOLE
        return value[key] if key in value else _WHOLE if hasattr(value, "__missing__") else _ABSENT
    if how != "attribute" or key.startswith("__") or not _is_record(value, is_copied):
        return _WHOLE
    if isinstance(value, tuple):
        return getattr(value, key) if key in getattr(value, "_fields", ()) else _WHOLE
    found = inspect.getattr_static(value, key, _WHOLE)
    if isinstance(found, MemberDescriptorType) and not isinstance(value, type):  # A slot.
        return getattr(value, key, _WHOLE)
    is_own = not isinstance(value, type) and getattr(value, "__dict__", {}).get(key, _ABSENT) is found
    if not is_own and _is_users(found) and isinstance(method := getattr(value, key), MethodType):
        return method
    is_computed = hasattr(type(found), "__get__") and not is_own
    return _WHOLE if is_computed or getattr(value, key, _WHOLE) is not found else found


def _is_users(function: Any) -> TypeGuard[FunctionType]:
    if not isinstance(function, FunctionType):
        return False
    return not (
        is_library(function) or is_ours(function) or (file_of(function) and installed_as(file_of(function)))
    )


def _is_record(value: Any, is_copied: IsCopied) -> bool:
    """Whether a pickle would copy its attributes, and its type matters to no compiler."""
    if isinstance(value, ModuleType):
        return is_copied(value) or sys.modules.get(value.__name__) is not value
    if isinstance(value, enum.Enum | enum.EnumType | Number):
        return False
    if isinstance(value, type):
        is_unnamed = value.__module__ in ("__main__", COPIED_MODULE) or "<locals>" in value.__qualname__
        return is_unnamed or is_copied(sys.modules.get(value.__module__))
    if isinstance(value, tuple):
        return not all(isinstance(one, Number) for one in value)
    cls = type(value)
    return cls in (SimpleNamespace, argparse.Namespace) or not (is_library(cls) or is_ours(cls))
