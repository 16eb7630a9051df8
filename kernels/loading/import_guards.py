"""Two things that loading a workload must not do, in its own file or in any that it imports.

A file that starts a campaign is never run: it may well delete that campaign's store first. And a `@cuda.jit` kernel
is never launched, since it may hold the GPU for days.
"""

import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import WorkloadError
from ..introspection.dispatcher_internals import LAUNCHING_MODULE, launchers
from ..introspection.ownership import NUMERICAL, is_users_file
from .main_guard import GUARD, line_running_unguarded, line_that_starts_a_campaign


def starting_line(file: str | Path) -> int | None:
    """Where importing the file would start a campaign."""
    with suppress(OSError, SyntaxError, ValueError):  # Importing it will say why.
        if b"slicewise" in Path(file).read_bytes() or is_users_file(str(file)):
            return line_that_starts_a_campaign(Path(file)) or line_running_unguarded(Path(file))
    return None


def refuse_unguarded(file: str | Path) -> None:
    if line := starting_line(file):
        raise WorkloadError(
            f"{file}, line {line}, starts a campaign whenever the file is imported, and each worker would import it. "
            f"Put that, and all else that only the script should do, under {GUARD}."
        )


@contextmanager
def guarded_imports() -> Iterator[None]:
    """It binds only this thread."""
    with ExitStack() as undo:
        guard = _Guard(undo)
        if launching := sys.modules.get(LAUNCHING_MODULE):
            guard.forbid_launches(launching)
        sys.meta_path = [guard, *sys.meta_path]  # A new list, since other threads may be going through it.
        try:
            yield
        finally:
            sys.meta_path = [one for one in sys.meta_path if one is not guard]
    if guard.refusal:  # The script has caught it.
        raise guard.refusal


class _Guard:
    """A finder of modules, which only looks at what the others find."""

    def __init__(self, undo: ExitStack) -> None:
        self.refusal: WorkloadError | None = None
        self._undo, self._thread = undo, threading.current_thread()

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_known = fullname.partition(".")[0] in (*NUMERICAL, "slicewise")
        if threading.current_thread() is not self._thread or (is_known and fullname != LAUNCHING_MODULE):
            return None
        others = (one for one in sys.meta_path if one is not self and hasattr(one, "find_spec"))
        spec = next(filter(None, (one.find_spec(fullname, path, target) for one in others)), None)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            execute = loader.exec_module

            # Only now, since a search for a module need not import it.
            def exec_module(module: ModuleType) -> None:
                del loader.exec_module
                refuse_unguarded(loader.path)
                execute(module)
                if fullname == LAUNCHING_MODULE:
                    self.forbid_launches(module)

            loader.exec_module = exec_module
        return spec

    def forbid_launches(self, module: ModuleType) -> None:
        for launcher in launchers(module):
            self._undo.callback(setattr, launcher, "__call__", launcher.__call__)
            launcher.__call__ = self._refusing(launcher.__call__)

    def _refusing(self, launch: Any) -> Any:
        def refuse(launcher: Any, *arguments: Any) -> Any:
            if threading.current_thread() is not self._thread:
                return launch(launcher, *arguments)
            place = next(one for one in reversed(traceback.extract_stack()) if one.name == "<module>")
            self.refusal = WorkloadError(
                f"{place.filename}, line {place.lineno}, launches {launcher.dispatcher.__name__} whenever the file is "
                f"imported, without Slicewise. Put the script's host code under {GUARD}."
            )
            raise self.refusal

        return refuse
