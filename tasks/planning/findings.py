"""What follows when a fault is found in a workload: the campaign stops, or its results carry the finding."""

import json
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...kernels.declaration.workload import Bound
from ...kernels.errors import WorkloadError
from ...kernels.faults import CodeFault
from ...storage.schema.entries import Finding
from ...storage.schema.head import Head

MOST_FINDINGS = 100  # Beyond these, only the first of each kind is kept.

log = logging.getLogger("slicewise")


def stopping(faults: Iterable[CodeFault], bound: Bound, head: Head | None) -> list[CodeFault]:
    """Those with which the campaign may not go on. One with no head is new."""
    if head and not head.stops_at_faults:
        return []
    return [fault for fault in dict.fromkeys(faults) if not bound.allows(fault.kind)]


def explanation(faults: Sequence[CodeFault], bound: Bound) -> str:
    kinds = [*bound.workload._allowed(), *(fault.kind for fault in faults)]
    declaration = f"allow={json.dumps(list(dict.fromkeys(kinds)))}"
    how = f"If you mean this, declare {type(bound.workload).__name__}(..., {declaration})."
    return "\n".join([*(fault.message for fault in faults), how])


def refuse(faults: Iterable[CodeFault], bound: Bound, head: Head | None) -> None:
    """Raises unless the campaign may go on with these."""
    if found := stopping(faults, bound, head):
        raise WorkloadError(f"The workload may give wrong results.\n{explanation(found, bound)}")


def announce(findings: Iterable[CodeFault | Finding], bound: Bound, head: Head) -> None:
    """Tell the user of each that is neither declared nor known."""
    for finding in unknown(findings, head):
        if not bound.allows(finding.kind):
            log.warning("Warning: %s\nThe campaign goes on, and its results say so.", finding.message)


def carrying(head: Head, findings: Iterable[CodeFault | Finding]) -> Head:
    for finding in unknown(findings, head):
        head = replace(head, findings=(*head.findings, finding)).noting(finding.kind, finding.message)
    return head


def unknown(findings: Iterable[CodeFault | Finding], head: Head) -> list[Finding]:
    """Those that the campaign does not carry yet."""
    known = {likeness(one.message): one for one in head.findings}
    for one in findings:
        if len(known) < MOST_FINDINGS or all(other.kind != one.kind for other in known.values()):
            known.setdefault(likeness(one.message), Finding(str(one.kind), one.message))
    return [one for one in known.values() if one not in head.findings]


def likeness(message: str) -> str:
    """What is the same whenever one fault is met, at any step or index."""
    return re.sub(r"(index|step|random_stream) ?(-?\d+|\([-\d, ]+\))|\[[\d, ]+\]", "", message)
