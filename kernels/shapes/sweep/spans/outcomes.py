"""What a span gives, and whether it gives the same in two halves."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ....language.totals import Extremum, Parts, Total, merge_parts

TOLERANCE = 1e-4  # Of sums of floats, whose order differs.
COMPARED_CALLS = 100_000

Text = list[dict[str, NDArray[Any]]]  # Blocks of calls of printf, each by column.


@dataclass(frozen=True)
class SpanOutcome:
    parts: Parts
    records: dict[str, NDArray[Any]]
    text: Text

    def stored(self, name: str) -> dict[str, NDArray[Any]]:
        """All but its parts."""
        records = {f"{name} records/{column}": one for column, one in self.records.items()}
        return records | stored_text(f"{name} text", self.text)

    @classmethod
    def of(cls, name: str, parts: Parts, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(parts, _under(f"{name} records", arrays), text_in(f"{name} text", arrays))

    def joined(self, other: "SpanOutcome", totals: Mapping[str, Total]) -> "SpanOutcome":
        records = {name: np.concatenate([one, other.records[name]]) for name, one in self.records.items()}
        return SpanOutcome(merge_parts(totals, self.parts, other.parts), records, self.text + other.text)

    def sorted_records(self) -> dict[str, NDArray[Any]]:
        """By the first column, then the second, and so on. Their bits tell apart floats that compare as equal."""
        columns = list(self.records.values())
        bits = [one.view(f"u{one.itemsize}") for one in columns if one.dtype.kind == "f"]
        order = np.lexsort([*columns, *bits][::-1]) if columns else ()
        return {name: one[order] for name, one in self.records.items()}


def stored_text(name: str, text: Text) -> dict[str, NDArray[Any]]:
    """As one block, since a long launch has very many."""
    if not text:
        return {}
    firsts = accumulate((len(block["formats"]) for block in text), initial=0)
    blocks = [block | {"site": block["site"] + first} for block, first in zip(text, firsts, strict=False)]
    return {f"{name}/{column}": np.concatenate([block[column] for block in blocks]) for column in text[0]}


def text_in(name: str, arrays: Mapping[str, NDArray[Any]]) -> Text:
    block = _under(name, arrays)
    return [block] if block else []


def _under(name: str, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {key.partition("/")[2]: one for key, one in arrays.items() if key.startswith(f"{name}/")}


def difference(whole: SpanOutcome, halves: SpanOutcome, totals: Mapping[str, Total]) -> str:
    for name, total in totals.items():
        a, b = (total._value(part) if (part := one.parts[name]) else None for one in (whole, halves))
        is_sum_of_floats = isinstance(a, float) and not isinstance(total, Extremum)
        if repr(a) != repr(b) and not (is_sum_of_floats and math.isclose(a, b, rel_tol=TOLERANCE)):  # pyright: ignore
            return f"{name} is {a!r:.60}, against {b!r:.60}"
    for (name, a), b in zip(whole.sorted_records().items(), halves.sorted_records().values(), strict=True):
        if a.tobytes() != b.tobytes():
            return f"the column {name} differs, in {len(a):,} records against {len(b):,}"
    # What is printed may rightly depend on the launch, so only a repeat counts.
    once, cut = _calls(whole), _calls(halves)
    if any(cut[call] > count for call, count in once.items()):
        return "the halves print a line twice"
    return ""


def _calls(outcome: SpanOutcome) -> Counter[tuple[bytes, bytes]]:
    """But for those of a launch's first thread, which may well greet. Empty if there are too many to compare."""
    found = Counter[tuple[bytes, bytes]]()
    for block in outcome.text if sum(len(one["site"]) for one in outcome.text) <= COMPARED_CALLS else ():
        arguments = np.split(block["words"], np.cumsum(block["size"])[:-1])
        calls = zip(
            block["formats"][block["site"]].tolist(), arguments, block["block"] | block["thread"], strict=True
        )
        found.update((form, words.tobytes()) for form, words, is_later in calls if is_later and len(words))
    return found
