"""How a campaign has gone, in bounded space: the work of each device over time, and its launch lengths."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

MOST_SAMPLES = 256
BINS_PER_OCTAVE = 8


class Sample(NamedTuple):
    """One device's slices that ended within one interval."""

    time: float  # When the last of them ended.
    device: str
    work: int
    seconds: float  # How long they computed.


@dataclass(frozen=True)
class Timeline:
    interval: float = 1.0  # It doubles whenever the samples become too many.
    samples: tuple[Sample, ...] = ()
    launches: dict[int, int] = field(default_factory=dict)  # How many, by `length_bin`.

    def adding(self, sample: Sample, launch_seconds: Iterable[float]) -> "Timeline":
        interval, samples = self.interval, _pooled((*self.samples, sample), self.interval)
        while len(samples) > max(MOST_SAMPLES, 2 * len({sample.device for sample in samples})):
            interval *= 2
            samples = _pooled(samples, interval)
        launches = Counter(self.launches) + Counter(map(length_bin, launch_seconds))
        return Timeline(interval, samples, dict(launches))


def length_bin(seconds: float) -> int:
    """Bin n holds lengths from 2 ** (n / BINS_PER_OCTAVE) microseconds."""
    return int(BINS_PER_OCTAVE * math.log2(max(1.0, seconds * 1e6)))


def _pooled(samples: Iterable[Sample], interval: float) -> tuple[Sample, ...]:
    pools: dict[tuple[float, str], Sample] = {}
    for time, device, work, seconds in samples:
        before = pools.get(key := (time // interval, device), Sample(time, device, 0, 0.0))
        pools[key] = Sample(time, device, before.work + work, round(before.seconds + seconds, 6))
    return tuple(sorted(pools.values()))
