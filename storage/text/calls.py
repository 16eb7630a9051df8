"""Calls of printf, as arrays with a row for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# Sorted stably by these, calls are in an order that no pause can change. `barriers` counts those the thread had passed.
ORDER = ("step", "pass", "block", "barriers", "thread")

STREAMS = {1: "stdout", 2: "stderr"}  # In place of a source, for the output of a whole program.

Key = tuple[int, ...]


class Site(NamedTuple):
    source: str  # The file and the line.
    format: bytes


@dataclass(frozen=True)
class Calls:
    """Beside those of `ORDER`, the columns are `site`, an index into `sites`, and `size`, the call's share of `words`.

    A number is one word. A string is its length, and then its bytes in whole words.
    """

    columns: dict[str, NDArray[Any]]
    words: NDArray[np.uint64]
    sites: list[Site]

    @classmethod
    def of(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """From the form in which they leave a worker, and in which they are stored."""
        columns = dict(arrays)
        words, sources, formats = (columns.pop(name) for name in ("words", "sources", "formats"))
        return cls(columns, words, list(map(Site, sources.tolist(), formats.tolist())))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        numbers = {site: n for n, site in enumerate(dict.fromkeys(s for part in parts for s in part.sites))}
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        columns["site"] = np.concatenate(
            [np.array([numbers[s] for s in part.sites], np.uint32)[part.columns["site"]] for part in parts]
        )
        return cls(columns, np.concatenate([part.words for part in parts]), list(numbers))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The inverse of `of`, with each column in the narrowest type that holds it."""
        used, sites = np.unique(self.columns["site"], return_inverse=True)
        sources, formats = zip(*(self.sites[number] for number in used), strict=True)
        columns = {name: _narrowed(values) for name, values in (self.columns | {"site": sites}).items()}
        return columns | {"words": self.words, "sources": np.array(sources), "formats": np.array(formats)}

    def __len__(self) -> int:
        return len(self.columns["site"])

    def key(self, row: int) -> Key:
        return tuple(int(self.columns[name][row]) for name in ORDER)

    def starts(self) -> NDArray[np.int64]:
        """Where each call's words begin, and where the last one's end."""
        return np.concatenate([[0], np.cumsum(self.columns["size"], dtype=np.int64)])

    def between(self, start: int, stop: int) -> Self:
        sizes = self.columns["size"]
        first, count = int(sizes[:start].sum()), int(sizes[start:stop].sum())
        columns = {name: values[start:stop] for name, values in self.columns.items()}
        return type(self)(columns, self.words[first : first + count], self.sites)

    def take(self, rows: NDArray[Any]) -> Self:
        sizes = self.columns["size"][rows].astype(np.int64)
        shifts = np.repeat(self.starts()[rows] - (np.cumsum(sizes) - sizes), sizes)
        columns = {name: values[rows] for name, values in self.columns.items()}
        return type(self)(columns, self.words[shifts + np.arange(len(shifts))], self.sites)

    def sorted(self, by: Sequence[str] = ORDER) -> Self:
        keys = [self.columns[name] for name in reversed(by)]
        varying = [_narrowed(key) for key in keys if len(key) and key.min() < key.max()]
        return self.take(np.lexsort(varying)) if varying else self


def as_call(stream: int, text: bytes) -> dict[str, NDArray[Any]]:
    """What a program wrote, in the form in which calls leave a worker. Such calls keep their order."""
    words = np.frombuffer(len(text).to_bytes(8, "little") + text + bytes(-len(text) % 8), np.uint64)
    zeros = {name: np.zeros(1, np.int8) for name in (*ORDER, "site")}
    site = {"sources": np.array([STREAMS[stream]]), "formats": np.array([b"%s"])}
    return zeros | site | {"size": np.array([len(words)]), "words": words}


def _narrowed(values: NDArray[Any]) -> NDArray[Any]:
    """Signed, since NumPy would join signed and unsigned 64-bit integers as floats."""
    return values.astype(np.min_scalar_type(-1 - max(0, int(values.max()))), copy=False)
