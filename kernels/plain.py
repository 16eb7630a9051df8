"""Runs items in plain Python: slowly, but with bounds checks, `print`, a debugger and tracebacks."""

import math
import operator
import traceback
from collections import namedtuple
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from .items import Item
from .reach import plain_function
from .sweep import BoundSweep
from .totals import Histogram, Max, Min, Sum, Total, uint128


@dataclass(frozen=True)
class Outcome:
    """Everything that one item gave to each total, and emitted."""

    item: Item
    totals: dict[str, list[Any]]
    records: list[tuple[Any, ...]]


def run_plain(bound: BoundSweep, indices: range) -> Iterable[Outcome]:
    visit = plain_function(bound.sweep.visit) or bound.sweep.visit
    visible = {name: _python(value) for name, value in bound.visible().items()}
    p = namedtuple("Params", visible)(**visible)  # pyright: ignore
    for index in indices:
        outcome = Outcome(bound.items[index], {name: [] for name in bound.totals}, [])
        out = SimpleNamespace(
            **{name: _Total(name, total, outcome.totals[name]) for name, total in bound.totals.items()},
            _emit=lambda values, rows=outcome.records: rows.append(_record(bound, values)),
        )
        with np.errstate(over="ignore"):  # Unsigned arithmetic wraps on purpose.
            visit(outcome.item, p, out)
        yield outcome


def users_traceback(error: BaseException) -> str:
    """The traceback without Slicewise's own frames."""
    frames = [
        f
        for f in traceback.extract_tb(error.__traceback__)
        if Path(f.filename).parent != Path(__file__).parent
    ]
    return "".join(traceback.format_list(frames[1:]) + traceback.format_exception_only(error)).rstrip()


def _python(value: Any) -> Any:
    return value.item() if type(value) in (np.int64, np.float64, np.bool_) else value


def _record(bound: BoundSweep, values: tuple[Any, ...]) -> tuple[Any, ...]:
    row = []
    for (name, dtype), value in zip(bound.columns.items(), values, strict=True):
        if dtype.kind != "f":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not low <= int(value) <= high:
                raise OverflowError(f"{value} does not fit the record column {name}, which is {dtype}")
        row.append(dtype.type(value).item())
    return tuple(row)


@dataclass(frozen=True)
class _Total:
    name: str
    declared: Total
    given: list[Any]

    def add(self, value: Any) -> None:
        self._take(Sum, value)

    def keep_max(self, value: Any) -> None:
        self._take(Max, value)

    def keep_min(self, value: Any) -> None:
        self._take(Min, value)

    def tally(self, index: Any) -> None:
        self._take(Histogram, index)

    def _take(self, expected: type, value: Any) -> None:
        declared = self.declared
        if not isinstance(declared, expected):
            raise TypeError(f"out.{self.name} is a {declared}, not a {expected.__name__}")
        if isinstance(self.declared, Histogram):
            low, high = 0, self.declared.bins - 1
        elif self.declared.type is float:
            return self.given.append(float(value))
        elif self.declared.type is uint128:
            value, low, high = int(value[0]) << 64 | int(value[1]), 0, math.inf
        elif expected is Sum:
            low, high = -(2**63), 2**64 - 1
        else:
            low, high = (-(2**63), 2**63 - 1) if self.declared.type is int else (0, 2**64 - 1)
        value = int(value) if isinstance(value, np.bool_) else operator.index(value)
        if not low <= value <= high:
            raise ValueError(f"{value} is outside out.{self.name}, a {declared}, which takes {low} to {high}")
        return self.given.append(value)
