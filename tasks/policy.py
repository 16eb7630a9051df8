"""Every decision about time and size, as a pure function of measurements. Times are in seconds."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from ..storage.schema.head import Head

FIRST_SLICE = 2.0
SHORTEST_SLICE = 0.01
SHORTEST_LAUNCH = 1e-4
SHORTEST_SHARE = 0.5
COMMIT_SPACING = 0.1  # All devices together should not commit more often.

RETRIES = 5  # For one slice, so progress refills the budget.
FAULTS_BEFORE_DIAGNOSIS = 3
MISMATCHES_BEFORE_SETTING_ASIDE = 3
LONGEST_REST = 900.0
HANDOVER_SLICES = 360
STALL_SECONDS = 15.0  # A store or a GPU that is away for less has not stalled its campaign.
SAVE_PATIENCE = 30  # A checkpoint may stand still for so many times as long as a launch.

# Windows stops the machine at the sixth reset within 60 s. One is left for other programs to cause.
MOST_RESETS, RESET_WINDOW = 4, 65.0
RECOVERY_SECONDS = 3600.0
LONGEST_LAUNCH = 1.0

LONG_LAUNCHES = 3  # So many in one slice are no chance.
LONG_WORK = 0.25  # A launch that is this late is one too many.
CALM_SLICES = 20  # After so many with no long work, a kernel need no longer be able to pause.


def launch_budget(asked: float | None, interactive: bool, limit: float | None) -> float:
    budget = asked or (0.005 if interactive else 0.1)
    return min(budget, limit or budget)


@dataclass
class LaunchWatch:
    """Tells when the launches of a slice show that single items, indices or steps outlast the budget."""

    late: int = 0

    def overrun(self, lengths: Sequence[float], budget: float) -> float:
        """The most seconds by which one of these was late, or 0 while that may be chance."""
        lateness = [length - budget for length in lengths if length > 2 * budget + 0.001]
        self.late += len(lateness)
        worst = max(lateness, default=0.0)
        return worst if self.late >= LONG_LAUNCHES or worst > LONG_WORK else 0.0


def after_watchdog(budget: float) -> float:
    return max(SHORTEST_LAUNCH, budget / 2)


def recovered_limits(head: Head, now: float) -> dict[str, float]:
    """The limits that watchdog kills have left. Each doubles for every hour without a reset, until it is no limit."""
    hours = int(max(0, now - max(head.resets, default=now)) / RECOVERY_SECONDS)
    raised = {device: limit * 2 ** min(hours, 30) for device, limit in head.launch_limits.items()}
    return {device: limit for device, limit in raised.items() if limit < LONGEST_LAUNCH}


def next_slice(last: float | None, longest: float, others: int = 0) -> float:
    """Short at first, so that progress shows at once and the rate is known. But not so short that devices queue."""
    return min(longest, 2 * max(last, others * COMMIT_SPACING) if last else FIRST_SLICE)


def slice_after_fault(last: float) -> float:
    """A device that fails every half minute must still reach a checkpoint."""
    return max(SHORTEST_SLICE, last / 2)


def next_rate(rate: float, items: int, took: float, allowed: float) -> float:
    """A scrap of work may not fill the device, so it can only ever raise the estimate."""
    measured = items / max(took, 1e-6)
    return measured if took >= allowed / 2 else max(rate, measured)


def claim_size(head: Head, token: str, rate: float, seconds: float) -> int:
    """How many items one slice should have."""
    others = [claim for claim in head.claims if claim.token != token]
    left = head.manifest.total - head.done - sum(span.size for claim in others for span in claim.spans)
    if not others:
        return left if not rate else max(1, int(2 * rate * seconds))  # Ample: the clock ends the slice.
    rates = [claim.rate for claim in others]
    if not rate:
        return max(1, min(left // (len(others) + 1), int(max(rates) * seconds) or left))
    # Half its share of what is left, so that slices shrink as the end nears and all devices finish together.
    fair = left * rate / (rate + sum(rates)) / 2
    shortest = rate * max(SHORTEST_SHARE, len(others) * COMMIT_SPACING)
    # A little under a slice, or the clock would end it and leave a scrap for someone to commit. By how much
    # depends on the device, so that devices which began together do not keep committing together.
    longest = rate * seconds * (0.85 + 0.12 * zlib.crc32(token.encode()) / 2**32)
    size = max(1, int(min(longest, max(fair, shortest))))
    noise = max(0, size.bit_length() - 5)  # Nor should a slightly different rate leave one.
    return size >> noise << noise


def idle_seconds(devices: int) -> float:
    """How often a device with no work looks for some, among so many."""
    return 2 * COMMIT_SPACING * max(1, devices)


def claim_seconds(slice_seconds: float, hang_after: float) -> float:
    """A claim covers the slice under way and the next, and outlasts a hang and a restart."""
    return 2 * slice_seconds + hang_after + 60


def handover_age(slice_seconds: float) -> float:
    """When a scheduled run gives way to a new one: each slice costs it a task and some memory."""
    return min(HANDOVER_SLICES * slice_seconds, 86400)


def reset_delay(resets: Sequence[float], now: float, devices: int) -> float:
    """How long to wait before giving work to `devices` GPUs that might each be reset at once."""
    recent = sorted(min(when, now) for when in resets if abs(now - when) < RESET_WINDOW)
    allowed = max(0, MOST_RESETS - devices)
    return recent[-allowed - 1] + RESET_WINDOW - now if len(recent) > allowed else 0.0


def backoff(attempt: int, first: float, longest: float) -> float:
    return min(longest, first * 2 ** min(attempt, 30))


def rest(times_before: int) -> float:
    """How long a device that is set aside waits to be tried again."""
    return backoff(times_before, 10, LONGEST_REST)


def audit_size(share: float, audited: int, computed: int, planned: int) -> int:
    """How many of the `planned` items to compute twice now, as a slice of their own. Never behind `share`."""
    if share == 0 or (share < 1 and audited > share * computed):
        return 0
    return min(planned, max(1, round(share * (computed + planned)) - audited))


SHORTEST_CHECK, LONGEST_CHECK = 0.6, 8.0
FIRST_CHECKED = 8  # The checkpoint. With slices of a minute it comes after four, so its check costs under 1%.
CHECKING_SHARE = 0.001


def is_checked(checkpoint: int) -> bool:
    """Whether a simulation is sampled for races there. The intervals double."""
    return checkpoint >= FIRST_CHECKED and checkpoint.bit_count() == 1


def check_seconds(checkpoint: int, slice_seconds: float) -> float:
    """A campaign that has run for longer can afford a larger sample."""
    return min(max(SHORTEST_CHECK, CHECKING_SHARE * checkpoint * slice_seconds), LONGEST_CHECK)
