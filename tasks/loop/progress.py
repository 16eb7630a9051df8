"""How far a run has come, how fast it goes, and what its kernels print."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...storage.commands import command
from ...storage.schema.entries import PausedLaunch
from ...storage.text.calls import Calls
from ...storage.text.formatting import formatted
from ..options import span_text

RATE_SECONDS = 30
SHOWN_LINES, SHOWN_CHARACTERS = 100, 20_000  # Of the text of one slice.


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


def launch_text(launch: PausedLaunch) -> str:
    """How far it is. A share is rounded down, so that it is never 100% before the end."""
    if not launch.blocks:
        return f"{launch.kernel} is between two launches"
    kernel = launch.kernel or "the launch"
    if launch.share is None:
        return f"{kernel} is under way, and how far is not known"
    left = "" if launch.seconds_left is None else f", {span_text(max(1, round(launch.seconds_left)))} left"
    return f"{kernel} is about {min(99, int(100 * launch.share))}% done{left}"


def bar_share(done: int, total: int, launch: PausedLaunch | None) -> float | None:
    """How full to draw a bar. Where one step is all that there is to count, it shows the launch under way."""
    if launch and launch.share is not None and total <= 1:
        return launch.share
    return done / total if total else None


def excerpt(blocks: Sequence[Mapping[str, Any]], store: Any) -> str:
    """The first lines that a slice has printed."""
    parts = list(map(Calls.of, blocks))
    first = Calls.joined([one.sorted().between(0, SHOWN_LINES) for one in parts[:SHOWN_LINES]]).sorted()
    text = formatted(first.between(0, SHOWN_LINES)).decode(errors="backslashreplace").removesuffix("\n")
    shown = "\n".join(text[:SHOWN_CHARACTERS].split("\n")[:SHOWN_LINES])
    is_all = shown == text and sum(map(len, parts)) <= SHOWN_LINES
    return shown if is_all else f"{shown}\nFor the rest: {command('results', store, '--text')}"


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
