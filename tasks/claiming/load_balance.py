"""Which lanes a device takes, and for how many steps, as pure functions of the head."""

import math
from dataclasses import replace
from typing import NamedTuple

from ...storage.schema import claims, lane_groups
from ...storage.schema.entries import LaneGroup
from ...storage.schema.head import Head
from ...storage.schema.spans import Span, subtract

MOST_GROUPS = 128
EASY_PENDING_BYTES = 2**27  # Beyond this, only the lanes that the pending records wait for may go on.
MOST_PENDING_BYTES = 2**30
WORTH_SHARING = 0.02  # Lanes are given up only if that saves this share of the time left, and a second.


class LaneReservation(NamedTuple):
    """What one device can do."""

    token: str
    rate: float  # Work a second, or 0 before its first slice.
    threads: int  # With fewer lanes than this, it would take no less time.
    window: int  # The most lanes that it holds at once.

    def applied(self, head: Head, token: str, keep: Span | None, expires: float) -> Head:
        """As a `Reservation`: it keeps the lanes under way, or else takes the most urgent."""
        claim, lanes = claims.held(head, token, keep), keep or choose(head, self)
        return claims.with_claim(
            head, replace(claim, spans=(lanes,) if lanes else (), rate=self.rate, expires=expires)
        )


def choose(head: Head, device: LaneReservation) -> Span | None:
    """The lanes that published records are waiting for, or else those furthest behind."""
    extent = lane_groups.current_extent(head)

    def urgency(group: LaneGroup) -> tuple[int, int, int]:
        # Where all fit at once, lanes that catch up with their neighbours go on together with them.
        behind = group.step if extent.lanes <= device.window else 0
        return group.step // (extent.round or extent.steps + 1), behind, group.lanes.start

    free = [group for group in lane_groups.unclaimed(head, ignoring=device.token) if may_go_on(head, group)]
    if not free:
        return None
    lanes, step = min(free, key=urgency)
    for paused in (one.saved.lanes for one in head.midsteps if one.work.start == step):
        if not subtract([paused], [lanes]):  # They can go on only all together.
            return paused
    return fair_part(
        head, device, LaneGroup(Span(lanes.start, min(lanes.stop, lanes.start + device.window)), step)
    )


def may_go_on(head: Head, group: LaneGroup) -> bool:
    extent, progress = lane_groups.current_extent(head), head.lane_progress
    is_awaited = lane_groups.position(extent, group) <= lane_groups.watermark(extent, progress.groups)
    return is_awaited or group.step == extent.steps or progress.held.size < EASY_PENDING_BYTES


def fair_part(head: Head, device: LaneReservation, group: LaneGroup) -> Span:
    """The first of these lanes that the device should keep, so that unequal devices finish together."""
    extent, progress, lanes = lane_groups.current_extent(head), head.lane_progress, group.lanes
    others = [claim.rate for claim in head.claims if claim.token != device.token and not claim.relieved]
    if not others or len(progress.groups) >= MOST_GROUPS or group.step == extent.steps:
        return lanes
    rates = [rate for rate in (device.rate, *others) if rate] or [1.0]
    usual = sum(rates) / len(rates)  # Assumed of a device that has not been measured.
    share = (device.rate or usual) / sum(rate or usual for rate in (device.rate, *others))
    unfinished, each = lane_groups.unfinished(head), extent.steps - group.step
    left = sum(one.lanes.size * (extent.steps - one.step) for one in unfinished)
    if extent.open_ended:
        left = head.manifest.total - head.done
        each = max(1, left) / max(1, sum(one.lanes.size for one in unfinished))
    size = max(device.threads, math.ceil(share * left / each))
    if size >= lanes.size * (1 - WORTH_SHARING) or (lanes.size - size) * each < device.rate:
        return lanes
    return Span(lanes.start, lanes.start + size)


def last_step(head: Head, device: LaneReservation, group: LaneGroup) -> int:
    """Where these lanes stop: at the end, or where a lone device can join them to their neighbours."""
    extent = lane_groups.current_extent(head)
    if len(head.claims) > 1 or extent.lanes > device.window:
        return extent.steps
    beside = [
        other.step
        for other in lane_groups.unfinished(head)
        if other.step > group.step
        and (other.lanes.stop == group.lanes.start or other.lanes.start == group.lanes.stop)
    ]
    return min(beside, default=extent.steps)
