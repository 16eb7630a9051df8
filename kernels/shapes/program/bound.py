"""A `Program` with values for its parameters."""

import hashlib
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...cpp.program import CProgram
from ...declaration.workload import Bound, Workload

SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx")


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundProgram(Bound):
    files: tuple[Path, ...]
    options: tuple[str, ...]
    sources: tuple[CProgram, ...]  # Each with its headers. An executable has none.
    declared_in: Path  # Paths in the options start here.
    saved_code: dict[str, str] | None  # As in `Program`.
    words: tuple[str, ...]  # Its arguments.
    folder: Path
    environment: tuple[str, ...]  # The names of the variables that it is given in any case.

    @property
    def has_main(self) -> bool:
        return True

    @property
    def has_kernels(self) -> bool:
        return True

    @property
    def has_python_kernel(self) -> bool:
        return False

    @property
    def total(self) -> int:
        return 0

    def programs(self) -> list[CProgram]:
        return list(self.sources)

    def compiled_from(self) -> dict[str, Any]:
        return {}

    def kept_workload(self) -> Workload:
        return replace(self.workload, _saved_code=self.declared_code())

    def declared_code(self) -> dict[str, str]:
        if self.saved_code:
            return self.saved_code
        texts = [pair for source in self.sources for pair in source.digests().items()]
        binaries = [(one.name, _digest(one)) for one in self.files if one.suffix.lower() not in SOURCES]
        digests = {"`options`": shlex.join(self.options)} if self.options else {}
        for name, digest in dict.fromkeys([*texts, *binaries]):
            digests[name] = digests.get(name, "") + digest  # Files in two folders may have one name.
        return digests


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:32]
