"""Catches silent errors by computing some slices twice, before they are committed."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from ...storage.arrays import maps
from ...storage.commit.sweep import Slice
from ...storage.schema.head import Parts
from .. import policy
from ..errors import Cause, Fault
from ..planning.plan import Plan
from ..workers.manager import Station


class Auditor:
    """Audits one station. `find_peer` gives a spare station on another device of its kind, if there is one."""

    def __init__(self, share: float, plan: Plan, find_peer: Callable[[], Station | None]) -> None:
        self._share, self._plan, self._find_peer = share, plan, find_peer
        self._audited = self._computed = 0

    def size(self, planned: int) -> int:
        """How many items the next slice should have if it is to be audited, else 0."""
        return policy.audit_size(self._share, self._audited, self._computed, planned)

    def count(self, items: int, audited: bool) -> None:
        self._computed += items
        self._audited += items * audited

    def check(self, done: Slice, own: Station, offences: Counter[str]) -> None:
        """Raises `Fault` unless `done` is confirmed. Counts an offence against the device that was wrong."""
        work, claimed = range(*done.span), self._digest([done])
        peer = self._find_peer() or own
        try:
            if (second := self._digest(peer.compute(work))) == claimed:
                return
        except Fault:
            if peer is own:
                raise
            peer.close()  # That device's own station deals with its faults.
            peer = own
            if (second := self._digest(own.compute(work))) == claimed:
                return
        where = self._plan.describe(work, "")
        # The peer is to blame only if it contradicts itself, and this device does not. One that is wrong in the
        # same way each time cannot be told from a right one by two alone.
        is_steady = peer is not own and self._digest(own.compute(work)) == claimed
        if is_steady and self._digest(peer.compute(work)) != second:
            offences[peer.device.id] += 1
            own.seat.note(
                Cause.MISMATCH.value, f"{peer.device.name} computed {where} wrongly, while auditing."
            )
            return
        offences[own.device.id] += 1
        raise Fault(Cause.MISMATCH, f"two computations of {where} differ, so neither is kept")

    def _digest(self, pieces: Sequence[Slice]) -> tuple[Parts, str, dict[str, bytes]]:
        columns: dict[str, hashlib.blake2b] = {}
        for block in (block for piece in pieces for block in piece.records):
            for name, values in block.items():
                columns.setdefault(name, hashlib.blake2b()).update(values.view(np.uint8).data)
        parts = reduce(self._plan.reducer.merge, (piece.parts for piece in pieces))
        merge = partial(maps.merged, self._plan.manifest, self._plan.reducer.add_cells)
        for key, cells in reduce(merge, (piece.additions for piece in pieces)).items():
            if cells.any():
                columns[key] = hashlib.blake2b(cells.view(np.uint8).data)
        return parts, pieces[-1].reason, {name: digest.digest() for name, digest in columns.items()}
