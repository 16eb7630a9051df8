"""Catches silent errors by computing some slices twice, before they are committed."""

from collections.abc import Callable, Iterable

from ...kernels.errors import ItemError
from ...storage.commit.base import Slice
from .. import policy
from ..context import RunContext
from ..errors import Cause, Fault
from ..workers.manager import WorkerManager
from .span import digest_of_work

Recompute = Callable[[WorkerManager], Iterable[Slice]]  # One slice's work again, by that worker.


class Auditor:
    """Audits one device, with a second worker on another of its kind if the run has one."""

    def __init__(self, context: RunContext, own: WorkerManager) -> None:
        self._context, self._plan, self._own = context, context.plan, own
        self._peer: WorkerManager | None = None
        self._audited = self._computed = 0

    def size(self, planned: int) -> int:
        """How many of the `planned` items or slices to audit now."""
        return policy.audit_size(self._context.settings.audit, self._audited, self._computed, planned)

    def count(self, size: int, audited: bool) -> None:
        self._computed += size
        self._audited += size if audited else 0

    def check(self, done: Slice, recompute: Recompute) -> str:
        """Raises `Fault` unless `done` is confirmed. If it was the peer that erred, this returns a note of that."""
        work, claimed = range(*done.span), digest_of_work(self._plan, [done])
        own, peer = self._own, self._find_peer() or self._own

        def digest_by(workers: WorkerManager) -> str:
            return digest_of_work(self._plan, recompute(workers))

        try:
            second = digest_by(peer)
        except (Fault, ItemError):
            if peer is own:
                raise
            peer.close()  # That device's own loop deals with its faults.
            peer, second = own, digest_by(own)
        if second == claimed:
            return ""
        where = self._plan.describe(work, "")
        # The peer is to blame only if it contradicts itself, and this device does not. One that is wrong in the
        # same way each time cannot be told from a right one by two alone.
        is_steady = peer is not own and digest_by(own) == claimed
        if is_steady and digest_by(peer) != second:
            self._context.devices[peer.device.id].failed_audits += 1
            return f"{peer.device.name} computed {where} wrongly, while auditing."
        self._context.devices[own.device.id].failed_audits += 1
        message = f"two computations of {where} differ, so neither is kept"
        if self._plan.manifest.extent.state:
            message += (
                ". If that recurs on every device, look for a race, or a host pass that is not deterministic"
            )
        raise Fault(Cause.MISMATCH, message)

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
