"""What to run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_HARMLESS = re.compile(
    r"PATH|HOME|USER|LOGNAME|TMPDIR|TMP|TEMP|TERM|TZ|COLUMNS|LINES|NO_COLOR|LANG|LANGUAGE|LC_[A-Z]+|LD_LIBRARY_PATH"
    r"|(OMP|GOMP|KMP|MALLOC)_\w+|(OPENBLAS|MKL)_NUM_THREADS"
)


@dataclass(frozen=True)
class Command:
    executable: Path
    arguments: Sequence[str]
    folder: Path
    environment: Mapping[str, str] = field(default_factory=dict)
    is_terminal: bool = False  # Whether stdout and stderr seem to be one.
    stdin: Path | None = None  # Without a file, reading stdin is refused.
    name: Path | None = None  # Where the program is told that it is, if that is not `executable`.
    withheld: Sequence[str] = ()  # Variables that are set, but not given. Asking for one stops the program.
    heeded: Sequence[str] = ()  # Variables that count as read, whether or not it calls `getenv`.


def harmless_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that programs commonly need and that hold no secret. An image holds all that it is given."""
    return {name: value for name, value in environment.items() if _HARMLESS.fullmatch(name)}
