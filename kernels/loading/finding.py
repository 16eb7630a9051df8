"""Finding a workload by a built-in name, its file or its module, or carrying one that has no such name."""

import importlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from .. import public
from ..declaration.workload import Workload
from ..errors import WorkloadError, suggest
from ..introspection.canonical import definitions
from ..introspection.ownership import BUILT_IN_PACKAGE, file_of, installed_as
from ..introspection.references import plain_function
from .import_guards import guarded_imports, refuse_unguarded, starting_line
from .kept import KeptCode
from .main_guard import GUARD, LOADED, defines
from .pickling import pickled, unpickled

BUILT_IN = ("collatz", "ising", "lorenz", "npb-ep", "photon-slab", "pseudoprimes")
STORED = "<in the store>"  # In place of a file. Stores hold this, so it never changes.

_loading: ContextVar[str | None] = ContextVar("loading", default=None)
_neighbours: list[str] = []  # The modules that the last workload imported from its own folder.


@dataclass(frozen=True)
class Location:
    """Where a workload is, in a form that means the same from any working directory."""

    reference: str
    folder: str = ""  # Where its imports are looked for first.
    pickle: bytes = field(default=b"", repr=False)  # The workload itself, if no file defines it by name.
    kept: KeptCode | None = None  # If given, this is loaded in place of either.

    @classmethod
    def of(cls, given: "str | os.PathLike[str] | Workload") -> Self:
        typed = _reference_to(given) if isinstance(given, Workload) else str(given).strip()
        if isinstance(given, Workload) and not typed:
            return cls.holding(given)
        source, name = _split(typed)
        if is_file_name(source):
            file = Path(source).expanduser().resolve()
            return cls(f"{file}:{name}" if name else str(file), str(file.parent))
        if name:
            return cls(typed, str(Path.cwd()))
        if typed in BUILT_IN:
            return cls(typed)
        if is_program_name(typed):
            file = Path(typed).expanduser().resolve()
            return cls(str(file), str(file.parent))
        nearby = [f"{typed}.py"] if Path(f"{typed}.py").is_file() else BUILT_IN
        raise WorkloadError(
            f"There is no workload {typed}. {suggest(typed, nearby)} Name your own as file.py or module:name, or a "
            "whole program as file.cu or its executable."
        )

    @classmethod
    def holding(cls, workload: Workload) -> Self:
        """It is named after its variable, else after the function that made it, its file, or its own function."""
        names, function = _globals_of(workload), plain_function(workload._anchor())
        if function:
            definitions(function)  # Raises if it has no source, as at a prompt.
        known = [name for name, value in names.items() if value is workload and not name.startswith("_")]
        file = names.get("__file__") or ""
        if function:
            maker, _, inner = function.__qualname__.partition(".")
            known += [maker] if inner or not known else [Path(file).stem, maker]
        name = next((name for name in known if name.isidentifier() and name != "workload"), "unnamed")
        is_beside = Path(file).is_file() and not names.get("__package__") and not installed_as(file)
        folder = Path(file).resolve().parent if is_beside else Path.cwd()
        return cls(f"{STORED}:{name}", str(folder), pickled(workload, _unguarded_modules(names)))

    @property
    def name(self) -> str:
        source, name = _split(self.reference)
        if name not in ("", "workload"):
            return name
        return Path(source).stem if is_file_name(source) or Path(source).is_absolute() else source


def load(location: Location) -> Workload:
    if outer := _loading.get():
        # Each worker imports the file too, so this would otherwise start workers without end.
        raise WorkloadError(f"{outer} starts a campaign when it is imported. Put that call under {GUARD}.")
    if location.kept or location.pickle:
        return _load_pickle(location)
    source, name = _split(location.reference)
    if Path(location.reference).is_absolute() and not is_file_name(source):
        return public.Program(location.reference, _folder=location.folder)
    if location.reference in BUILT_IN:
        source = f"{BUILT_IN_PACKAGE}.{source.replace('-', '_')}"
    try:
        with _loading_of(source), _imports_from(location.folder):
            module = _run_file(Path(source)) if is_file_name(source) else _import(source)
    except (Exception, SystemExit) as error:
        cause = None if isinstance(error, WorkloadError) else error
        raise WorkloadError(_import_failure(source, error)) from cause
    found = {key: value for key, value in vars(module).items() if isinstance(value, Workload)}
    name = name or (next(iter(found)) if len(found) == 1 else "workload")
    if not found:
        raise WorkloadError(
            f"{source} defines no workload. Add one: workload = Sweep(...), Chains(...) or Simulation(...)."
        )
    if name not in found:
        raise WorkloadError(
            f"{source} has no workload named {name}. {suggest(name, (f'{source}:{n}' for n in found))}"
        )
    return found[name]


def is_from_script(workload: Workload) -> bool:
    return _globals_of(workload).get("__name__") == "__main__"


def _globals_of(workload: Workload) -> dict[str, Any]:
    return getattr(plain_function(workload._anchor()), "__globals__", {})


def _unguarded_modules(names: dict[str, Any]) -> list[ModuleType]:
    """The module with these globals, if no worker may import it."""
    module = sys.modules.get(names.get("__name__", ""))
    return [module] if module and starting_line(names.get("__file__") or "") else []


def _reference_to(workload: Workload) -> str:
    """The name by which another process would find it, if there is one."""
    names = _globals_of(workload)
    file, package = Path(names.get("__file__") or ""), names.get("__package__")
    if starting_line(file):
        return ""
    for name in (name for name, value in names.items() if value is workload):
        if not is_from_script(workload):
            return f"{names['__name__']}:{name}" if package else f"{file}:{name}" if file.is_file() else ""
        if is_file_name(file.name) and not package:
            with suppress(OSError, SyntaxError):
                if defines(file, name):
                    return f"{file}:{name}"
    return ""


def _load_pickle(location: Location) -> Workload:
    try:
        with _loading_of(f"A module that {location.name} uses"), _imports_from(location.folder):
            return location.kept.load() if location.kept else unpickled(location.pickle)
    except Exception as error:
        cause = str(error) if isinstance(error, WorkloadError) else f"{type(error).__name__}: {error}"
        raise WorkloadError(f"The copy of the workload {location.name} cannot be loaded. {cause}") from None


def is_file_name(source: str) -> bool:
    return source.lower().endswith(".py")


def is_program_name(typed: str) -> bool:
    file = Path(typed).expanduser()
    is_executable = file.is_file() and os.access(file, os.X_OK) and not is_file_name(typed)
    return file.suffix.lower() == ".cu" or is_executable


def _split(reference: str) -> tuple[str, str]:
    source, colon, name = reference.rpartition(":")
    return (source, name) if colon and name.isidentifier() else (reference, "")


@contextmanager
def _loading_of(source: str) -> Iterator[None]:
    token = _loading.set(source)
    try:
        with guarded_imports():
            yield
    finally:
        _loading.reset(token)


@contextmanager
def _imports_from(folder: str) -> Iterator[None]:
    """Look in `folder` first, and import its modules afresh each time, as a new worker will."""
    if not folder:
        yield
        return
    while _neighbours:
        sys.modules.pop(_neighbours.pop(), None)
    before = set(sys.modules)
    sys.path.insert(0, folder)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        # From now on it comes last, so that a user's queue.py cannot break Prefect or Numba.
        sys.path.remove(folder)
        sys.path += [] if folder in sys.path else [folder]
        for name in set(sys.modules) - before:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            top = Path(folder, name.partition(".")[0])
            if file == top.with_suffix(".py") or file.is_relative_to(top):
                _neighbours.append(name)


def _import(name: str) -> ModuleType:
    """One of the user's own is imported afresh the next time, wherever it lies, so that an edit is seen."""
    is_new = name not in sys.modules
    module = importlib.import_module(name)
    if is_new and not (name.startswith(BUILT_IN_PACKAGE) or installed_as(file_of(module))):
        _neighbours.append(name)
    return module


def _run_file(file: Path) -> ModuleType:
    """Run from source each time: a cached .pyc can miss an edit made within the same second."""
    text = decode_source(file.read_bytes())
    refuse_unguarded(file)
    linecache.checkcache(str(file))
    module = ModuleType(f"{LOADED}{file.stem.replace('.', '_')}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    exec(compile(text, file, "exec"), vars(module))
    return module


def _import_failure(source: str, error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename == source:
        return f"The workload {source} cannot be read: {error.strerror}."
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    where = traceback.format_list(frames[-1:])
    cause = [str(error)] if isinstance(error, WorkloadError) else traceback.format_exception_only(error)
    if type(error).__name__ == "CudaSupportError":  # Numba asks for a driver, which loading never needs.
        cause = [
            f"This uses the GPU whenever the file is imported. Put the script's host code under {GUARD}."
        ]
        if frames and "jit(" in (frames[-1].line or ""):
            cause = [
                "Numba needs a GPU to read a signature in @cuda.jit. Leave it out: the arguments give the types."
            ]
    return f"The workload {source} does not import:\n{''.join(where + cause).rstrip()}"
