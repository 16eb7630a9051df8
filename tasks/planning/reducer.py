"""Joins the store to the workload: merges totals, gives their values, and runs the summary and `until`."""

import json
import logging
import traceback
from collections.abc import Callable
from typing import Any

from ...kernels.declaration.workload import Bound
from ...kernels.errors import ResultError, users_traceback
from ...kernels.language.maps import add_cells
from ...kernels.language.totals import Extremum, Part, entries, merge_parts
from ...storage import Best, Damaged, Results
from ...storage.arrays.maps import Cells
from ...storage.schema.entries import ComplexValue, Parts, Ranking, Value
from .patience import Patience

MOST_SUMMARY_BYTES = 100_000
UNTIL_WAS_TRUE = "`until` was true"  # How that reason for an early end begins.

log = logging.getLogger("slicewise")


class WorkloadReducer:
    def __init__(self, bound: Bound, patience: Patience, asks_until: bool = True) -> None:
        self._bound, self.patience, self._asks_until = bound, patience, asks_until
        self._last_complaint = ""

    def merge(self, a: Parts, b: Parts) -> Parts:
        return merge_parts(self._bound.totals, a, b)

    def values(self, parts: Parts) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for name, total in self._bound.totals.items():
            part = parts[name]
            if not isinstance(total, Extremum):
                value = total._value(part)
                values[name] = ComplexValue(value.real, value.imag) if isinstance(value, complex) else value
            elif total.top:
                values[name] = Ranking(
                    int(total.top), tuple(self._best(total, entry) for entry in entries(part))
                )
            else:
                values[name] = self._best(total, part) if part else None
        return values

    def add_cells(self, name: str, a: Cells, b: Cells) -> Cells:
        return add_cells(name, self._bound.maps[name], a, b)

    def verdict(self, results: Results, count: int) -> str:
        return self.patience.call("The workload's `until`", lambda: self._verdict(results, count))

    def summary(self, results: Results) -> dict[str, Any]:
        if (summarise := self._bound.workload.summary) is None or not (
            results.done or results._head.frontier
        ):
            return {}
        return self.patience.call("The workload's `summary`", lambda: self._summary(summarise, results))

    def _verdict(self, results: Results, count: int) -> str:
        """Unlike the summary, `until` decides the results, so the campaign cannot go on without its answer."""
        until = self._bound.workload.until
        where = f"{count:,} {self._bound.shape.index_name}s"
        assert until
        try:
            return (
                f"{UNTIL_WAS_TRUE} after {where}."
                if self._asks_until and until(results, self._bound.p)
                else ""
            )
        except Exception as error:
            if _is_the_stores(error):
                raise
            raise ResultError(
                f"`until` raised an exception after {where}:\n{users_traceback(error)}\n"
                "Mend it, and run again with --accept-code."
            ) from None

    def _summary(self, summarise: Callable[..., Any], results: Results) -> dict[str, Any]:
        """A summary that fails costs the figures, and never the checkpoint."""
        try:
            text = json.dumps(dict(summarise(results, self._bound.p)), default=_plain)
            if len(text) > MOST_SUMMARY_BYTES:
                raise ValueError(
                    f"its figures take {len(text):,} bytes, and the limit is {MOST_SUMMARY_BYTES:,}"
                )
            return json.loads(text)
        except Exception as error:
            if _is_the_stores(error):
                raise
            if repr(error) != self._last_complaint:
                self._last_complaint = repr(error)
                log.warning(
                    "The summary failed. No work is lost: mend it, and run again.\n%s", users_traceback(error)
                )
            return {}

    def _best(self, total: Extremum, part: Part) -> Best:
        item = self._bound.items[-part[1]]
        return Best(total._value(part), tuple(item) if isinstance(item, tuple) else item)


def _is_the_stores(error: Exception) -> bool:
    """Whether the user's function failed only in reading the results. That is for our caller to mend or wait out."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return isinstance(error, Damaged | OSError) and any(m.startswith("slicewise.storage.") for m in modules)


def _plain(value: Any) -> Any:
    if isinstance(value, Best):
        return vars(value)
    if isinstance(value, complex):
        return vars(ComplexValue(float(value.real), float(value.imag)))
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a figure is a number, a text or a list of them, and not a {type(value).__name__}")
