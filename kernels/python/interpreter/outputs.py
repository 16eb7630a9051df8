"""`out` and `p` in plain Python."""

import math
import operator
from collections import namedtuple
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...declaration.workload import Bound
from ...language.maps import MOST_UNITS, step_overflowed
from ...language.randomness import stream_watcher
from ...language.totals import Histogram, Max, Min, Sum, Total, uint128
from .functions import interpreted


@dataclass(frozen=True)
class Outcome:
    """Everything that one item, or one step, gave to each total, and emitted."""

    label: str  # Such as "item 7", or "lane 2, step 5".
    totals: dict[str, list[Any]]
    records: list[tuple[Any, ...]]


class Out:
    """`out` for the calls that make up one outcome."""

    def __init__(self, bound: Bound, label: str, step: int | None = None) -> None:
        totals = {**bound.totals, **bound.maps, **bound.step_totals}
        self._bound, self._outcome = bound, Outcome(label, {name: [] for name in totals}, [])
        self._stream = np.zeros(4, np.uint64)
        self._finished = False
        if watcher := stream_watcher.get():
            watcher.step = step
        vars(self).update({n: _Total(n, total, self._outcome.totals[n]) for n, total in totals.items()})

    def _call(self, function: Any, *arguments: Any, stream: tuple[int, int], emits: float = math.inf) -> None:
        self._stream[1:3], before = stream, len(self._outcome.records)
        if watcher := stream_watcher.get():
            watcher.begin_call()
        with np.errstate(over="ignore"):  # Unsigned arithmetic wraps on purpose.
            interpreted(function)(*arguments, self)
        if (count := len(self._outcome.records) - before) > emits:
            raise ValueError(
                f"{function.__name__} emitted {count} records, but the workload has emits={emits}"
            )

    def _emit(self, values: tuple[Any, ...]) -> None:
        self._outcome.records.append(record_of(self._bound, values))

    def _finish(self) -> None:
        self._finished = True


def plain_params(bound: Bound) -> Any:
    visible = {name: python_value(value) for name, value in bound.visible().items()}
    return namedtuple("Params", visible)(**visible)  # pyright: ignore


def python_value(value: Any) -> Any:
    return value.item() if type(value) in (np.int64, np.float64, np.bool_) else value


def record_of(bound: Bound, values: tuple[Any, ...]) -> tuple[Any, ...]:
    row = []
    for (name, dtype), value in zip(bound.columns.items(), values, strict=True):
        if dtype.kind != "f":
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not low <= int(value) <= high:
                raise OverflowError(f"{value} does not fit the record column {name}, which is {dtype}")
        row.append(dtype.type(value).item())
    return tuple(row)


def _units(total: Sum, value: Any) -> int:
    return round(float(value) * (1 / total.resolution)) if total.resolution else int(value)


def map_of(total: Sum, given: list[Any]) -> NDArray[Any]:
    units = np.zeros(total.shape, np.int64)
    for index, value in given:
        units[index] += _units(total, value)
    cells = units * total.resolution if total.resolution else units
    cells.flags.writeable = False
    return cells


@dataclass
class _Total:
    name: str
    declared: Total
    given: list[Any]
    settled: int = 0  # How many of those came from earlier passes.
    _cells: NDArray[Any] | None = None  # A map's value, once it has been asked for.

    def settle(self) -> None:
        """Ends a pass, for a step total."""
        if self.settled == len(self.given):
            return
        self.settled, self._cells = len(self.given), None
        if isinstance(total := self.declared, Sum) and total.shape:
            magnitudes = sum(abs(_units(total, value)) for _, value in self.given)
            if magnitudes >= MOST_UNITS:
                raise step_overflowed(self.name, total)

    @property
    def value(self) -> Any:
        if isinstance(self.declared, Sum) and self.declared.shape:
            if self._cells is None:
                self._cells = map_of(self.declared, self.given[: self.settled])
            return self._cells
        given, kind = self.given[: self.settled], getattr(self.declared, "type", int)
        if kind is complex:
            return complex(math.fsum(one.real for one in given), math.fsum(one.imag for one in given))
        if isinstance(self.declared, Sum):
            return math.fsum(given) if kind is float else sum(given)
        low, high = (-math.inf, math.inf) if kind is float else (np.iinfo(kind).min, np.iinfo(kind).max)
        extreme, none = (np.max, low) if isinstance(self.declared, Max) else (np.min, high)
        return python_value(extreme(np.array([*given, none], kind)))

    def add(self, *index_and_value: Any) -> None:
        if isinstance(self.declared, Sum) and self.declared.shape:
            self._take_at(self.declared, *index_and_value)
        else:
            self._take(Sum, *index_and_value)

    def keep_max(self, value: Any) -> None:
        self._take(Max, value)

    def keep_min(self, value: Any) -> None:
        self._take(Min, value)

    def tally(self, index: Any) -> None:
        self._take(Histogram, index)

    def _take_at(self, declared: Sum, index: Any, value: Any) -> None:
        index = tuple(map(operator.index, index if isinstance(index, tuple) else (index,)))
        if not all(0 <= i < extent for i, extent in zip(index, declared.shape, strict=True)):
            raise IndexError(f"{index} is outside out.{self.name}, whose shape is {declared.shape}")
        units = float(value) * (1 / declared.resolution) if declared.resolution else int(value)
        if declared.resolution and not np.isfinite(float(value)):
            raise ValueError(f"{value} cannot be added to out.{self.name}: a map takes only finite values")
        if not -MOST_UNITS <= units < MOST_UNITS:
            raise OverflowError(f"{value} does not fit in a cell of out.{self.name}, a {declared}")
        self.given.append((index, python_value(value)))

    def _take(self, expected: type, value: Any) -> None:
        declared = self.declared
        if not isinstance(declared, expected):
            raise TypeError(f"out.{self.name} is a {declared}, not a {expected.__name__}")
        if isinstance(self.declared, Histogram):
            low, high = 0, self.declared.bins - 1
        elif self.declared.type in (float, complex):
            return self.given.append(self.declared.type(value))
        elif self.declared.type is uint128:
            value, low, high = int(value[0]) << 64 | int(value[1]), 0, 2**128 - 1
        elif expected is Sum:
            low, high = -(2**63), 2**64 - 1
        else:
            low, high = (-(2**63), 2**63 - 1) if self.declared.type is int else (0, 2**64 - 1)
        value = int(value) if isinstance(value, np.bool_) else operator.index(value)
        if not low <= value <= high:
            raise ValueError(f"{value} is outside out.{self.name}, a {declared}, which takes {low} to {high}")
        return self.given.append(value)
