"""Which lanes are at which step, and which files hold their state, as pure functions of a head."""

from collections.abc import Iterable
from dataclasses import replace

from ..errors import Damaged
from .entries import LaneGroup, LaneProgress, SavedState
from .head import Head
from .manifest import Stepping
from .spans import Span, merge, overlap, subtract

EVERYTHING = 2**64 - 1  # A position in the order of records that is beyond all others.


def current_extent(head: Head) -> Stepping:
    """With an `until`, a campaign is a series of extensions, and `steps` is the end of the present one."""
    extent, goal = head.manifest.extent, head.lane_progress.goal
    return replace(extent, steps=goal) if goal else extent


def step_of(head: Head, lane: int) -> int:
    return next(group.step for group in head.lane_progress.groups if lane < group.lanes.stop)


def advanced(groups: Iterable[LaneGroup], moved: LaneGroup) -> tuple[LaneGroup, ...]:
    """Neighbours at one step always become one group."""
    pieces = [
        LaneGroup(rest, group.step) for group in groups for rest in subtract([group.lanes], [moved.lanes])
    ]
    joined: list[LaneGroup] = []
    for lanes, step in sorted([*pieces, moved]):
        is_alike = joined and joined[-1].step == step
        joined.append(LaneGroup(Span(joined.pop().lanes.start, lanes.stop) if is_alike else lanes, step))
    return tuple(joined)


def position(extent: Stepping, group: LaneGroup) -> int:
    """The earliest position in the order of records at which this group could still emit one."""
    return (group.step // extent.round if extent.round else 0) * extent.lanes + group.lanes.start


def watermark(extent: Stepping, groups: Iterable[LaneGroup]) -> int:
    """Records up to this position can be published: those still to come at it come after them."""
    return min((position(extent, group) for group in groups if group.step < extent.steps), default=EVERYTHING)


def sources(saves: Iterable[SavedState], wanted: LaneGroup) -> list[tuple[SavedState, Span]]:
    """For each lane, its latest state that is not beyond the step wanted. Lanes that have none are left out."""
    found, missing = [], [wanted.lanes]
    for saved in sorted(saves, key=lambda saved: -saved.step):
        if saved.step <= wanted.step:
            found += [(saved, part) for span in missing if (part := overlap(span, saved.lanes)).size > 0]
            missing = subtract(missing, [saved.lanes])
    return found


def unsaved(progress: LaneProgress, group: LaneGroup) -> list[Span]:
    """Its lanes whose state was lost, and must be computed again from an earlier one."""
    current = [saved.lanes for saved in progress.saves if saved.step == group.step]
    return subtract([group.lanes], current) if group.step else []


def unfinished(head: Head) -> list[LaneGroup]:
    extent, progress = current_extent(head), head.lane_progress
    return [
        LaneGroup(lanes, group.step)
        for group in progress.groups
        for lanes in ([group.lanes] if group.step < extent.steps else unsaved(progress, group))
    ]


def unclaimed(head: Head, ignoring: str = "") -> list[LaneGroup]:
    taken = [span for claim in head.claims if claim.token != ignoring for span in claim.spans]
    return [
        LaneGroup(rest, group.step) for group in unfinished(head) for rest in subtract([group.lanes], taken)
    ]


def all_saves(head: Head) -> list[SavedState]:
    return [*head.lane_progress.saves, *(midstep.saved for midstep in head.midsteps)]


def pruned(saves: Iterable[SavedState]) -> tuple[SavedState, ...]:
    """Keep the last two states of each lane, so that damage to one costs a slice and not the campaign."""
    kept, once, twice = [], (), ()
    for saved in sorted(saves, key=lambda saved: -saved.step):
        if saved.is_origin or subtract([saved.lanes], twice):
            kept.append(saved)
            again = [part for span in once if (part := overlap(span, saved.lanes)).size > 0]
            twice = merge([*twice, *subtract(again, twice)])
            once = merge([*once, *subtract([saved.lanes], once)])
    return tuple(kept)


def without_damaged(damage: Damaged, head: Head) -> Head:
    """Drop the save that a damaged file belongs to, if any."""
    progress = head.lane_progress
    sound = tuple(
        saved for saved in progress.saves if saved.is_origin or not damage.key.startswith(f"{saved.key}/")
    )
    midsteps = tuple(one for one in head.midsteps if not damage.key.startswith(f"{one.saved.key}/"))
    if (sound, midsteps) == (progress.saves, head.midsteps):
        return head
    head = replace(head, carried=head.carried and replace(progress, saves=sound), midsteps=midsteps)
    head = head.noting("damage", f"{damage.key} {damage.problem}, so that state is dropped.")
    return head.unpublished() if unfinished(head) else head


def step_begun_again(head: Head) -> Head:
    if not head.midsteps:
        return head
    return replace(head, midsteps=()).noting(
        "change", "The paused threads were dropped, so their work begins again."
    )
