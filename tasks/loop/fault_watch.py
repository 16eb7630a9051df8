"""Acts on what is found in a workload's code while one device runs it."""

from collections.abc import Sequence

from ...kernels.errors import Note, NoteKind
from ...kernels.faults import CodeFault
from ...storage.schema.entries import NOT_DETERMINISTIC, Failure, Finding
from ...storage.schema.spans import Span
from ..checking import checkpoints
from ..context import RunContext
from ..errors import Stopped
from ..lease import Lease
from ..planning import findings
from ..workers.messages import Ready


class FaultWatch:
    """Each method raises `Stopped` if it has failed the campaign."""

    def __init__(self, context: RunContext, lease: Lease) -> None:
        self._context, self._plan, self._lease = context, context.plan, lease
        self._checked: int | None = None  # The last checkpoint to have been sampled for races.

    def compiled(self, ready: Ready) -> None:
        self.found(ready.faults)
        self.noted(ready.notes)

    def noted(self, notes: Sequence[Note]) -> None:
        for note in notes:
            if note.kind is not NoteKind.REMARK:
                self._carry([Finding(NOT_DETERMINISTIC if note.may_vary else "doubt", note.text)])
            elif not any(note.text.startswith(event.message) for event in self._lease.head.events):
                self._lease.note("doubt", note.text)

    def computed(self, ready: Ready) -> None:
        known = self._lease.head.kinds
        if ready.uses_floats and known and ready.kind not in known:
            message = f"There is a new kind of device ({ready.kind}), after {'; '.join(known)}."
            self._carry([Finding("new kind", f"{message} Floats may differ in their last bits.")])

    def check_checkpoint(self) -> None:
        head = self._lease.head
        if head.checkpoints != self._checked and checkpoints.is_due(self._plan, head):
            self._checked = head.checkpoints
            self.found(checkpoints.faults_at(self._plan, head, self._context.settings.slice))

    def found(self, faults: Sequence[CodeFault]) -> None:
        if self._plan.request.is_replay:
            return
        if not (stopping := findings.stopping(faults, self._plan.bound, self._lease.head)):
            self._carry(faults)
            return
        if self._lease.head.done:  # That work stays in the results, even if the code is mended.
            self._lease.change(lambda head: findings.carrying(head, faults))
        kinds = tuple(str(fault.kind) for fault in stopping)
        self._lease.fail(Failure(Span(0, 0), findings.explanation(stopping, self._plan.bound), kinds=kinds))
        self._context.stop.set()
        raise Stopped

    def _carry(self, found: Sequence[CodeFault | Finding]) -> None:
        if findings.unknown(found, self._lease.head):
            findings.announce(found, self._plan.bound, self._lease.head)
            self._lease.change(lambda head: findings.carrying(head, found))
