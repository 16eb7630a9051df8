"""A workload that no file defines by name, as bytes: one that a function made, or a notebook's cell.

Workers and later runs get its functions, with their source and the values that they read. A store keeps these bytes,
so they hold nothing else of the program, and of Slicewise only public names and arguments, which never change.

    a line of JSON: the version of Python, and the source of each function
    a pickle: the user's classes, with their annotations
    a pickle: the workload
"""

import __future__

import dataclasses
import dis
import inspect
import io
import json
import linecache
import marshal
import operator
import os
import pickle
import pkgutil
import re
import sys
import typing
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import psutil

from .. import public
from ..declaration.workload import NoParams, Workload
from ..errors import WorkloadError
from ..introspection.canonical import digest_of
from ..introspection.dispatcher_internals import Decoration, decoration_of
from ..introspection.excerpts import excerpt, written
from ..introspection.narrowing import COPIED_MODULE, Narrowing, Route, routes_in
from ..introspection.ownership import is_library
from ..introspection.references import codes_in, references, users_functions
from ..introspection.unused_members import is_generated, unused_members
from .main_guard import GUARD

MOST_BYTES = 2**30
CLOCK_SLACK = 2.0
PACKAGE = "slicewise.kernels"  # Stores name it, so it never changes.
PYTHON = "{}.{}".format(*sys.version_info)

_PUBLIC = {id(value): name for name, value in vars(public).items() if not name.startswith("_")}
_CACHED_FUNCTION = type(lru_cache(len))
_ENVIRONMENTS = {id(value): name for name, value in vars(os).items() if name in ("environ", "environb")}


class Copy(NamedTuple):
    data: bytes
    narrowing: Narrowing  # What it holds in place of a whole value.
    modules: list[ModuleType]  # Those that it took functions or classes from.


def pickled(workload: Workload, scripts: Collection[ModuleType] = ()) -> bytes:
    """What `scripts` define is copied, as is that of `__main__`. Other modules are only named."""
    try:
        data = copy_of(workload, lambda module: module in scripts, keeps_slots=False).data
    except (pickle.PicklingError, TypeError, NameError, RecursionError) as error:
        raise WorkloadError(
            f"This workload cannot be handed to a worker: {error}. Keep that out of what its functions use, or "
            f"define the workload at the top level of a .py file that starts campaigns only under {GUARD}."
        ) from None
    if len(data) > MOST_BYTES:
        raise WorkloadError(
            f"This workload closes over {len(data) / 2**30:,.1f} GiB, and the limit is 1 GiB. "
            "Make large arrays inputs."
        )
    return data


def copy_of(workload: Workload, is_copied: Callable[[ModuleType], bool], keeps_slots: bool) -> Copy:
    """Of the modules for which `is_copied` holds, it has what the workload uses. Raises as `pickle` does.

    Unless it `keeps_slots`, every object gains a `__dict__`, which shows in its digest. Stores have such digests.
    """
    with _CopiedModules(is_copied) as copied:
        survey = _Survey(copied, left_out := _left_out(workload, copied))
        survey.dump(workload)
        survey.dump(classes := [(cls, _own_annotations(cls)) for cls in survey.classes])
        survey.refuse_copied_environment()
        pickler = _Pickler(body := io.BytesIO(), copied, survey.narrowing, left_out)
        pickler.keeps_slots = keeps_slots
        pickler.dump(classes)
        pickler.dump(workload)
    header = json.dumps({"python": PYTHON, "sources": pickler.sources}).encode()
    return Copy(b"\n".join((header, body.getbuffer())), survey.narrowing, copied.met)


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
        cls.__module__, cls.__annotations__ = COPIED_MODULE, annotations
    return unpickler.load()


def _left_out(workload: Workload, copied: "_CopiedModules") -> dict[type, set[str]]:
    """The unused members of the parameters' class and its bases, unless the code could make an object of its own."""
    if not dataclasses.is_dataclass(workload.params) or not (unused := unused_members(workload)):
        return {}
    left_out = dict.fromkeys(workload.params.__mro__[:-1], unused)
    survey = _Survey(copied, {}, follows_annotations=False)
    survey.dump([value for name, value in vars(workload).items() if name != "params"])
    for cls in left_out:
        survey.dump(
            [
                member
                for name, member in vars(cls).items()
                if name not in unused and not is_generated(name, member)
            ]
        )
    return left_out if survey.narrowing.whole.isdisjoint(map(id, left_out)) else {}


class _CopiedModules(ExitStack):
    """Has cloudpickle copy the functions and classes of a module, from when it is met until this is left."""

    def __init__(self, is_copied: Callable[[ModuleType], bool]) -> None:
        super().__init__()
        self._is_copied = is_copied
        self.met: list[ModuleType] = []

    def includes(self, module: ModuleType | None) -> bool:
        if not module or not self._is_copied(module):
            return False
        if module not in self.met:
            self.met.append(module)
            name = module.__name__
            if name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self.callback(cloudpickle.unregister_pickle_by_value, module)
        return True


class _Pickler(cloudpickle.Pickler):
    keeps_slots = False

    def __init__(
        self, file: io.BytesIO, copied: _CopiedModules, narrowing: Narrowing, left_out: dict[type, set[str]]
    ) -> None:
        super().__init__(file)
        self._copied, self.narrowing, self._left_out = copied, narrowing, left_out
        self.sources: dict[str, str] = {}
        self.classes: list[type] = []  # Those that no import would find.
        self._checked: set[FunctionType] = set()
        self._globals: dict[int, dict[str, Any]] = {}  # By the id of the original.

    def reducer_override(self, obj: Any) -> Any:
        if name := _PUBLIC.get(id(obj)):
            return pkgutil.resolve_name, (f"{PACKAGE}:{name}",)
        if obj is dataclasses.MISSING:  # cloudpickle would make another, which would be taken for a default.
            return pkgutil.resolve_name, ("dataclasses:MISSING",)
        if id(type(obj)) in _PUBLIC and dataclasses.is_dataclass(obj):
            given = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj) if field.init}
            return partial(type(obj), **{n: value for n, value in given.items() if value is not NoParams}), ()
        if name := _ENVIRONMENTS.get(id(obj)):  # As after `import os`, each process reads its own.
            return pkgutil.resolve_name, (f"os:{name}",)
        if (told := decoration_of(obj)) and not is_library(told.function):
            # Numba would pickle the function itself, without its source.
            return operator.call, (_numba_decorator(told), told.function)
        if isinstance(obj, ModuleType):
            return self._module(obj)
        is_copied = callable(obj) and self._copied.includes(sys.modules.get(getattr(obj, "__module__", "")))
        if is_copied and isinstance(obj, _CACHED_FUNCTION):  # It would be pickled by its name.
            return operator.call, (_Decorator(partial(lru_cache, **obj.cache_parameters())), obj.__wrapped__)
        if isinstance(obj, MethodType) and isinstance(obj.__func__, FunctionType):
            return self._method(obj)
        if isinstance(obj, CodeType):
            return marshal.loads, (marshal.dumps(obj),)
        for function in users_functions(obj) if isinstance(obj, FunctionType) else ():
            if function not in self._checked:
                self._checked.add(function)
                _refuse_if_edited(function)
        reduced = super().reducer_override(obj)
        if isinstance(obj, FunctionType) and reduced is not NotImplemented:
            return super().reducer_override(self._stand_in(obj))
        if isinstance(obj, type) and reduced is not NotImplemented and len(reduced) > 2:
            self.classes.append(obj)
            # By this id, cloudpickle would find the original class in this process, and overwrite its methods.
            is_id = re.compile("[0-9a-f]{32}").fullmatch
            arguments = [None if isinstance(one, str) and is_id(one) else one for one in reduced[1]]
            if self.keeps_slots and "__slots__" in vars(obj) and not obj.__dictoffset__:
                slotted = {"__slots__": obj.__slots__}
                arguments = [one | slotted if isinstance(one, dict) else one for one in arguments]
            members, slots = reduced[2]
            kept = {name: one for name, one in members.items() if name not in self._left_out.get(obj, ())}
            return reduced[0], tuple(arguments), (kept, slots), *reduced[3:]
        return reduced

    def _module(self, module: ModuleType) -> Any:
        if self._copied.includes(module):
            raise pickle.PicklingError(f"it uses the module {module.__name__} as a whole")
        if not self.narrowing.has_made(module):
            return NotImplemented
        return (
            ModuleType,
            (module.__name__,),
            {name: one for name, one in vars(module).items() if name[:2] != "__"},
        )

    def _method(self, method: MethodType) -> Any:
        return MethodType, (method.__func__, self.narrowing.narrowed(method.__self__))

    def _stand_in(self, function: FunctionType) -> FunctionType:
        """With only its own source, and only what is read of its variables. Functions of one module share theirs."""
        narrowed = self.narrowing.narrowed
        if id(names := function.__globals__) not in self._globals:
            self._globals[id(names)] = {name: narrowed(value) for name, value in list(names.items())}
        cells = [self._cell(cell) for cell in function.__closure__ or ()]
        defaults = {name: narrowed(value) for name, value in _defaults(function).items()}
        return _rebuilt(function, self._with_source(function), self._globals[id(names)], cells, defaults)

    def _cell(self, cell: CellType) -> CellType:
        with suppress(ValueError):  # It is empty.
            return CellType(self.narrowing.narrowed(cell.cell_contents))
        return cell

    def _with_source(self, function: FunctionType) -> CodeType:
        """Under a name of its own, so that the source is never taken for that of the file as it is later."""
        code = function.__code__
        if not linecache.getlines(code.co_filename):
            return code
        text = excerpt(function)
        name = f"{code.co_filename.strip('<>')} (copy {digest_of(text)[:12]})"
        self.sources[name] = text
        return _in_file(code, name)


class _Survey(_Pickler):
    """A first pass, whose bytes are not kept. It finds the user's classes, and what the functions read."""

    def __init__(
        self, copied: _CopiedModules, left_out: dict[type, set[str]], follows_annotations: bool = True
    ) -> None:
        super().__init__(io.BytesIO(), copied, Narrowing(copied.includes), left_out)
        self._follows_annotations = follows_annotations
        self._environment = os.environ.copy()
        texts = [text for pair in self._environment.items() for text in pair]
        self._texts = {form: text for text in texts for form in (text, os.fsencode(text))}
        self._texts_met: set[str] = set()
        self._cells: dict[int, bool] = {}  # By id, whether a function assigns it.

    def persistent_id(self, obj: Any) -> None:
        """Unlike `reducer_override`, this is shown dicts and strings too."""
        if type(obj) in (str, bytes):
            if obj in self._texts:
                self._texts_met.add(self._texts[obj])
        elif not isinstance(obj, int | float):
            self.narrowing.whole.add(id(obj))

    def refuse_copied_environment(self) -> None:
        copied = [pair for pair in self._environment.items() if self._texts_met.issuperset(pair)]
        if len(copied) >= max(3, len(self._environment) / 2):
            raise WorkloadError(
                f"This workload holds a copy of {len(copied)} environment variables, which its store would keep. "
                "Give it only the values that it needs, or read os.environ within its functions."
            )

    def _method(self, method: MethodType) -> Any:
        """As the items of a list, which unlike arguments may lead back to the method."""
        return list, (), None, iter([method.__func__, *self.narrowing.follow_method(method)])

    def _stand_in(self, function: FunctionType) -> FunctionType:
        """Each of its variables is replaced by a list of the parts that it reads."""
        routes = routes_in(written(function)) or {}

        def parts(name: str, value: Any) -> list[Any]:
            whole: Route = ()
            return [self.narrowing.follow(value, route) for route in routes.get(name, [whole])]

        names, code = dict(function.__globals__), function.__code__
        read = {path[0] for path in references(function)} - set(code.co_freevars)
        names |= {name: parts(name, names[name]) for name in read & names.keys()}
        self._globals[id(names)] = names  # cloudpickle goes by its id, so it must stay alive.
        cells = list(function.__closure__ or ())
        for n, name in enumerate(code.co_freevars):
            self._refuse_shared_assignment(function, name, cells[n])
            with suppress(ValueError):  # It is empty.
                cells[n] = CellType(parts(name, cells[n].cell_contents))
        defaults = {name: parts(name, value) for name, value in _defaults(function).items()}
        copy = _rebuilt(function, code, names, cells, defaults)
        copy.__annotations__ = function.__annotations__ if self._follows_annotations else {}
        return copy

    def _refuse_shared_assignment(self, function: FunctionType, name: str, cell: CellType) -> None:
        """cloudpickle gives each function a variable of its own, so the others would keep the old value."""
        is_assigned = any(
            one.opname == "STORE_DEREF" and one.argval == name and name in code.co_freevars
            for code in codes_in(function)
            for one in dis.get_instructions(code)
        )
        if id(cell) in self._cells and (is_assigned or self._cells[id(cell)]):
            raise pickle.PicklingError(
                f"its functions share the variable {name}, which one assigns as `nonlocal`"
            )
        self._cells[id(cell)] = is_assigned


def _defaults(function: FunctionType) -> dict[str, Any]:
    code, positional = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
    return dict(zip(names, positional, strict=True)) | (function.__kwdefaults__ or {})


def _rebuilt(
    function: FunctionType,
    code: CodeType,
    names: dict[str, Any],
    cells: list[CellType],
    defaults: dict[str, Any],
) -> FunctionType:
    by_keyword = {name: defaults[name] for name in function.__kwdefaults__ or ()}
    positional = tuple(value for name, value in defaults.items() if name not in by_keyword)
    copy = FunctionType(code, names, function.__name__, positional or None, tuple(cells) or None)
    copy.__kwdefaults__ = by_keyword or None
    for attribute in ("__qualname__", "__module__", "__doc__", "__annotations__", "__dict__"):
        setattr(copy, attribute, getattr(function, attribute))
    return copy


def _in_file(code: CodeType, name: str) -> CodeType:
    constants = [_in_file(one, name) if isinstance(one, CodeType) else one for one in code.co_consts]
    return code.replace(co_filename=name, co_consts=tuple(constants))


class _Decorator:
    """It is unpickled as what `make` gives, which is a decorator with the arguments that the user gave it."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make

    def __reduce__(self) -> Any:
        return self._make, ()


def _numba_decorator(told: Decoration) -> _Decorator:
    import numba

    decorator = numba.vectorize if told.is_ufunc else numba.jit
    if told.is_cuda:
        decorator = pkgutil.resolve_name("numba.cuda:jit")
    options = {name: value for name, value in told.options.items() if value not in (None, [])}
    options |= {"locals": told.locals} if told.locals else {}
    return _Decorator(partial(decorator, *([told.signatures] if told.signatures else []), **options))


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
