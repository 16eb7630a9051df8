"""What can go wrong with a workload or on a device, divided by what the caller should do."""

import linecache
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

REMADE = (
    "`{}` is made again in the same memory, so its old value would be lost under this name too. Copy its elements, or "
    "make one array with a first axis of 2."
)


class WorkloadError(ValueError):
    """The workload, a parameter or an input is wrong. Only the user can mend it."""


class NoSource(WorkloadError):
    """A function is in no file, as when `exec` made it."""


class PortabilityWarning(RuntimeWarning):
    """The code is right, but may run only on the CPU."""


class NoteKind(StrEnum):
    DOUBT = "doubt"  # Results may differ from those of the native build. They carry the note.
    NOT_DETERMINISTIC = "not deterministic"  # They may differ between two runs, and carry the note.
    REMARK = "remark"  # It has no bearing on them.


class Note(NamedTuple):
    """What the user should know of a kernel of theirs, which runs all the same."""

    text: str
    kind: NoteKind = NoteKind.DOUBT

    @property
    def may_vary(self) -> bool:
        return self.kind is NoteKind.NOT_DETERMINISTIC


class ItemError(Exception):
    """One item or step cannot be computed. Without a `reason`, it raised an exception."""

    def __init__(self, index: int, reason: str = "", lane: int | None = None) -> None:
        super().__init__(index, reason, lane)
        self.lane = lane
        self.index = index
        self.reason = reason


class ResultError(Exception):
    """The results cannot take more work, though no one item or step is to blame."""


class DeviceError(Exception):
    """The device failed, and this process may be unable to use it again. Start a new one."""

    def __init__(self, message: str, watchdog: bool = False, code: int = 0) -> None:
        super().__init__(message)
        self.code = code
        self.watchdog = watchdog


def error_at(file: str, line: int, cause: str) -> WorkloadError:
    text = linecache.getline(file, line).strip()
    return WorkloadError(f"The workload does not compile.\n  {file}, line {line}:\n    {text}\n{cause}")


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that ends a message about an unknown name."""
    known = list(known)
    if nearest := get_close_matches(name, known, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."


def users_traceback(error: BaseException) -> str:
    """The traceback without Slicewise's own frames."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not _is_ours(Path(frame.filename))
    ]
    return "".join(traceback.format_list(frames) + traceback.format_exception_only(error)).rstrip()


def _is_ours(file: Path) -> bool:
    root = Path(__file__).parents[1]
    is_within = any(file.is_relative_to(root / folder) for folder in ("cli", "tasks", "kernels"))
    return is_within and file.parent != root / "kernels" / "workloads"
