"""The calls of one slice are a *run*: an index, and chunks of sorted calls.

Each index names the run before it, and the head names the last. No name is used twice, so writing needs no fence.
The order of arrival cannot be computed again, so each file has a twin.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from ..errors import Damaged
from ..files import bundles, twins
from ..files.base import PRIVATE, Files
from ..schema.entries import Printed
from .calls import Calls, Key

TEXT = f"{PRIVATE}/text"
CHUNK_ROWS = 2**15
MERGE_ROWS = 2**20  # How many calls a merge holds at once, however many runs it has.


@dataclass(frozen=True)
class Run:
    key: str
    previous: str
    chunks: int
    first: Key
    last: Key

    def chunk_keys(self) -> list[str]:
        return [f"{self.key}-{number}" for number in range(self.chunks)]

    def read(self, files: Files) -> Iterator[Calls]:
        return (_calls(files, key) for key in self.chunk_keys())


def append(files: Files, before: Printed, name: str, blocks: Sequence[Mapping[str, Any]]) -> Printed:
    """`blocks` are in the order of their arrival."""
    if before.key and not before.has_twins:
        before = _with_twins(files, before)
    if not blocks:
        return before
    calls = Calls.joined([Calls.of(block) for block in blocks])
    calls = replace(calls, columns=calls.columns | {"arrival": np.arange(len(calls))}).sorted()
    run = Run(f"{TEXT}/{name}", before.key, -(-len(calls) // CHUNK_ROWS), calls.key(0), calls.key(-1))
    files.make_folders([TEXT])
    for number, key in enumerate(run.chunk_keys()):
        chunk = calls.between(number * CHUNK_ROWS, (number + 1) * CHUNK_ROWS)
        twins.write(files, key, bundles.encode(chunk.arrays()))
    twins.write(files, run.key, json.dumps(asdict(run)).encode())
    return Printed(run.key, before.calls + len(calls), has_twins=True)


def keys_of(files: Files, printed: Printed) -> list[str]:
    """Of all the files that hold this text."""
    keys = [key for run in runs_of(files, printed) for key in (run.key, *run.chunk_keys())]
    return [*keys, *map(twins.twin_of, keys)] if printed.has_twins else keys


def _with_twins(files: Files, printed: Printed) -> Printed:
    """Text of format 2 has none. What is lost of it already must not stop the campaign."""
    with suppress(Damaged):
        for twin in set(map(twins.twin_of, keys_of(files, printed))).difference(files.list(TEXT)):
            twins.mend(files, twin)
    return replace(printed, has_twins=True)


def _calls(files: Files, key: str) -> Calls:
    return Calls.of(bundles.decode(twins.read(files, key)))


def runs_of(files: Files, printed: Printed) -> list[Run]:
    """From the first to the last."""
    found, key = [], printed.key
    while key:
        run = Run(**json.loads(twins.read(files, key)))
        found.append(replace(run, first=tuple(run.first), last=tuple(run.last)))
        key = run.previous
    return found[::-1]


def in_order(files: Files, runs: Sequence[Run], running: Key | None) -> Iterator[Calls]:
    """Sorted, but for those of the launch that is `running`, which come last and as they arrived."""
    ended = [run for run in runs if run.first[:2] != running]
    for group in _overlapping(ended):
        for calls in _merged(files, group):
            yield calls.between(0, _rows_before(calls, running) if running else len(calls))
    for run in (run for run in runs if run.last[:2] == running):
        calls = Calls.joined(list(run.read(files)))
        yield calls.between(_rows_before(calls, run.last[:2]), len(calls)).sorted(by=["arrival"])


def _rows_before(calls: Calls, key: Key) -> int:
    return bisect_left(range(len(calls)), key, key=calls.key)


def _overlapping(runs: Sequence[Run]) -> Iterator[Sequence[Run]]:
    """Groups of neighbours, each wholly before the next."""
    least_after = [*accumulate((run.first for run in reversed(runs)), min)][::-1]
    start = 0
    for stop, greatest in enumerate(accumulate((run.last for run in runs), max), start=1):
        if stop == len(runs) or greatest <= least_after[stop]:
            yield runs[start:stop]
            start = stop


class _Reader:
    """Holds the next few calls of a run."""

    def __init__(self, files: Files, run: Run, most: int) -> None:
        self._files, self._keys, self._most, self._row = files, run.chunk_keys(), most, 0
        self._refill()

    @property
    def has_more(self) -> bool:
        return bool(self._keys)

    def take(self, count: int) -> Calls:
        taken, self.held = self.held.between(0, count), self.held.between(count, len(self.held))
        if not len(self.held) and self.has_more:
            self._refill()
        return taken

    def _refill(self) -> None:
        chunk = _calls(self._files, self._keys[0])
        stop = min(len(chunk), self._row + self._most)
        self.held, self._row = chunk.take(np.arange(self._row, stop)), stop
        if stop == len(chunk):
            self._keys, self._row = self._keys[1:], 0


def _merged(files: Files, runs: Sequence[Run]) -> Iterator[Calls]:
    """Among equal keys, the earlier run comes first."""
    readers = [_Reader(files, run, max(1, MERGE_ROWS // len(runs))) for run in runs]
    while readers := [reader for reader in readers if len(reader.held)]:
        # Whatever is still unread comes after this.
        ends = [(reader.held.key(-1), n) for n, reader in enumerate(readers) if reader.has_more]
        bound, owner = min(ends, default=(max(run.last for run in runs), len(readers)))
        parts = []
        for number, reader in enumerate(readers):
            search = bisect_right if number <= owner else bisect_left
            if reader.held.key(0) <= bound:
                parts.append(reader.take(search(range(len(reader.held)), bound, key=reader.held.key)))
        yield Calls.joined(parts).sorted()
