"""The commit of a sweep: how a finished slice becomes part of the store.

    at the frontier:   append its records  ->  swap the head  ->  publish
    beyond it:         park it in a file   ->  swap the head; whoever closes the gap appends it

On S3 a slice with records is always parked, for the reason that `table.append` gives.
The swap is the checkpoint. A crash before it leaves only bytes that nothing refers to, and what comes
after it is done again by the next `settle`.
"""

import io
import json
import logging
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

from ..arrays import maps, table
from ..arrays.table import Block
from ..errors import Damaged, Fenced
from ..files.base import seal
from ..reader import Results, results_of
from ..schema import claims
from ..schema.head import Head, Parked, Parts, Saved, Span, Value
from ..store import PARKED, Store

MOST_TAKEN_BYTES = 64 * 2**20

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Slice:
    span: Span  # Items or steps.
    parts: Parts
    records: Sequence[Block]
    kind: str  # of the device that computed it
    additions: maps.Additions = field(default_factory=dict)
    reason: str = ""  # Why a sweep ends with it.

    # Only chains and simulations have the rest.
    frames: Sequence[Block] = ()
    saved: Saved | None = None
    progress: int | None = None
    finished_lanes: int = 0

    @property
    def work(self) -> int:
        """In the campaign's unit."""
        return self.span.size if self.progress is None else self.progress


def counted(head: Head, done: Slice) -> Head:
    kinds = {**head.kinds, done.kind: head.kinds.get(done.kind, 0) + done.work}
    return replace(head, kinds=kinds, checkpoints=head.checkpoints + 1, checkpointed=time.time())


class Reducer(Protocol):
    """The arithmetic of a workload's totals, which the store leaves to its caller."""

    def merge(self, a: Parts, b: Parts) -> Parts: ...

    def values(self, parts: Parts) -> dict[str, Value]: ...

    def add_cells(self, name: str, a: maps.Cells, b: maps.Cells) -> maps.Cells: ...

    def summary(self, results: Results) -> dict[str, Any]: ...

    def verdict(self, results: Results, count: int) -> str:
        """Why the campaign ends at this count of items or steps, or nothing if it goes on."""
        ...


class Writer:
    def __init__(self, store: Store, reducer: Reducer) -> None:
        self.store, self._reducer = store, reducer

    def commit(self, token: str, done: Slice, then: Callable[[Head], Head]) -> Head:
        """Make `done` durable, under the claim `token`. `then` changes the head in the same swap."""

        def confirm(head: Head) -> None:
            claims.held(head, token, done.span)

        def accounted(head: Head) -> Head:
            claim = claims.held(head, token, done.span)
            rest = replace(claim, spans=tuple(claims.subtract(claim.spans, [done.span])))
            return then(claims.with_claim(counted(head, done), rest))

        head = self.store.restored()
        confirm(head)
        if done.span.start == head.frontier and table.may_append_uncommitted(self.store.files, done.records):
            return self._advance(head, done, confirm, accounted)
        parked = Parked(done.span, f"{PARKED}/{done.span.stop}-{uuid.uuid4().hex}", done.kind, done.reason)
        self.store.files.write(parked.key, _pack(done, head))
        return self.store.update(lambda now: accounted(replace(now, parked=(*now.parked, parked))))

    def settle(self) -> Head:
        """Take in the parked slices that the frontier has reached, publish, and clear up. Idempotent."""
        head = self.store.restored()
        while waiting := _reached(head):
            try:
                head = self._take_in(head, waiting)
            except Fenced:  # Another writer is at it, and will go on to the rest.
                head = self.store.read()
                break
        self.store.publish_all(head)
        # Only now, since the head's copy may have needed them until it was published.
        files = self.store.files
        files.delete(key for key in files.list(PARKED) if _passed(key, head))
        return head

    def _take_in(self, head: Head, waiting: Sequence[Parked]) -> Head:
        """Several in one swap, since with many devices nearly every slice is parked first."""
        slices, size = [], 0
        for parked in waiting:
            try:
                content = self.store.files.unseal(parked.key)
            except Damaged as damage:
                return discard(self.store, parked, damage.problem)
            slices.append(_unpack(content, parked, head))
            if (size := size + len(content)) >= MOST_TAKEN_BYTES:
                break
        taken = waiting[: len(slices)]

        def confirm(head: Head) -> None:
            if not set(taken) <= set(head.parked):
                raise Fenced

        parts = reduce(self._reducer.merge, (done.parts for done in slices))
        merge = partial(maps.merged, head.manifest, self._reducer.add_cells)
        additions = reduce(merge, (done.additions for done in slices))
        records = [block for done in slices for block in done.records]
        last = taken[-1]
        joined = Slice(Span(head.frontier, last.span.stop), parts, records, last.kind, additions, last.reason)
        return self._advance(head, joined, confirm, lambda head: reduce(_without, taken, head))

    def _advance(
        self, head: Head, done: Slice, confirm: Callable[[Head], None], then: Callable[[Head], Head]
    ) -> Head:
        def still(now: Head) -> Head:
            confirm(now)
            if now.frontier != head.frontier or now.reason:
                raise Fenced
            return now

        def advanced(now: Head) -> Head:
            now = then(replace(still(now), **moved))
            return _ended(now, reason) if reason else now

        files, reducer, reason = self.store.files, self._reducer, done.reason
        parts = reducer.merge(head.parts, done.parts)
        moved: dict[str, Any] = {"frontier": done.span.stop, "parts": parts, "totals": reducer.values(parts)}
        try:
            moved["table"] = table.append(files, head, done.records, lambda: still(self.store.read()))
            moved["maps"] = maps.added(files, head, done.additions, reducer.add_cells)
            results = results_of(self.store, replace(head, **moved))
            moved["summary"] = reducer.summary(results)
            if not reason and head.manifest.is_count(done.span.stop):
                reason = reducer.verdict(results_of(self.store, replace(head, **moved)), done.span.stop)
        except Damaged:
            still(self.store.read())  # Another writer may have moved on, and cleared the old maps away.
            raise
        return self.store.update(advanced)


def resummarise(store: Store, reducer: Reducer) -> None:
    """The summary is no part of a campaign's identity, so it may have been edited since it was stored."""
    store.update(lambda head: replace(head, summary=reducer.summary(results_of(store, head))))


def discard(store: Store, parked: Parked, problem: str) -> Head:
    """Forget a damaged parked slice, which makes its items free to be computed again."""
    message = f"{parked.key} {problem}, so its {parked.span.size:,} items will be computed again."

    def forget(head: Head) -> Head:
        if parked not in head.parked:  # Another writer took it in, and deleted the file.
            return head
        log.warning(message)
        return _uncounted(head, parked).noting("damage", message)

    return store.update(forget)


def _reached(head: Head) -> list[Parked]:
    """The parked slices that follow on from the frontier without a gap, as far as the campaign might end."""
    starting, reached = {parked.span.start: parked for parked in head.parked}, []
    while parked := starting.pop(reached[-1].span.stop if reached else head.frontier, None):
        reached.append(parked)
        if parked.reason or head.manifest.is_count(parked.span.stop):
            break
    return reached


def _ended(head: Head, reason: str) -> Head:
    """Drop all work beyond the frontier, finished or claimed."""
    for parked in head.parked:
        head = _uncounted(head, parked)
    return replace(head, reason=reason, claims=tuple(replace(claim, spans=()) for claim in head.claims))


def _uncounted(head: Head, parked: Parked) -> Head:
    kinds = {**head.kinds, parked.kind: head.kinds[parked.kind] - parked.span.size}
    return replace(_without(head, parked), kinds={kind: work for kind, work in kinds.items() if work})


def _without(head: Head, parked: Parked) -> Head:
    return replace(head, parked=tuple(other for other in head.parked if other != parked))


def _passed(key: str, head: Head) -> bool:
    stop = key.rpartition("/")[2].partition("-")[0]
    is_ours = stop.isdigit() and "." not in key  # Never TensorStore's locks.
    return is_ours and (int(stop) <= head.frontier or bool(head.reason))


def _pack(done: Slice, head: Head) -> bytes:
    """A line of JSON, then each column and each addition to a map as a .npy file."""
    buffer = io.BytesIO()
    buffer.write(json.dumps([done.parts, list(done.additions)]).encode() + b"\n")
    for name, dtype in head.manifest.columns.items():
        np.save(buffer, np.concatenate([np.empty(0, dtype), *(block[name] for block in done.records)]))
    for cells in done.additions.values():
        np.save(buffer, cells)
    return seal(buffer.getvalue())


def _unpack(content: bytes, parked: Parked, head: Head) -> Slice:
    buffer = io.BytesIO(content)
    parts, keys = json.loads(buffer.readline())
    block = {name: np.load(buffer, allow_pickle=False) for name in head.manifest.columns}
    additions = {key: np.load(buffer, allow_pickle=False) for key in keys}
    return Slice(parked.span, parts, [block] if block else [], parked.kind, additions)
