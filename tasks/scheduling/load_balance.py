"""Which lanes a device takes, and for how many steps, as pure functions of the head."""

import math
from typing import NamedTuple

from ...storage.schema import lane_groups
from ...storage.schema.head import Group, Head, Span

MOST_GROUPS = 128
EASY_HELD_BYTES = 2**27  # Beyond this, only the lanes that the held records wait for may go on.
MOST_HELD_BYTES = 2**30
WORTH_SHARING = 0.02  # of the time left, and never less than a second


class Appetite(NamedTuple):
    """What one device can do."""

    token: str
    rate: float  # Work a second, or 0 before its first slice.
    threads: int  # With fewer lanes than this, it would take no less time.
    window: int


def choose(head: Head, device: Appetite) -> Span | None:
    """The lanes that published records are waiting for, or else those furthest behind."""
    stepping = lane_groups.parts_of(head)[0]

    def urgency(group: Group) -> tuple[int, int, int]:
        # Where all fit at once, lanes that catch up with their neighbours go on together with them.
        behind = group.step if stepping.lanes <= device.window else 0
        return group.step // (stepping.round or stepping.steps + 1), behind, group.lanes.start

    free = [group for group in lane_groups.unclaimed(head, ignoring=device.token) if may_go_on(head, group)]
    if not free:
        return None
    lanes, step = min(free, key=urgency)
    return fair_part(
        head, device, Group(Span(lanes.start, min(lanes.stop, lanes.start + device.window)), step)
    )


def may_go_on(head: Head, group: Group) -> bool:
    stepping, carried = lane_groups.parts_of(head)
    is_awaited = lane_groups.place(stepping, group) <= lane_groups.watermark(stepping, carried.groups)
    return is_awaited or group.step == stepping.steps or carried.held.size < EASY_HELD_BYTES


def fair_part(head: Head, device: Appetite, group: Group) -> Span:
    """The first of these lanes that the device should keep, so that unequal devices finish together."""
    (stepping, carried), lanes = lane_groups.parts_of(head), group.lanes
    others = [claim.rate for claim in head.claims if claim.token != device.token and not claim.relieved]
    if not others or len(carried.groups) >= MOST_GROUPS or group.step == stepping.steps:
        return lanes
    rates = [rate for rate in (device.rate, *others) if rate] or [1.0]
    usual = sum(rates) / len(rates)  # for a device that has not been measured
    share = (device.rate or usual) / sum(rate or usual for rate in (device.rate, *others))
    unfinished, each = lane_groups.unfinished(head), stepping.steps - group.step
    left = sum(one.lanes.size * (stepping.steps - one.step) for one in unfinished)
    if stepping.open_ended:
        left = head.manifest.total - head.done
        each = max(1, left) / max(1, sum(one.lanes.size for one in unfinished))
    size = max(device.threads, math.ceil(share * left / each))
    if size >= lanes.size * (1 - WORTH_SHARING) or (lanes.size - size) * each < device.rate:
        return lanes
    return Span(lanes.start, lanes.start + size)


def last_step(head: Head, device: Appetite, group: Group) -> int:
    """Where these lanes stop: at the end, or where a lone device can join them to their neighbours."""
    stepping = lane_groups.parts_of(head)[0]
    if len(head.claims) > 1 or stepping.lanes > device.window:
        return stepping.steps
    beside = [
        other.step
        for other in lane_groups.unfinished(head)
        if other.step > group.step
        and (other.lanes.stop == group.lanes.start or other.lanes.start == group.lanes.stop)
    ]
    return min(beside, default=stepping.steps)
