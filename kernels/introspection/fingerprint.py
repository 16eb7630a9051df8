"""A digest of all that the user's code reaches, by which a changed workload is recognised.

It fails closed: a value that it does not understand is named, and never passed over. Stores hold these digests, so the
text of a value may change only with the store's format.
"""

import dataclasses
import datetime
import decimal
import dis
import enum
import fractions
import functools
import importlib.util
import inspect
import io
import logging
import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..errors import NoSource
from .canonical import array_digest, digest_bytes, source_form, source_form_2
from .dispatcher_internals import decoration_of
from .ownership import file_of, installed_as, is_library, is_ours
from .references import codes_in, plain_function, references
from .value_objects import contents_of

_PLAIN = bool | int | float | complex | str | bytes | range | slice | np.dtype | type(...) | None
_PRINTABLE = (
    decimal.Decimal | fractions.Fraction | datetime.date | datetime.time | datetime.timedelta | PurePath
)
_NO_EFFECT = logging.Logger, io.TextIOBase, type(threading.Lock()), type(threading.RLock())
_NUMBA_OPTIONS = ("boundscheck", "error_model", "fastmath", "parallel")
_EXTENDING = {"overload_method", "overload_attribute"}
_SUBMODULES = {"linalg", "random", "fft", "ma", "path"}  # These repeat names of their packages.
_OPAQUE_CALLS = {"eval", "exec", "globals", "__import__"}


@dataclass
class Fingerprint:
    digests: dict[str, str] = field(default_factory=dict)  # By function or constant, to name a change.
    unknown: dict[str, str] = field(default_factory=dict)  # What it could not digest, and what that is.
    mutable: set[str] = field(default_factory=set)  # The entries that hold lists, dicts or other objects.


def fingerprint(
    *roots: object, objects: Mapping[str, object] = {}, form: Callable[[FunctionType], str] = source_form
) -> Fingerprint:
    """Of each of `objects`, only the attributes that the code names count."""
    return Walk(form, roots, objects).finish()


def fingerprint_2(*roots: object, objects: Mapping[str, object] = {}) -> Fingerprint:
    """The one that stores of format 2 hold, which understood less. It is only compared with such a store."""
    return Walk(source_form_2, roots, objects, contents=lambda value: None).finish()


class Walk:
    def __init__(
        self,
        form: Callable[[FunctionType], str],
        roots: tuple[object, ...],
        objects: Mapping[str, object],
        contents: Callable[[Any], object] = contents_of,
    ) -> None:
        self._contents = contents
        self._form, self._result, self._namespaces = form, Fingerprint(), dict(objects)
        self._names: dict[FunctionType, str] = {}
        self._waiting: deque[FunctionType] = deque()
        self._same_named, self._attributes, self._within = Counter[str](), set[str](), list[int]()
        # Other installed packages keep caches and the like, so of them only functions and plain constants count.
        self._own_packages = {
            "",
            *(installed_as(file_of(f)) for root in roots if (f := plain_function(root)) and file_of(f)),
        }
        self._entry, self._is_own = "", True
        for root in filter(None, roots):
            self._note(getattr(root, "__name__", "workload"), root)

    def finish(self) -> Fingerprint:
        seen: set[str] = set()
        while True:
            while self._waiting:
                self._function(self._waiting.popleft())
            self._is_own = True
            if not (members := {name: value for name, value in self._members() if name not in seen}):
                return self._result
            for name, value in members.items():
                seen.add(name)
                self._note(name, value)

    def _members(self) -> Iterator[tuple[str, object]]:
        for label, namespace in list(self._namespaces.items()):
            fields = dataclasses.fields(namespace) if dataclasses.is_dataclass(namespace) else ()
            for name in sorted(self._attributes & {*dir(namespace)} - {one.name for one in fields}):
                if not name.startswith("__"):
                    yield f"{label}.{name}", inspect.getattr_static(namespace, name, None)

    def _function(self, function: FunctionType) -> None:
        name, self._is_own = self._names[function], self._owns(function)
        self._entry = name
        try:
            self._note(name, self._form(function))
        except NoSource:
            self._unknown("a function whose source cannot be found")
        attributes = {key: value for key, value in vars(function).items() if key[:2] != "__"}
        self._note(
            name,
            (function.__defaults__, *sorted((function.__kwdefaults__ or {}).items()), *attributes.items()),
        )
        if any(_extends_numba(value) for value in function.__globals__.values()):
            self._unknown("a module that teaches Numba functions of its own")
        for code in codes_in(function):
            self._attributes |= {*code.co_names, *(one for one in code.co_consts if isinstance(one, str))}
            for one in dis.get_instructions(code):
                if one.opname == "LOAD_GLOBAL" and one.argval in _OPAQUE_CALLS:
                    self._unknown(f"a function that calls {one.argval}()")
                if one.opname == "IMPORT_NAME" and _is_users_module(one.argval):
                    self._unknown(f"a function that imports {one.argval or 'a neighbour'} as it runs")
        for path, value in sorted(references(function).items()):
            # Which function a name stands for is part of the caller's code.
            is_code = (
                plain_function(value) or inspect.isroutine(value) or isinstance(value, ModuleType | np.ufunc)
            )
            self._note(name if is_code else ".".join(path), value)

    def _note(self, name: str, value: object) -> None:
        self._entry, digests = name, self._result.digests
        try:
            text = self._text(value)
        except RecursionError:
            self._within, text = [], self._unknown("too deeply nested")
        digests[name] = digest_bytes((digests.get(name, "") + text).encode())

    def _text(self, value: Any) -> str:
        if id(value) in self._within:
            return f"<cycle {self._within.index(id(value))}>"
        self._within.append(id(value))
        text = self._constant(value) or self._code(value) or self._object(value)
        if isinstance(value, int | float | str | tuple | np.ndarray) and not isinstance(value, enum.Enum):
            text += (
                ""
                if is_library(type(value))
                else self._all("of", type(value), getattr(value, "__dict__", None))
            )
        self._within.pop()
        return text

    def _all(self, title: str, *values: object) -> str:
        return f"{title}({','.join(map(self._text, values))})"

    def _constant(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            return self._all("member", value.name, value.value, type(value))
        if isinstance(value, np.ma.MaskedArray):
            return self._all("masked", value.data, np.ma.getmaskarray(value))
        if isinstance(value, np.ndarray | np.generic):
            return (
                self._all("array", value.tolist())
                if value.dtype.hasobject
                else array_digest(np.asarray(value))
            )
        if isinstance(value, tuple):
            return self._all("tuple", *value)
        if isinstance(value, _PLAIN):
            return hex(value) if type(value) is int else ascii(value)
        if isinstance(value, _PRINTABLE):
            return ascii(f"{type(value).__name__} {value}")
        if isinstance(value, re.Pattern):
            return self._all("pattern", value.pattern, value.flags)
        return type(value).__name__ if isinstance(value, _NO_EFFECT) else ""

    def _code(self, value: Any) -> str:
        if isinstance(value, ModuleType):
            if not is_library(value) and not value.__name__.startswith("slicewise") and self._owns(value):
                self._namespaces[value.__name__] = value
            return value.__name__
        if isinstance(value, FunctionType) and self._follows(value):
            if value not in self._names:
                self._same_named[value.__name__] += 1
                self._names[value] = f"{value.__name__} {self._same_named[value.__name__]}".removesuffix(" 1")
                self._waiting.append(value)
            return self._names[value]
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, functools.partial):
            return self._all("partial", value.func, value.args, *sorted(value.keywords.items()))
        if isinstance(value, property | functools.cached_property | classmethod | staticmethod):
            return self._all("member", *(getattr(value, name, None) for name in ("fget", "func", "__func__")))
        if isinstance(value, MethodType | BuiltinFunctionType) and not isinstance(
            value.__self__, ModuleType | None
        ):
            return self._all(value.__name__, value.__self__, getattr(value, "__func__", None))
        if callable(value) and (
            inner := getattr(value, "py_func", None) or getattr(value, "__wrapped__", None)
        ):
            if isinstance(inner, FunctionType) and not is_library(inner):
                options = _options(value)
                return self._all("decorated", inner, *options) if options else self._text(inner)
            value = inner
        if isinstance(value, np.ufunc) and value.__name__.isidentifier():  # Not one from `frompyfunc`.
            return f"ufunc.{value.__name__}"
        return _library_name(value) if inspect.isroutine(value) else ""

    def _class(self, cls: Any) -> str:
        is_enum = isinstance(cls, enum.EnumType)
        values = list(cls.__members__.values()) if is_enum else []
        if is_library(cls) or is_ours(cls) or not self._owns(cls):
            return self._all(_library_name(cls) + str(getattr(cls, "_fields", "")), *values)
        members = [(name, value) for name, value in vars(cls).items() if _is_written(name, value)]
        members = [
            (name, value)
            for name, value in members
            if not (is_enum and name.startswith("_") and name.endswith("_"))
        ]
        for one in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
            values += [one.name]
            values += [
                default
                for default in (one.default, one.default_factory)
                if default is not dataclasses.MISSING
            ]
        return self._all(
            cls.__name__, *cls.__bases__, *sorted(members, key=lambda member: member[0]), *values
        )

    def _object(self, value: Any) -> str:
        cls = type(value)
        if cls.__module__.partition(".")[0] == "numba" and ".types" in cls.__module__:
            return f"numba {value}"
        if cls.__module__.partition(".")[0] == "cupy" and isinstance(getattr(value, "code", None), str):
            return self._all(
                "raw kernel", value.code, getattr(value, "name", ""), getattr(value, "options", ())
            )
        if is_ours(cls) and hasattr(value, "_identity"):
            return self._all(cls.__name__, value._identity())
        if not self._is_own:
            return cls.__name__
        self._result.mutable.add(self._entry)
        is_users = not is_library(cls) and self._owns(cls)
        if isinstance(value, dict | Mapping) and cls.__name__ != "_Environ":
            parts = [*value.items(), getattr(value, "default_factory", None)]
        elif isinstance(value, list | deque | bytearray):
            parts = list(value)
        elif isinstance(value, set | frozenset):
            parts = sorted(map(self._text, value))
        elif is_users or is_ours(cls) or isinstance(value, SimpleNamespace) or cls.__name__ == "Namespace":
            parts = []
        elif (contents := self._contents(value)) is not None:
            return self._all(_library_name(cls), contents)
        else:
            return self._unknown(f"a {_library_name(cls)}")
        return self._all("object", cls, object.__getstate__(value) if is_users or not parts else None, *parts)

    def _follows(self, function: FunctionType) -> bool:
        return not is_library(function) and not is_ours(function)

    def _owns(self, value: Any) -> bool:
        return not (file := file_of(value)) or installed_as(file) in self._own_packages

    def _unknown(self, what: str) -> str:
        if self._is_own:
            self._result.unknown.setdefault(self._entry, what)
        return what


def _options(wrapper: Any) -> list[object]:
    """What a decorator was told that can change results: Numba's options and signatures, or a table of dispatch."""
    if not (told := decoration_of(wrapper)):
        return list(getattr(wrapper, "registry", {}).items())
    options = [(name, told.options[name]) for name in _NUMBA_OPTIONS if told.options.get(name)]
    return [*options, *sorted(told.locals.items()), *map(str, told.signatures)]


def _is_written(name: str, member: Any) -> bool:
    """Whether a class's author wrote this, and not Python, whose additions differ between versions."""
    if isinstance(function := getattr(member, "__func__", member), FunctionType):
        return bool(file_of(function)) and not is_library(function) and not name.startswith("__annotate")
    is_slot = inspect.isdatadescriptor(member) and not isinstance(member, property)
    return not (is_slot or name.startswith(("__", "_abc_", "_is_protocol")))


def _extends_numba(value: Any) -> bool:
    """What such a decorator registers is reached by no name."""
    return isinstance(value, FunctionType) and value.__name__ in _EXTENDING and is_library(value)


def _is_users_module(name: str) -> bool:
    spec = name and importlib.util.find_spec(name.partition(".")[0])
    if not (spec and spec.has_location):
        return not name
    module = importlib.util.module_from_spec(spec) if spec.origin and spec.origin.endswith(".py") else None
    return (
        bool(module)
        and not is_library(module)
        and not installed_as(file_of(module))
        and module.__name__ != "slicewise"
    )


def _library_name(value: Any) -> str:
    """Without most submodules, which may differ between versions."""
    package, *inner = (getattr(value, "__module__", "") or "").split(".")
    return ".".join([package, *sorted(_SUBMODULES.intersection(inner)), value.__name__])
