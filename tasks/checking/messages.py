"""What the checking process is asked, and what it reports. It ends with None."""

from dataclasses import dataclass

from ...storage.schema.entries import SavedState
from ..planning.recipe import Recipe

Capability = tuple[int, int]


@dataclass(frozen=True)
class FullCheck:
    """That of `slicewise check`. It is answered with remarks, and among them `Compiled`."""

    recipe: Recipe
    card: Capability | None  # What to compile for, if that is known.


@dataclass(frozen=True)
class ShortCheck:
    """Samples in plain Python. It is answered with `Sampling`, and then with each `CodeFault`."""

    recipe: Recipe
    seconds: float  # Of the processor's time.
    store: str = ""
    saved: SavedState | None = None  # Where the samples begin, if not at the start.
    has_ended: bool = False  # The campaign takes no step after that.


@dataclass(frozen=True)
class Sampling:
    """The workload is loaded."""

    most_seconds: float  # If the samples have not ended by then, they are stuck in compiled code.


@dataclass(frozen=True)
class Compiled:
    """The compilers have ended, and the user's code runs from here on."""


@dataclass(frozen=True)
class Remark:
    text: str
    is_fault: bool = False
