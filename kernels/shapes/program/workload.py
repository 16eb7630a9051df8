"""`Program`: a workload that is a whole CUDA program."""

import os
import platform
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...cpp.program import read_program
from ...cpp.reference import declaring_folder
from ...declaration.items import Items
from ...declaration.shape import Shape
from ...declaration.workload import Bound, CommandLine, Workload
from ...errors import WorkloadError
from .bound import SOURCES, BoundProgram

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class ProgramParams:
    arguments: str = ""  # As they would be typed in a shell.
    folder: str = ""  # Where it runs. By default that is the folder of its first file.
    stdin: str = ""  # A file.


@dataclass(frozen=True, eq=False)
class Program(Workload):
    """Runs a CUDA program as it is, `main` and all. Its parameters are `arguments`, `folder` and `stdin`.

    Args:
        files: Its sources and any object files, or else one executable. They are relative to the workload's file.
        options: For nvcc, such as "-O3 -Iinclude -Xcompiler -fopenmp".
        environment: The names of variables to pass on, beside the harmless ones and those that its code names.
    """

    files: Paths
    _: KW_ONLY
    options: str | Sequence[str] = ()
    environment: Sequence[str] = ()
    _folder: str = field(default="", repr=False)  # That of the file which declares it.
    # The digests of its code, if that is to come from a checkpoint. Then none of its files is read.
    _saved_code: dict[str, str] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.totals or self.records or self.summary or self.until or self.extend or self.version:
            raise WorkloadError(
                "A Program prints and writes its own results. Give it only `files`, `options` and `environment`."
            )
        object.__setattr__(self, "params", ProgramParams)
        object.__setattr__(self, "_folder", self._folder or declaring_folder(self))
        super().__post_init__()

    def _anchor(self) -> object:
        return None

    def _params_of(self, typed: CommandLine) -> dict[str, str]:
        return {"arguments": shlex.join(typed.arguments), "folder": typed.folder, "stdin": typed.stdin}

    def _bind(self, p: ProgramParams, common: dict[str, Any]) -> Bound:
        if sys.platform != "linux" or platform.machine() != "x86_64":
            raise WorkloadError(
                "A whole program can be saved only under Linux on x86-64. Under Windows, run Slicewise in WSL2, or "
                "give it just the kernel, as a `KernelPass`."
            )
        for name, text in asdict(p).items():
            if re.search("[\0\ud800-\udfff]", text):
                raise WorkloadError(f"The program's {name} must be UTF-8 text with no NUL, unlike {text!a}.")
        named = [self.files] if isinstance(self.files, str | os.PathLike) else list(self.files)
        files = tuple(Path(self._folder, Path(one).expanduser()).resolve() for one in named)
        if not files:
            raise WorkloadError("The program cannot be read: `files` is empty.")
        read = () if self._saved_code else files
        if missing := [one for one in read if not one.is_file()]:
            raise WorkloadError(f"The program cannot be read: {missing[0]} is no file.")
        options = tuple(
            _words("`options`", self.options) if isinstance(self.options, str) else map(str, self.options)
        )
        sources = [one for one in read if one.suffix.lower() in SOURCES]
        if read and not sources and (options or len(read) > 1):
            raise WorkloadError(
                f"A Program is one executable, or else has a source, ending in {', '.join(SOURCES)}."
            )
        return BoundProgram(
            **common,
            shape=ProgramShape(),
            functions=(),
            items=Items.of(range(1)),
            length=1,
            files=files,
            options=options,
            sources=tuple(read_program(one, Path(self._folder), {}, [], options) for one in sources),
            environment=(self.environment,) if isinstance(self.environment, str) else tuple(self.environment),
            declared_in=Path(self._folder),
            saved_code=self._saved_code,
            words=tuple(_words("`arguments`", p.arguments)),
            folder=Path(p.folder).expanduser().resolve() if p.folder else files[0].parent,
        )


def _words(what: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise WorkloadError(f"{what} cannot be split as a shell would: {error}.") from None


class ProgramShape(Shape):
    stored_as, has_independent_items, index_name, thread_work = "program", False, "run", "threads"

    def obstacles(self, bound: BoundProgram, capability: tuple[int, int] | None, thorough: bool) -> list[str]:
        from .building import obstacles_of

        return obstacles_of(bound, capability, thorough)

    def launcher(self, bound: Bound) -> Callable[..., Any]:
        from .launcher import ProgramLauncher

        return ProgramLauncher

    def interpret(self, bound: Bound, work: range, lanes: range, state: Mapping[str, Any]) -> Iterator[Any]:
        return iter(())
