"""Joins the store to the workload: merges totals, gives their values, and runs the summary."""

import json
import logging
from typing import Any

from ..kernels.plain import users_traceback
from ..kernels.totals import Extremum, merge_parts
from ..kernels.workload import Bound
from ..storage import Best, Damaged, Results
from ..storage.head import Parts, Value

MOST_SUMMARY_BYTES = 100_000

log = logging.getLogger("slicewise")


class Reducer:
    def __init__(self, bound: Bound) -> None:
        self._bound = bound
        self._last_complaint = ""

    def merge(self, a: Parts, b: Parts) -> Parts:
        return merge_parts(self._bound.totals, a, b)

    def values(self, parts: Parts) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for name, total in self._bound.totals.items():
            part = parts[name]
            if isinstance(total, Extremum):
                values[name] = Best(total._value(part), self._bound.items[-part[1]]) if part else None
            else:
                values[name] = total._value(part)
        return values

    def summary(self, results: Results) -> dict[str, Any]:
        """A summary that fails costs the figures, and never the checkpoint."""
        summarise = self._bound.workload.summary
        if summarise is None or results.done == 0:
            return {}
        try:
            text = json.dumps(dict(summarise(results, self._bound.p)), default=_plain)
            if len(text) > MOST_SUMMARY_BYTES:
                raise ValueError(
                    f"its figures take {len(text):,} bytes, and the limit is {MOST_SUMMARY_BYTES:,}"
                )
            return json.loads(text)
        except Damaged:
            raise
        except Exception as error:
            if repr(error) != self._last_complaint:
                self._last_complaint = repr(error)
                log.warning(
                    "The summary failed. No work is lost: mend it, and run again.\n%s", users_traceback(error)
                )
            return {}


def _plain(value: Any) -> Any:
    if isinstance(value, Best):
        return vars(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a figure is a number, a text or a list of them, and not a {type(value).__name__}")
