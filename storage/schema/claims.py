"""Who is doing which work, as changes to a head."""

import os
import socket
import sys
import time
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

import psutil

from ..errors import Busy, Fenced
from ..files.base import Address
from .entries import Claim, Owner
from .head import Head
from .spans import Span, merge, round_up, subtract

# For an owner that recorded no `birth`.
START_TOLERANCE = 2.0


def this_process(store: Address) -> Owner:
    return owner_of(os.getpid(), store)


def owner_of(pid: int, store: Address) -> Owner:
    process = psutil.Process(pid)
    return Owner(socket.gethostname(), pid, process.create_time(), str(store), _birth(process))


def _birth(process: psutil.Process) -> str:
    """psutil's `create_time` moves when the clock is set, except on Windows. Under WSL2 it also drifts."""
    if sys.platform == "linux":
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        ticks = Path(f"/proc/{process.pid}/stat").read_bytes().rpartition(b")")[2].split()[19]
        return f"{boot} {int(ticks)}"
    # On macOS, psutil tells processes apart by the start time as the kernel recorded it.
    return str(hash(process)) if sys.platform == "darwin" else ""


def is_running(claim: Claim, store: Address, now: float) -> bool:
    """On this machine we can look. Of another, we only know whether it has kept its claim fresh."""
    owner = claim.owner
    if owner.host != socket.gethostname():
        return now < claim.expires
    return is_alive(owner) and owner.store == str(store)


def is_alive(owner: Owner) -> bool:
    """For a process on this machine."""
    try:
        process = psutil.Process(owner.pid)
        if owner.birth:
            same = _birth(process) == owner.birth
        else:
            same = abs(process.create_time() - owner.started) < START_TOLERANCE
        return same and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):
        return False


def has_lapsed(claim: Claim, now: float) -> bool:
    """On the owner's machine, a change of the clock since the claim was renewed does not count."""
    if claim.clock_offset is None or claim.owner.host != socket.gethostname():
        return now >= claim.expires
    return now - _clock_offset() >= claim.expires - claim.clock_offset


def stamped(before: Head, after: Head) -> Head:
    """`after`, with the clock's offset in each claim that was made or renewed since `before`."""
    old = {(claim.token, claim.expires) for claim in before.claims}
    claims = tuple(
        claim if (claim.token, claim.expires) in old else replace(claim, clock_offset=_clock_offset())
        for claim in after.claims
    )
    return after if claims == after.claims else replace(after, claims=claims)


def _clock_offset() -> float:
    return time.time() - time.monotonic()


def running(head: Head, store: Address) -> list[Claim]:
    return [claim for claim in head.claims if is_running(claim, store, time.time())]


def without_void(head: Head, store: Address, now: float, sparing: str = "") -> Head:
    """Misjudging an owner costs only time: without its claim, it can commit nothing."""
    valid = (
        c for c in head.claims if c.token == sparing or (not has_lapsed(c, now) and is_running(c, store, now))
    )
    return replace(head, claims=tuple(valid))


def busy(claim: Claim, advice: str) -> Busy:
    owner = claim.owner
    return Busy(
        f"{owner.store} is being run on {claim.device} by process {owner.pid} on {owner.host}, started "
        f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(owner.started))}. {advice}"
    )


def joined(head: Head, claim: Claim) -> Head:
    for other in _rivals(head, claim):
        if not other.relieved:
            raise busy(other, "Stop that process, or name another device.")
    return with_claim(head, claim)


def taking_over(head: Head, claim: Claim) -> Head:
    """Join even if the device is taken. Whoever has it commits what is under way, and leaves."""
    for other in _rivals(head, claim):
        head = with_claim(head, replace(other, relieved=True))
    return with_claim(head, claim)


def with_claim(head: Head, claim: Claim) -> Head:
    return replace(head, claims=(*left(head, claim.token).claims, claim))


def _rivals(head: Head, claim: Claim) -> list[Claim]:
    place = claim.owner.host, claim.device
    return [other for other in left(head, claim.token).claims if (other.owner.host, other.device) == place]


def left(head: Head, token: str) -> Head:
    return replace(head, claims=tuple(claim for claim in head.claims if claim.token != token))


def held(head: Head, token: str, span: Span | None = None) -> Claim:
    """The claim, if it still stands and covers `span`."""
    for claim in head.claims:
        if claim.token == token and (span is None or not subtract([span], claim.spans)):
            return claim
    raise Fenced


def reserved(
    head: Head,
    token: str,
    keep: Span | None,
    more: int,
    rate: float,
    expires: float,
    granule: int = 1,
    neighbours: Container[str] = (),
) -> Head:
    """Make a claim cover `keep`, which it must hold already, and the lowest `more` other items, in whole granules.

    Work that one of the devices `neighbours` has paused is left to that, since another card may be unable to go on.
    """
    claim, others = held(head, token, keep), left(head, token)
    spans = [keep] if keep else []
    theirs = [one.work for one in head.midsteps if one.device in neighbours]
    for span in subtract(free(others), [*spans, *theirs]):
        if more > 0:
            stop = round_up(span.start + more, granule)
            # Work that was saved within an item can be taken up only as a whole.
            stop = max(
                [stop, *(one.work.stop for one in head.midsteps if span.start <= one.work.start < stop)]
            )
            spans.append(Span(span.start, min(span.stop, stop)))
            more -= span.size
    return replace(
        head, claims=(*others.claims, replace(claim, spans=merge(spans), rate=rate, expires=expires))
    )


def free(head: Head) -> list[Span]:
    taken = [parked.span for parked in head.parked] + [span for claim in head.claims for span in claim.spans]
    return subtract([Span(head.frontier, head.end)], taken)
