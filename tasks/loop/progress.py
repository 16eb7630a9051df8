"""How far a run has come, and how fast it goes."""

from collections import deque
from dataclasses import dataclass

from ...storage.schema.entries import PausedLaunch
from ..options import span_text

RATE_SECONDS = 30


@dataclass(frozen=True)
class Progress:
    done: int  # With the work that is not yet in a checkpoint.
    total: int
    checkpointed: float | None
    unit: str
    launch: PausedLaunch | None = None
    is_stalled: bool = False


def has_no_end(total: int, unit: str) -> bool:
    """Whether it is a program or a simulation with no limit to its steps, and not a sweep with no items."""
    return not total and unit in ("steps", "launches")


def count_text(done: int, total: int, unit: str) -> str:
    return f"{done:,} {unit}" if has_no_end(total, unit) else f"{done:,} of {total:,} {unit}"


def time_left(done: int, total: int, rate: float) -> str:
    """Nothing if the rate or the end is not known."""
    return f"{span_text(max(1, round((total - done) / rate)))} left" if rate and total else ""


class RateMeter:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def rate(self, progress: Progress, now: float) -> float:
        """Work a second over the last half minute, or 0 if that is not known or nothing is left."""
        samples = self._samples
        if progress.is_stalled or (samples and progress.done < samples[-1][1]):  # A slice may be lost.
            samples.clear()
        if not samples or progress.done > samples[-1][1]:
            samples.append((now, progress.done))
        while len(samples) > 2 and now - samples[0][0] > RATE_SECONDS:
            samples.popleft()
        if samples[-1][0] == samples[0][0] or progress.done == progress.total:
            return 0
        return (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0])
