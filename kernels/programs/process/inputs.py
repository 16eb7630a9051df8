"""The files and the variables that the program has read. Its results stand only while those stay the same."""

import hashlib
import os
import re
import time
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from ...errors import WorkloadError

_OF_THE_SYSTEM = re.compile(r"/(proc|sys|etc|lib|lib64|usr/share|run/systemd)/|/usr/lib")
# These tell how a command was started, and differ between two terminals, or a terminal and a service.
_OF_THE_SESSION = re.compile(
    r"PATH|LD_LIBRARY_PATH|USER|LOGNAME|SHELL|SHLVL|(OLD)?PWD|_|TMPDIR|(WAYLAND_)?DISPLAY|(SSH|XDG|DBUS|TMUX)(_\w+)?"
    r"|(COLOR)?TERM|TERM_PROGRAM|COLUMNS|LINES|NO_COLOR|CLICOLOR|LANG|LANGUAGE|LC_[A-Z]+"
)
_MOST_NAMED = 5


def is_of_the_system(path: Path) -> bool:
    return bool(_OF_THE_SYSTEM.match(str(path)))


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ProgramInputs:
    """Files count only if they were there before the first start, and the program has not changed them."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        saved = saved or {"began": time.time_ns(), "files": {}, "variables": {}}
        self._began: int = saved["began"]
        self._files: dict[str, list] = dict(saved["files"])  # Each one's size, time of change, and digest.
        self._variables: dict[str, str | None] = dict(saved["variables"])  # A digest, or None if unset.

    def save(self) -> dict[str, Any]:
        return {"began": self._began, "files": dict(self._files), "variables": dict(self._variables)}

    def __contains__(self, path: Path) -> bool:
        return str(path) in self._files

    def note_file(self, path: Path) -> None:
        if is_of_the_system(path):
            return
        file, known = path.stat(), self._files.get(str(path))
        is_noted = known and known[:2] == [file.st_size, file.st_mtime_ns]
        if is_noted or (not known and file.st_ctime_ns > self._began):
            return
        with path.open("rb") as content:
            if content.read(4) == b"\x7fELF":  # An image holds its code.
                return
        self._files[str(path)] = [file.st_size, file.st_mtime_ns, digest_of(path)]

    def forget_file(self, path: Path) -> None:
        self._files.pop(str(path), None)

    def check_files(self, rolled_back: Container[str] = ()) -> None:
        changed = [path for path in self._files if path not in rolled_back and not self._is_same(Path(path))]
        if changed:
            raise WorkloadError(
                f"The program has read {_listed(changed)}, since changed or removed. Its results so far come from "
                "what it read. Put that back, or name a new store."
            )

    def note_variable(self, name: str, value: str | None) -> None:
        if not _OF_THE_SESSION.fullmatch(name):
            self._variables[name] = self._salted(value)

    def check_variables(self, environment: Mapping[str, str]) -> None:
        changed = [
            name if digest else f"{name} (then unset)"
            for name, digest in self._variables.items()
            if digest != self._salted(environment.get(name))
        ]
        if changed:
            raise WorkloadError(
                f"The program reads {_listed(changed)} from its environment, which was different when it began. Set "
                "that as it was, use `slicewise resume` to go on with the first values, or name a new store."
            )

    def _is_same(self, path: Path) -> bool:
        size, changed, digest = self._files[str(path)]
        if not path.is_file() or path.stat().st_size != size:
            return False
        return path.stat().st_mtime_ns == changed or digest_of(path) == digest

    def _salted(self, value: str | None) -> str | None:
        """A value may be a secret, and the record outlasts the program's images."""
        return None if value is None else hashlib.sha256(os.fsencode(f"{self._began}:{value}")).hexdigest()


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
