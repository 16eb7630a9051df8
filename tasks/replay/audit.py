"""Catches silent errors by computing some slices twice, before they are committed."""

from ...kernels.errors import ItemError
from ...storage.commit.base import Slice
from .. import policy
from ..context import RunContext
from ..errors import Cause, Fault
from ..workers.manager import WorkerManager
from .span import digest_of_work, replay


class Auditor:
    """Audits one device, with a second worker on another of its kind if the run has one."""

    def __init__(self, context: RunContext, own: WorkerManager) -> None:
        self._context, self._plan, self._own = context, context.plan, own
        self._peer: WorkerManager | None = None
        self._audited = self._computed = 0

    def size(self, planned: int) -> int:
        """How many items the next slice should have if it is to be audited, else 0."""
        return policy.audit_size(self._context.settings.audit, self._audited, self._computed, planned)

    def count(self, items: int, audited: bool) -> None:
        self._computed += items
        self._audited += items if audited else 0

    def check(self, done: Slice) -> str:
        """Raises `Fault` unless `done` is confirmed. If it was the peer that erred, this returns a note of that."""
        work, claimed = range(*done.span), digest_of_work(self._plan, [done])
        own, peer = self._own, self._find_peer() or self._own
        try:
            second = digest_of_work(self._plan, replay(peer, work))
        except (Fault, ItemError):
            if peer is own:
                raise
            peer.close()  # That device's own loop deals with its faults.
            peer, second = own, digest_of_work(self._plan, replay(own, work))
        if second == claimed:
            return ""
        where = self._plan.describe(work, "")
        # The peer is to blame only if it contradicts itself, and this device does not. One that is wrong in the
        # same way each time cannot be told from a right one by two alone.
        is_steady = peer is not own and digest_of_work(self._plan, replay(own, work)) == claimed
        if is_steady and digest_of_work(self._plan, replay(peer, work)) != second:
            self._context.devices[peer.device.id].failed_audits += 1
            return f"{peer.device.name} computed {where} wrongly, while auditing."
        self._context.devices[own.device.id].failed_audits += 1
        raise Fault(Cause.MISMATCH, f"two computations of {where} differ, so neither is kept")

    def close(self) -> None:
        if self._peer:
            self._peer.close()
        self._peer = None

    def _find_peer(self) -> WorkerManager | None:
        others = dict(self._context.devices)
        kind = others.pop(self._own.device.id).kind
        alike = [other.device for other in others.values() if other.kind == kind and not other.is_set_aside]
        if not (self._peer and self._peer.device in alike):
            self.close()
            self._peer = WorkerManager(self._context, alike[0]) if alike else None
        return self._peer
