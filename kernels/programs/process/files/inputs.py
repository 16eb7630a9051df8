"""The files that the program has read, which must be the same at a restore."""

import hashlib
import time
from collections.abc import Container
from pathlib import Path
from typing import Any

from ....errors import WorkloadError

_OF_THE_SYSTEM = (
    "/proc/",
    "/sys/",
    "/etc/",
    "/lib/",
    "/lib64/",
    "/usr/lib",
    "/usr/share/",
    "/run/systemd/",
)


def is_of_the_system(path: Path) -> bool:
    return str(path).startswith(_OF_THE_SYSTEM)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ReadFiles:
    """Only those that were there before the first start, and that the program has not changed. So they do not grow."""

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self._began: int = saved["began"] if saved else time.time_ns()
        # Each one's size, time of change, and digest.
        self._files: dict[str, list] = dict(saved["files"]) if saved else {}

    def save(self) -> dict[str, Any]:
        return {"began": self._began, "files": dict(self._files)}

    def __contains__(self, path: Path) -> bool:
        return str(path) in self._files

    def note(self, path: Path) -> None:
        if is_of_the_system(path):
            return
        file, known = path.stat(), self._files.get(str(path))
        is_noted = known and known[:2] == [file.st_size, file.st_mtime_ns]
        if is_noted or (not known and file.st_ctime_ns > self._began):
            return
        with path.open("rb") as content:
            if content.read(4) == b"\x7fELF":  # An image holds its code.
                return
        self._files[str(path)] = [file.st_size, file.st_mtime_ns, _digest(path)]

    def forget(self, path: Path) -> None:
        self._files.pop(str(path), None)

    def check(self, rolled_back: Container[str] = ()) -> None:
        changed = [path for path in self._files if path not in rolled_back and not self._is_same(Path(path))]
        if changed:
            more = f" and {len(changed) - 5} more" if len(changed) > 5 else ""
            raise WorkloadError(
                f"The program has read {', '.join(changed[:5])}{more}, since changed or removed. Its results so far "
                "come from what it read. Put that back, or name a new store."
            )

    def _is_same(self, path: Path) -> bool:
        size, changed, digest = self._files[str(path)]
        if not path.is_file() or path.stat().st_size != size:
            return False
        return path.stat().st_mtime_ns == changed or _digest(path) == digest
