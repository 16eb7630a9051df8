"""A workload that no file defines by name, as bytes: one that a function made, or a notebook's cell.

Workers and later runs get its functions, with their source and all that they close over. A store keeps these bytes,
so of Slicewise they refer only to public names and arguments, which never change.

    a line of JSON: the version of Python, and the source files
    a pickle: the user's classes, with their annotations
    a pickle: the workload
"""

import __future__

import dataclasses
import inspect
import io
import json
import linecache
import marshal
import operator
import pickle
import pkgutil
import re
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import psutil

from . import public
from .declaration.workload import NoParams, Workload
from .errors import WorkloadError
from .source.canonical import digest_of
from .source.dispatcher_internals import Decoration, decoration_of
from .source.main_guard import GUARD
from .source.ownership import is_library
from .source.references import users_functions

MOST_BYTES = 2**30
CLOCK_SLACK = 2.0
MODULE = "_workload"  # In place of `__main__`, which is another module in each process.
PACKAGE = "slicewise.kernels"  # Stores name it, so it never changes.
PYTHON = "{}.{}".format(*sys.version_info)

_PUBLIC = {id(value): name for name, value in vars(public).items() if not name.startswith("_")}


def pickled(workload: Workload, scripts: Iterable[ModuleType] = ()) -> bytes:
    """What `scripts` define is copied, as is that of `__main__`. Other modules are only named."""
    try:
        with _by_value(scripts):
            survey = _Pickler(io.BytesIO())
            survey.dump(workload)
            pickler = _Pickler(body := io.BytesIO())
            pickler.dump([(cls, _own_annotations(cls)) for cls in survey.classes])
            pickler.dump(workload)
    except (pickle.PicklingError, TypeError, NameError, RecursionError) as error:
        raise WorkloadError(
            f"This workload cannot be handed to a worker: {error}. Keep that out of what its functions use, or "
            f"define the workload at the top level of a .py file that starts campaigns only under {GUARD}."
        ) from None
    if body.tell() > MOST_BYTES:
        raise WorkloadError(
            f"This workload closes over {body.tell() / 2**30:,.1f} GiB, and the limit is 1 GiB. "
            "Make large arrays inputs."
        )
    return json.dumps({"python": PYTHON, "sources": pickler.sources}).encode() + b"\n" + body.getvalue()


def unpickled(data: bytes) -> Workload:
    """A copy that shares no function, class or value with the original. This runs the workload's code."""
    header = json.loads((file := io.BytesIO(data)).readline())
    if header["python"] != PYTHON:
        raise WorkloadError(
            f"It was stored by Python {header['python']}, and this is {PYTHON}. Run the program that made it again."
        )
    for name, text in header["sources"].items():
        linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    unpickler = pickle.Unpickler(file)
    for cls, annotations in unpickler.load():
        cls.__module__, cls.__annotations__ = MODULE, annotations
    return unpickler.load()


@contextmanager
def _by_value(modules: Iterable[ModuleType]) -> Iterator[None]:
    with ExitStack() as undo:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, str] = {}
        self.classes: list[type] = []  # Those that no import would find.
        self._checked: set[FunctionType] = set()

    def reducer_override(self, obj: Any) -> Any:
        if name := _PUBLIC.get(id(obj)):
            return pkgutil.resolve_name, (f"{PACKAGE}:{name}",)
        if obj is dataclasses.MISSING:  # cloudpickle would make another, which would be taken for a default.
            return pkgutil.resolve_name, ("dataclasses:MISSING",)
        if id(type(obj)) in _PUBLIC and dataclasses.is_dataclass(obj):
            given = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj) if field.init}
            return partial(type(obj), **{n: value for n, value in given.items() if value is not NoParams}), ()
        if (told := decoration_of(obj)) and not is_library(told.function):
            # Numba would pickle the function itself, without its source.
            return operator.call, (_Decorator(told), told.function)
        if isinstance(obj, CodeType):
            return marshal.loads, (marshal.dumps(self._with_source(obj)),)
        for function in users_functions(obj) if isinstance(obj, FunctionType) else ():
            if function not in self._checked:
                self._checked.add(function)
                _refuse_if_edited(function)
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented and len(reduced) > 2:
            self.classes.append(obj)
            # By this id, cloudpickle would find the original class in this process, and overwrite its methods.
            is_id = re.compile("[0-9a-f]{32}").fullmatch
            arguments = [None if isinstance(one, str) and is_id(one) else one for one in reduced[1]]
            return reduced[0], tuple(arguments), *reduced[2:]
        return reduced

    def _with_source(self, code: CodeType) -> CodeType:
        """Under a name of its own, so that the source is never taken for that of the file as it is later."""
        if not (text := "".join(linecache.getlines(code.co_filename))):
            return code
        name = f"{code.co_filename.strip('<>')} (copy {digest_of(text)[:6]})"
        self.sources[name] = text
        constants = [self._with_source(one) if isinstance(one, CodeType) else one for one in code.co_consts]
        return code.replace(co_filename=name, co_consts=tuple(constants))


class _Decorator:
    """It is unpickled as Numba's decorator, with the arguments that the user gave it."""

    def __init__(self, told: Decoration) -> None:
        self._told = told

    def __reduce__(self) -> Any:
        import numba

        told = self._told
        decorator = numba.vectorize if told.is_ufunc else numba.jit
        if told.is_cuda:
            decorator = pkgutil.resolve_name("numba.cuda:jit")
        options = {name: value for name, value in told.options.items() if value not in (None, [])}
        options |= {"locals": told.locals} if told.locals else {}
        return partial(decorator, *([told.signatures] if told.signatures else []), **options), ()


def _own_annotations(cls: type) -> dict[str, Any]:
    """Those of a dataclass as types, since no other process has the names that their text refers to."""
    own = inspect.get_annotations(cls)
    with suppress(NameError):  # Then it cannot be the parameters' class.
        return {name: hint for name, hint in typing.get_type_hints(cls).items() if name in own}
    return own


def _refuse_if_edited(function: FunctionType) -> None:
    """What gets compiled is the source, which must be that of the function that the caller holds."""
    code = function.__code__
    if not _is_as_written(code):
        linecache.checkcache(code.co_filename)  # The module may have been imported again since.
        if not _is_as_written(code):
            raise WorkloadError(
                f"{code.co_filename} was edited after {code.co_name} was defined. Import it again, or start the "
                "program again."
            )


def _is_as_written(code: CodeType) -> bool:
    text, entry = "".join(linecache.getlines(code.co_filename)), linecache.cache.get(code.co_filename, ())
    edited = entry[1] if len(entry) > 1 else None  # None for a notebook's cell, which cannot change.
    if not edited or edited < psutil.Process().create_time() - CLOCK_SLACK:
        return True
    try:
        flags = code.co_flags & __future__.annotations.compiler_flag
        codes = [compile(text, code.co_filename, "exec", flags, dont_inherit=True)]
    except SyntaxError:
        return False
    for one in codes:
        codes += [constant for constant in one.co_consts if isinstance(constant, CodeType)]
    return code in codes
