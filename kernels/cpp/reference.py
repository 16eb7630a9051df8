"""How a workload names something in CUDA C++, with all that is needed to compile it."""

import inspect
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import WorkloadError
from ..introspection.canonical import digest_of
from .program import STRING, CProgram, SourceFile, encoded, read_program, read_text

_IN_A_FILE = re.compile(r"(?P<file>.+\.(?:cu|cuh|ptx|c|cc|cpp|h|hpp))(?::(?P<name>.*))?", re.IGNORECASE)

Programs = dict[str, tuple[CProgram, str]]  # What references have read, by a digest of what each asked for.

_kept: ContextVar[Programs | None] = ContextVar("kept", default=None)


@contextmanager
def reading_from(programs: Programs) -> Iterator[None]:
    """References that are made meanwhile read no file for what `programs` has, and add to it what it lacks."""
    token = _kept.set(programs)
    try:
        yield
    finally:
        _kept.reset(token)


@dataclass(frozen=True, eq=False, kw_only=True)
class Reference:
    """The arguments that all such take.

    Args:
        source: CUDA C++ as text, in place of a file.
        defines: Macros. They take the place of a `#define` in the source.
        include: Folders of headers.
        options: For the compiler, such as "--use_fast_math".
    """

    source: str | None = None
    defines: Any = field(default_factory=dict)
    include: Sequence[str | os.PathLike[str]] = ()
    options: Sequence[str] = ()
    # That of the file which declares it. It is an argument so that a stored copy keeps it.
    _folder: str = field(default="", repr=False)
    _kept: Programs | None = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_folder", self._folder or declaring_folder(self))
        object.__setattr__(self, "_kept", _kept.get())

    def _read(self, named: str | os.PathLike[str], defines: Mapping[str, Any]) -> tuple[CProgram, str]:
        """The program, and the name within it."""
        if self._kept is None:
            return self._read_files(named, defines)
        key = digest_of((self._folder, named, self.source, defines, self.include, self.options))
        if key not in self._kept:
            self._kept[key] = self._read_files(named, defines)
        return self._kept[key]

    def _read_files(self, named: str | os.PathLike[str], defines: Mapping[str, Any]) -> tuple[CProgram, str]:
        folder, name, source = Path(self._folder), os.fspath(named).strip(), self.source
        if source is None:
            if not (found := _IN_A_FILE.fullmatch(name)):
                raise WorkloadError(f'Name it with its file, as "file.cu:{name:.40}", or give its `source`.')
            source = (folder / Path(found["file"]).expanduser()).resolve()
            name = (found["name"] or "").strip()
            if source.suffix.lower() == ".ptx":
                return CProgram((SourceFile(source.name, read_text(source)),)), name
        elif not isinstance(source, str):
            raise WorkloadError(f"`source` is the text of {STRING}, not {source!r:.80}.")
        if not isinstance(defines, Mapping):
            raise WorkloadError(f'`defines` gives macros by name, like {{"N": 5}}, not {defines!r:.80}.')
        folders = [self.include] if isinstance(self.include, str | os.PathLike) else self.include
        include = [folder / Path(one).expanduser() for one in folders]
        return read_program(source, folder, defines, include, self.options), name


def declaring_folder(made: object) -> str:
    """That of the file whose code is making this object."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame and frame.f_locals.get("self") is made:
        frame = frame.f_back
    file = frame and frame.f_globals.get("__file__")
    return str(Path(file).resolve().parent if file else Path.cwd())


def sources_of(programs: Iterable[CProgram]) -> dict[str, str]:
    """For the record in the store."""
    files = dict.fromkeys(file for one in programs for file in one.files)
    return {
        f"c{n}-{name.rpartition('/')[2]}": encoded(text).decode(errors="replace")
        for n, (name, text) in enumerate(files)
    }
