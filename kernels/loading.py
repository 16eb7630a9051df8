"""Finding a workload by a built-in name, `file.py[:name]` or `module:name`."""

import ast
import importlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Self

from . import public  # noqa: F401 (It defines the subclasses of `Workload`.)
from .declaration.workload import Workload
from .errors import WorkloadError, suggest
from .source.ownership import BUILT_IN_PACKAGE
from .source.references import plain_function
from .source.script_pruning import workload_part

BUILT_IN = ("collatz", "ising", "lorenz", "npb-ep", "photon-slab", "pseudoprimes")

_loading: ContextVar[str | None] = ContextVar("loading", default=None)
_neighbours: list[str] = []  # The modules that the last workload imported from its own folder.


@dataclass(frozen=True)
class Location:
    """Where a workload is, in a form that means the same from any working directory."""

    reference: str
    folder: str = ""  # Where its imports are looked for first.

    @classmethod
    def of(cls, given: "str | os.PathLike[str] | Workload") -> Self:
        typed = _reference_to(given) if isinstance(given, Workload) else str(given).strip()
        source, name = _split(typed)
        if is_file_name(source):
            file = Path(source).expanduser().resolve()
            return cls(f"{file}:{name}" if name else str(file), str(file.parent))
        if name:
            return cls(typed, str(Path.cwd()))
        if typed in BUILT_IN:
            return cls(typed)
        nearby = [f"{typed}.py"] if Path(f"{typed}.py").is_file() else BUILT_IN
        raise WorkloadError(
            f"There is no workload {typed}. {suggest(typed, nearby)} Name your own as file.py or module:name."
        )

    @property
    def name(self) -> str:
        source, name = _split(self.reference)
        return name if name not in ("", "workload") else Path(source).stem if is_file_name(source) else source


def load(location: Location) -> Workload:
    if outer := _loading.get():
        # Each worker imports the file too, so this would otherwise start workers without end.
        raise WorkloadError(
            f'{outer} starts a campaign when it is imported. Put that call under `if __name__ == "__main__":`.'
        )
    source, name = _split(location.reference)
    if location.reference in BUILT_IN:
        source = f"{BUILT_IN_PACKAGE}.{source.replace('-', '_')}"
    token = _loading.set(source)
    try:
        with _imports_from(location.folder):
            module = _run_file(Path(source)) if is_file_name(source) else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        cause = None if isinstance(error, WorkloadError) else error
        raise WorkloadError(_import_failure(source, error)) from cause
    finally:
        _loading.reset(token)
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


def _reference_to(workload: Workload) -> str:
    """Workers are other processes, and must find it by name."""
    names = getattr(plain_function(workload._anchor()), "__globals__", {})
    if not (names.get("__package__") or Path(names.get("__file__", "")).is_file()):
        raise WorkloadError(
            "This workload was defined in a notebook or at a prompt, where no worker or later run can find it. "
            'Put it in a file, for example with %%writefile mine.py at the top of its cell, and pass "mine.py".'
        )
    for name, value in names.items():
        if value is workload:
            return f"{names['__name__'] if names.get('__package__') else names['__file__']}:{name}"
    raise WorkloadError(
        "A worker could not find this workload. Assign it to a name at the top level of the .py file that "
        "defines its function, and import it from there."
    )


def is_file_name(source: str) -> bool:
    return source.lower().endswith(".py")


def _split(reference: str) -> tuple[str, str]:
    source, colon, name = reference.rpartition(":")
    return (source, name) if colon and name.isidentifier() else (reference, "")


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
            file, top = (
                Path(getattr(sys.modules[name], "__file__", None) or ""),
                Path(folder, name.partition(".")[0]),
            )
            if file == top.with_suffix(".py") or file.is_relative_to(top):
                _neighbours.append(name)


def _run_file(file: Path) -> ModuleType:
    """Run from source each time: a cached .pyc can miss an edit made within the same second."""
    text = decode_source(file.read_bytes())
    linecache.checkcache(str(file))
    module = ModuleType(f"_workload_{file.stem.replace('.', '_')}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    exec(compile(workload_part(ast.parse(text, file), _subclass_names(Workload)), file, "exec"), vars(module))
    return module


def _subclass_names(base: type) -> list[str]:
    return [name for one in base.__subclasses__() for name in (one.__name__, *_subclass_names(one))]


def _import_failure(source: str, error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename == source:
        return f"The workload {source} cannot be read: {error.strerror}."
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    where = traceback.format_list(frames[-1:])
    cause = [str(error)] if isinstance(error, WorkloadError) else traceback.format_exception_only(error)
    return f"The workload {source} does not import:\n{''.join(where + cause).rstrip()}"
