"""Faults in a workload's code with which it would still run, to a result that may be wrong.

Each stops the campaign, unless the workload lists its kind in `allow`.
"""

import linecache
from enum import StrEnum
from typing import NamedTuple


class FaultKind(StrEnum):
    """Users write these values, and stores hold them."""

    RACE = "race"
    OUT_OF_BOUNDS = "out of bounds"
    UNDEFINED_VALUE = "undefined value"
    SAME_DRAWS = "same draws"
    LOST_FRACTION = "lost fraction"
    WRAPPING = "wrapping"
    IGNORED_OPTION = "ignored option"
    NOT_DETERMINISTIC = "not deterministic"
    UNHASHABLE_CODE = "unhashable code"
    OLD_PARAMETER = "old parameter"

    @classmethod
    def of(cls, error: IndexError | UnboundLocalError) -> "FaultKind":
        return cls.OUT_OF_BOUNDS if isinstance(error, IndexError) else cls.UNDEFINED_VALUE


class CodeFault(NamedTuple):
    kind: FaultKind
    message: str


class Caution(NamedTuple):
    """What is wrong with one line. With no `kind`, the line is right, but may run only on the CPU."""

    file: str
    line: int
    text: str
    kind: FaultKind | None

    def fault(self) -> CodeFault:
        assert self.kind
        source = linecache.getline(self.file, self.line).strip()
        return CodeFault(self.kind, f"{self.file}, line {self.line}:\n    {source}\n{self.text}")
