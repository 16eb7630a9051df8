"""Ranges of items, lanes or steps, and their arithmetic."""

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """The items, lanes or steps at the indices from `start` up to `stop`."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def overlap(a: Span, b: Span) -> Span:
    return Span(max(a.start, b.start), min(a.stop, b.stop))


def subtract(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    remaining, holes = [], sorted(holes)
    for start, stop in spans:
        for hole in holes:
            if hole.start < stop and hole.stop > start:
                remaining.append(Span(start, hole.start))
                start = hole.stop
        remaining.append(Span(start, stop))
    return [span for span in remaining if span.size > 0]


def merge(spans: Iterable[Span]) -> tuple[Span, ...]:
    merged: list[Span] = []
    for span in sorted(spans):
        merged.append(
            Span(merged.pop().start, span.stop) if merged and merged[-1].stop == span.start else span
        )
    return tuple(merged)


def round_up(index: int, granule: int) -> int:
    return index + -index % granule
