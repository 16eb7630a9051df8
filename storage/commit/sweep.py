"""The commit of a sweep.

    at the frontier:   append the slice's records to the table  ->  swap the head
    beyond it:         park the slice in a file  ->  swap the head; whoever closes the gap appends it

On S3 a slice with records is always parked, for the reason that `table.append` gives.
"""

import io
import json
import logging
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ..arrays import maps, state, table
from ..errors import Damaged, Fenced
from ..files.base import seal
from ..reader import results_of
from ..schema import claims
from ..schema.entries import ONLY_LANE, ParkedSlice
from ..schema.head import Head
from ..schema.spans import Span, subtract
from ..store import PARKED, Store
from ..text import runs
from . import midsteps
from .base import Change, Slice, Writer, counted, joined

MOST_TAKEN_BYTES = 64 * 2**20

log = logging.getLogger("slicewise")


class SweepWriter(Writer):
    _may_have_saves = True  # Most sweeps have none, and on S3 each look costs a request.

    def stage(self, token: str, done: Slice) -> Change:
        def released(head: Head) -> Head:
            claim = claims.held(head, token, done.span)
            rest = replace(claim, spans=tuple(subtract(claim.spans, [done.span])))
            return claims.with_claim(counted(head.without_midsteps(ONLY_LANE, done.span), done), rest)

        def still_held(head: Head) -> Head:
            claims.held(head, token, Span(done.span.start, done.goal))
            return head

        head, self._token = self.store.restored(), token
        self._may_have_saves |= bool(done.paused or head.midsteps)
        if done.paused:
            return midsteps.stage(self._files, still_held(head), done, still_held)
        claims.held(head, token, done.span)
        if done.span.start == head.frontier and table.may_append_uncommitted(self._files, done.records):
            return self._append(head, done, released)
        parked = ParkedSlice(
            done.span, f"{PARKED}/{done.span.stop}-{uuid.uuid4().hex}", done.kind, done.reason
        )
        self._files.write(parked.key, _pack(done, head))
        return lambda now: replace(released(now), parked=(*now.parked, parked))

    def settle(self) -> Head:
        head = self.store.restored()
        while waiting := _reached(head):
            try:
                head = self._take_in(head, waiting)
            except Fenced:  # Another writer is at it, and will go on to the rest.
                head = self.store.read()
                break
        self.store.publish_all(head)
        # Only now, since the head's copy may have needed them until it was published.
        self.store.delete(key for key in self._files.list(PARKED) if _passed(key, head))
        if self._may_have_saves:
            saves = self._files.list(state.SAVES)
            self._clear_saves(saves, self.store.read())
            self._may_have_saves = bool(saves)
        if head.finished and head.printed.key:
            self._clear_lost_text(lambda now: now.finished)
        return head

    def _take_in(self, head: Head, waiting: Sequence[ParkedSlice]) -> Head:
        """Several in one swap, since with many devices nearly every slice is parked first."""
        slices, size = [], 0
        for parked in waiting:
            try:
                content = self._files.unseal(parked.key)
            except Damaged as damage:
                return discard(self.store, parked, damage.problem)
            slices.append(_unpack(content, parked, head))
            if (size := size + len(content)) >= MOST_TAKEN_BYTES:
                break
        taken = waiting[: len(slices)]

        def unparked(head: Head) -> Head:
            if not set(taken) <= set(head.parked):
                raise Fenced
            return reduce(_without, taken, head)

        return self.store.update(self._append(head, joined(head.manifest, self._reducer, slices), unparked))

    def _append(self, head: Head, done: Slice, accounted: Change) -> Change:
        """Stage a slice that starts at the frontier.

        `accounted` takes it out of its claim, or out of the parked slices, and raises `Fenced` if it is not there.
        """

        def still(now: Head) -> Head:
            if now.frontier != head.frontier or now.reason:
                raise Fenced
            return accounted(now)

        def advanced(now: Head) -> Head:
            now = replace(still(now), **moved)
            return _ended(now, reason) if reason else now

        files, reducer, reason = self._files, self._reducer, done.reason
        parts = reducer.merge(head.parts, done.parts)
        moved: dict[str, Any] = {"frontier": done.span.stop, "parts": parts, "totals": reducer.values(parts)}
        try:
            moved["table"] = table.append(files, head, done.records, lambda: still(self.store.read()))
            moved["maps"] = maps.added(files, head, done.additions, reducer.add_cells)
            moved["text"] = runs.append(files, head.printed, uuid.uuid4().hex, done.text)
            results = results_of(self.store, replace(head, **moved))
            moved["summary"] = reducer.summary(results)
            if not reason and head.manifest.is_count(done.span.stop):
                reason = reducer.verdict(results_of(self.store, replace(head, **moved)), done.span.stop)
        except Damaged:
            still(self.store.read())  # Another writer may have moved on, and cleared the old maps away.
            raise
        return advanced


def discard(store: Store, parked: ParkedSlice, problem: str) -> Head:
    """Forget a damaged parked slice, which makes its items free to be computed again."""
    message = f"{parked.key} {problem}, so its {parked.span.size:,} items will be computed again."

    def forget(head: Head) -> Head:
        if parked not in head.parked:  # Another writer took it in, and deleted the file.
            return head
        log.warning(message)
        return _uncounted(head, parked).noting("damage", message)

    return store.update(forget)


def _reached(head: Head) -> list[ParkedSlice]:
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
    idle = tuple(replace(claim, spans=()) for claim in head.claims)
    return replace(head, reason=reason, claims=idle, midsteps=())


def _uncounted(head: Head, parked: ParkedSlice) -> Head:
    kinds = {**head.kinds, parked.kind: head.kinds[parked.kind] - parked.span.size}
    return replace(_without(head, parked), kinds={kind: work for kind, work in kinds.items() if work})


def _without(head: Head, parked: ParkedSlice) -> Head:
    return replace(head, parked=tuple(other for other in head.parked if other != parked))


def _passed(key: str, head: Head) -> bool:
    """Whether no head can name this parked file any more."""
    stop = key.rpartition("/")[2].partition("-")[0]
    is_ours = stop.isdigit() and "." not in key  # Never TensorStore's locks.
    return is_ours and (int(stop) <= head.frontier or bool(head.reason))


def _pack(done: Slice, head: Head) -> bytes:
    """A line of JSON, then as a .npy file each column, each addition to a map, and each array of the text."""
    buffer = io.BytesIO()
    buffer.write(json.dumps([done.parts, list(done.additions), *map(list, done.text)]).encode() + b"\n")
    for name, dtype in head.manifest.columns.items():
        np.save(buffer, np.concatenate([np.empty(0, dtype), *(block[name] for block in done.records)]))
    for array in (array for block in (done.additions, *done.text) for array in block.values()):
        np.save(buffer, array)
    return seal(buffer.getvalue())


def _unpack(content: bytes, parked: ParkedSlice, head: Head) -> Slice:
    buffer = io.BytesIO(content)
    parts, *names = json.loads(buffer.readline())
    block = {name: np.load(buffer, allow_pickle=False) for name in head.manifest.columns}
    additions, *text = ({key: np.load(buffer, allow_pickle=False) for key in keys} for keys in names)
    return Slice(
        parked.span, parts, [block] if block else [], parked.kind, additions, parked.reason, text=text
    )
