"""Top lists. The device reports each item that beats a *threshold*, among its records, and the host keeps the list.

The threshold is the list's last entry, so it rises with every launch and soon lets few through. It begins afresh with
each job, whose part is then the same whatever was computed before it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...language.totals import Extremum, Parts, Total, top_lists
from ..compiler.primitives import atomic_add, words_at
from .context import FULL, OWNER, DeviceFunction, in_sequence
from .result_buffer import EMITTED, THRESHOLD_WORDS, ResultLayout, TotalPlace

u64 = np.uint64
ZERO, ONE = u64(0), u64(1)

# A candidate's row is this, which is above the key of any record, plus the number of its list; its key; and its
# index inverted.
CANDIDATE, ROW_WORDS = 2**63, 3


def row_words(totals: Mapping[str, Total], columns: Mapping[str, Any]) -> int:
    """Of the buffer for records, or 0 if there is no use for one."""
    return max(len(columns) and 1 + len(columns), ROW_WORDS * bool(top_lists(totals)))


def updater(place: TotalPlace, key_of: Callable[[Any], tuple[Any, Any]]) -> DeviceFunction:
    """A thread holds the threshold's key, and the best that its present item has offered above the threshold."""
    threshold, best, holder, threshold_item = place.cell, place.cell + 1, place.cell + 2, place.first + 1

    def keep(total: Any, value: Any) -> None:
        ctx, key = total.ctx, key_of(value)[1]
        if key >= ctx.cells[threshold] and (
            key > ctx.cells[threshold] or ~ctx.own[OWNER] > ctx.results[threshold_item]
        ):
            ctx.cells[best], ctx.cells[holder] = max(ctx.cells[best], key), ~ctx.own[OWNER]

    return keep


def read_thresholds(layout: ResultLayout) -> DeviceFunction:
    def reader(cell: int, word: int) -> DeviceFunction:
        def read(ctx: Any, _: Any) -> None:
            ctx.cells[cell] = ctx.results[word]

        return read

    return in_sequence(
        [reader(place.cell, place.first) for place in layout.places.values() if place.is_ranked]
    )


def flush(layout: ResultLayout, width: int) -> DeviceFunction:
    """For when a thread leaves an item or a lane."""
    row_bytes = u64(8 * width)

    def flusher(mark: Any, best: int, holder: int) -> DeviceFunction:
        def flush_list(ctx: Any, _: Any) -> None:
            if ctx.cells[holder] != ZERO:
                slot = atomic_add(ctx.results, EMITTED, 1)
                ctx.own[FULL] |= u64(slot >= ctx.capacity >> ONE)
                if slot < ctx.capacity:
                    row = words_at(ctx.rows + row_bytes * slot)
                    row[0], row[1], row[2] = mark, ctx.cells[best], ctx.cells[holder]
                ctx.cells[best], ctx.cells[holder] = ZERO, ZERO

        return flush_list

    places = [place for place in layout.places.values() if place.is_ranked]
    return in_sequence([flusher(u64(CANDIDATE + n), p.cell + 1, p.cell + 2) for n, p in enumerate(places)])


class TopLists:
    """The host's side, for one job."""

    def __init__(self, totals: Mapping[str, Total]) -> None:
        self._totals = top_lists(totals)
        self._parts: Parts = {name: [] for name in self._totals}
        self._changed: Parts = {}
        self.thresholds = np.zeros((len(self._totals), THRESHOLD_WORDS), u64)

    def sift(self, rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Take the candidates out of one launch's rows. No item is among those of a list twice."""
        for n, (name, total) in enumerate(self._totals.items()):
            if len(candidates := rows[rows[:, 0] == u64(CANDIDATE + n)]):
                part = total._merge(self._parts[name], _best(total, candidates[:, 1], candidates[:, 2]))
                self._parts[name] = self._changed[name] = part
                if len(part) // 2 == total.top:
                    self.thresholds[n] = np.array([part[-2], part[-1] + 2**64 - 1], u64)
        return rows[rows[:, 0] < u64(CANDIDATE)] if self._totals else rows

    def changes(self) -> Parts:
        """The lists that have changed since the last call. To merge an entry twice does no harm."""
        changed, self._changed = self._changed, {}
        return changed


def _best(total: Extremum, keys: NDArray[np.uint64], items: NDArray[np.uint64]) -> list[int]:
    top = min(total.top or 1, len(keys))
    near = keys >= np.partition(keys, -top)[-top]
    keys, items = keys[near], items[near]
    order = np.lexsort((items, keys))[: -top - 1 : -1]
    ranked = zip(keys[order].tolist(), items[order].tolist(), strict=True)
    return [word for key, inverted in ranked for word in (key, inverted - (2**64 - 1))]
