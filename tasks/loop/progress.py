"""How far a run has come, and how fast it goes."""

from collections import deque
from dataclasses import dataclass

from ...storage.schema.entries import PausedLaunch

RATE_SECONDS = 30


@dataclass(frozen=True)
class Progress:
    done: int  # With the work that is not yet in a checkpoint.
    total: int
    checkpointed: float | None
    unit: str
    launch: PausedLaunch | None = None


class RateMeter:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def rate(self, progress: Progress, now: float) -> float:
        """Work a second over the last half minute, or 0 if that is not known or nothing is left."""
        samples = self._samples
        if samples and progress.done < samples[-1][1]:  # A slice was lost.
            samples.clear()
        if not samples or progress.done > samples[-1][1]:
            samples.append((now, progress.done))
        while len(samples) > 2 and now - samples[0][0] > RATE_SECONDS:
            samples.popleft()
        if samples[-1][0] == samples[0][0] or progress.done == progress.total:
            return 0
        return (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0])
