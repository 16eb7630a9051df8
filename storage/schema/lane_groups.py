"""Which lanes are at which step, and which files hold their state, as pure functions of a head."""

from collections.abc import Iterable
from dataclasses import replace

from .claims import merge, subtract
from .head import Carried, Group, Head, Saved, Span
from .manifest import Stepping

EVERYTHING = 2**64 - 1  # A place in the order of records that is beyond all others.


def parts_of(head: Head) -> tuple[Stepping, Carried]:
    """With an `until`, a campaign is a series of extensions, and `steps` is the end of the present one."""
    stepping, carried = head.manifest.stepping, head.carried
    assert stepping and carried
    return replace(stepping, steps=carried.goal) if carried.goal else stepping, carried


def overlap(a: Span, b: Span) -> Span:
    return Span(max(a.start, b.start), min(a.stop, b.stop))


def step_of(head: Head, lane: int) -> int:
    return next(group.step for group in parts_of(head)[1].groups if lane < group.lanes.stop)


def advanced(groups: Iterable[Group], moved: Group) -> tuple[Group, ...]:
    """Neighbours at one step always become one group."""
    pieces = [Group(rest, group.step) for group in groups for rest in subtract([group.lanes], [moved.lanes])]
    joined: list[Group] = []
    for lanes, step in sorted([*pieces, moved]):
        is_alike = joined and joined[-1].step == step
        joined.append(Group(Span(joined.pop().lanes.start, lanes.stop) if is_alike else lanes, step))
    return tuple(joined)


def place(stepping: Stepping, group: Group) -> int:
    """The earliest place in the order of records at which this group could still emit one."""
    return (group.step // stepping.round if stepping.round else 0) * stepping.lanes + group.lanes.start


def watermark(stepping: Stepping, groups: Iterable[Group]) -> int:
    """Records up to this place can be published: those still to come at it come after them."""
    return min(
        (place(stepping, group) for group in groups if group.step < stepping.steps), default=EVERYTHING
    )


def sources(saves: Iterable[Saved], wanted: Group) -> list[tuple[Saved, Span]]:
    """For each lane, its latest state that is not beyond the step wanted. Lanes that have none are left out."""
    found, missing = [], [wanted.lanes]
    for saved in sorted(saves, key=lambda saved: -saved.step):
        if saved.step <= wanted.step:
            found += [(saved, part) for span in missing if (part := overlap(span, saved.lanes)).size > 0]
            missing = subtract(missing, [saved.lanes])
    return found


def unsaved(carried: Carried, group: Group) -> list[Span]:
    """Its lanes whose state was lost, and must be computed again from an earlier one."""
    current = [saved.lanes for saved in carried.saves if saved.step == group.step]
    return subtract([group.lanes], current) if group.step else []


def unfinished(head: Head) -> list[Group]:
    stepping, carried = parts_of(head)
    return [
        Group(lanes, group.step)
        for group in carried.groups
        for lanes in ([group.lanes] if group.step < stepping.steps else unsaved(carried, group))
    ]


def unclaimed(head: Head, ignoring: str = "") -> list[Group]:
    taken = [span for claim in head.claims if claim.token != ignoring for span in claim.spans]
    return [Group(rest, group.step) for group in unfinished(head) for rest in subtract([group.lanes], taken)]


def pruned(saves: Iterable[Saved]) -> tuple[Saved, ...]:
    """Keep the last two states of each lane, so that damage to one costs a slice and not the campaign."""
    kept, once, twice = [], (), ()
    for saved in sorted(saves, key=lambda saved: -saved.step):
        if subtract([saved.lanes], twice):
            kept.append(saved)
            again = [part for span in once if (part := overlap(span, saved.lanes)).size > 0]
            twice = merge([*twice, *subtract(again, twice)])
            once = merge([*once, *subtract([saved.lanes], once)])
    return tuple(kept)


def forgetting(head: Head, saved: Saved, problem: str) -> Head:
    carried = parts_of(head)[1]
    if saved not in carried.saves:
        return head
    rest = replace(carried, saves=tuple(other for other in carried.saves if other != saved))
    head = replace(head, carried=rest).noting("damage", f"{problem}, so that state is dropped.")
    return replace(head, carried=replace(rest, is_published=rest.is_published and not unfinished(head)))
