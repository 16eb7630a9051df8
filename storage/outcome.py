"""What a campaign's results are: how many steps they are of, and why they may not be its answer.

The head's frontier is progress towards a total that is fixed at the start. A lane may finish early, or outlast its
estimate, so the steps that were taken are counted from the place that each lane keeps in its state.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .arrays import state
from .errors import Damaged
from .files.base import Files
from .schema import lane_groups
from .schema.entries import Finding, LaneGroup, SavedState
from .schema.head import Head
from .schema.spans import Span

# A variable of chains: 0 before a lane's start, else its steps + 1, with the top bit set once it has finished.
PLACE, FINISHED = "_place", np.uint64(2**63)


def as_read(files: Files, head: Head) -> Head:
    """The head that readers are shown. That of format 1 or 2 lacks the count of steps, so it is made here."""
    head = head.with_old_findings()
    try:
        counted = with_steps_counted(files, head)
    except Damaged:
        return head  # Its `amount` is then in lanes.
    if counted is head or counted.amount.done == head.frontier or not head.summary:
        return counted
    message = (
        f"The summary was given {head.frontier:,} as `done`, but {counted.amount.done:,} steps were taken. "
        "`slicewise resume` computes it again."
    )
    return replace(counted, findings=(*head.findings, Finding("old summary", message)))


def caveats(head: Head) -> list[str]:
    """Why these results are not a whole and sound answer. Each sentence follows the campaign's name."""
    done, total, unit = head.amount
    reached = f"{done:,} of {total:,} {unit}" if total else f"{done:,} {unit}"
    found = [] if head.finished else [f"is not finished: this is {reached}."]
    if head.failure and head.outcome == "failed":
        found = [f"has failed, so this is only {reached}. {head.failure.message}"]
    return found + [f"may be wrong ({finding.kind}): {finding.message}" for finding in head.findings]


def with_steps_counted(files: Files, head: Head) -> Head:
    """With the count of steps, unless it has one or its frontier is that count. This may read all the saves."""
    progress, manifest = head.lane_progress, head.manifest
    if manifest.unit != "steps" or progress.steps_taken is not None:
        return head
    if (taken := head.steps_taken) is None:
        at_first = LaneGroup(Span(0, manifest.extent.lanes), manifest.first_step)
        taken = _steps(files, head, progress.saves, progress.groups)
        taken -= _steps(files, head, progress.saves, [at_first])
    elif taken == head.frontier:
        return head
    return replace(head, carried=replace(progress, steps_taken=taken))


def steps_since(files: Files, head: Head, saved: SavedState) -> int | None:
    """How many steps these lanes have taken since `head`, or None if a damaged state hides that."""
    before = LaneGroup(saved.lanes, lane_groups.step_of(head, saved.lanes.start))
    try:
        after = _steps(files, head, [saved], [LaneGroup(saved.lanes, saved.step)])
        return after - _steps(files, head, head.lane_progress.saves, [before])
    except Damaged:
        return None


def _steps(files: Files, head: Head, saves: Iterable[SavedState], groups: Iterable[LaneGroup]) -> int:
    progress, taken = replace(head.lane_progress, saves=tuple(saves)), 0
    for group in groups:
        state.require_saved(files, progress, group)
        for saved, lanes in lane_groups.sources(progress.saves, group):
            for _, data in state.read(files, head.manifest, saved, PLACE, lanes):
                places = data.view(np.uint64)
                taken += int((places & ~FINISHED).sum()) - int(np.count_nonzero(places))
                if head.manifest.extent.expected:  # A generator counts its yields, and not its return.
                    taken -= int(np.count_nonzero(places > FINISHED + 1))
    return taken
