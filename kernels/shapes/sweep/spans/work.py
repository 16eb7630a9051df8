"""The launches that one span takes, and what they have given so far.

That is one launch, unless its records overflow and it is repeated in pieces. The first span also has a *sample* of its
items computed twice, whole and in halves: a grid that is rounded up, with no bound in the kernel, would visit items
twice.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from numpy.typing import NDArray

from ....errors import ItemError, ResultError
from .bound import BoundSpans
from .outcomes import SpanOutcome, Text, difference, stored_text, text_in

HALF = 100_003  # About the items in each half of the sample. A prime fills no block.

Purpose = Literal["sample", "halves", "span"]


class Piece(NamedTuple):
    items: range
    purpose: Purpose


@dataclass
class SpanWork:
    bound: BoundSpans
    span: range
    pieces: list[Piece]  # Those that are left, in order.
    outcomes: dict[Purpose, SpanOutcome] = field(default_factory=dict)
    text: Text = field(default_factory=list)  # What the first piece has printed so far.
    text_bytes: int = 0

    @classmethod
    def begun(cls, bound: BoundSpans, span: range, checks: bool) -> Self:
        sample = _sample(bound, min(bound.granule, bound.length)) if checks else []
        return cls(bound, span, [*sample, Piece(span, "span")])

    @property
    def piece(self) -> range:
        return self.pieces[0].items

    @property
    def outcome(self) -> SpanOutcome:
        return self.outcomes["span"]

    def keep_text(self, blocks: Text) -> None:
        self.text += blocks
        self.text_bytes += sum(array.nbytes for block in blocks for array in block.values())

    def add(self, outcome: SpanOutcome) -> None:
        """The first piece has ended."""
        items, purpose = self._take()
        before = self.outcomes.get(purpose)
        self.outcomes[purpose] = before.joined(outcome, self.bound.totals) if before else outcome
        if purpose == "sample":
            self.pieces[:0] = self._halves(items, "halves")
        elif purpose == "halves" and self.pieces[0].purpose == "span":
            self._compare(items.stop)

    def divide(self, records: int) -> None:
        """The first piece has found so many records, which is more than their buffer holds."""
        items, purpose = self._take()
        if purpose == "sample":
            self.pieces[:0] = _sample(self.bound, len(items) // 2)
        elif len(items) >= 2 * self.bound.multiple:
            self.pieces[:0] = self._halves(items, purpose)
        else:
            reason = (
                f"begins a span of {len(items):,} with {records:,} records or more. Make their buffer larger."
            )
            raise ItemError(items.start, reason)

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """As facts for JSON, and named arrays."""
        arrays = stored_text("text", self.text)
        for purpose, outcome in self.outcomes.items():
            arrays |= outcome.stored(purpose)
        about = {
            "span": (self.span.start, self.span.stop),
            "pieces": [(items.start, items.stop, purpose) for items, purpose in self.pieces],
            "parts": {purpose: outcome.parts for purpose, outcome in self.outcomes.items()},
        }
        return about, arrays

    @classmethod
    def of(cls, bound: BoundSpans, about: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Self:
        pieces = [Piece(range(start, stop), purpose) for start, stop, purpose in about["pieces"]]
        outcomes = {name: SpanOutcome.of(name, parts, arrays) for name, parts in about["parts"].items()}
        work = cls(bound, range(*about["span"]), pieces, outcomes)
        work.keep_text(text_in("text", arrays))
        return work

    def _take(self) -> Piece:
        self.text, self.text_bytes = [], 0
        return self.pieces.pop(0)

    def _halves(self, items: range, purpose: Purpose) -> list[Piece]:
        half = len(items) // self.bound.multiple // 2 * self.bound.multiple
        return [Piece(items[:half], purpose), Piece(items[half:], purpose)]

    def _compare(self, count: int) -> None:
        if found := difference(self.outcomes.pop("sample"), self.outcomes.pop("halves"), self.bound.totals):
            raise ResultError(
                f"The first {count:,} items give other results as one span than as two: {found}. If the kernel is "
                "right only for whole blocks, give their size in items as `multiple`. Otherwise check how `args` and "
                "`grid` use the span."
            )


def _sample(bound: BoundSpans, most: int) -> list[Piece]:
    """Of at most so many items, if they can be halved. Each half is an odd number of multiples."""
    multiples = most // bound.multiple
    if multiples < 2:
        return []
    in_half = min(HALF // bound.multiple, multiples // 2 - 1) | 1
    return [Piece(range(2 * in_half * bound.multiple), "sample")]
