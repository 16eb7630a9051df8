"""What the commits of all shapes share.

A commit is three steps, which its caller takes in order:

    Writer.stage    writes the slice's files, and returns the change that makes a head count them
    Store.update    swaps in the changed head. This is the checkpoint
    Writer.settle   takes in what was waiting, publishes, and clears up

A crash before the swap leaves only bytes that nothing refers to, and the next `settle` repeats what follows it.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Protocol

from ..arrays import maps
from ..arrays.table import Block
from ..errors import Damaged
from ..outcome import with_steps_counted
from ..reader import Results, results_of
from ..schema.entries import Parts, PausedLaunch, SavedState, Value
from ..schema.head import Head
from ..schema.lane_groups import all_saves
from ..schema.manifest import Manifest
from ..schema.spans import Span
from ..store import Store
from ..text import runs

Change = Callable[[Head], Head]


@dataclass(frozen=True)
class Slice:
    span: Span  # Items or steps.
    parts: Parts
    records: Sequence[Block]
    kind: str  # The kind of device that computed it.
    additions: maps.Additions = field(default_factory=dict)
    reason: str = ""  # Why the campaign ends with it.

    # Of chains and simulations.
    frames: Sequence[Block] = ()
    saved: SavedState | None = None
    progress: int | None = None
    finished_lanes: int = 0
    state_digest: str = ""  # Only of work that is computed again to be compared.

    text: Sequence[Block] = ()  # What the user's own kernels printed.

    # If it ended within the step or the items after `span`, what its `Midstep` needs.
    paused: PausedLaunch | None = None
    goal: int = 0
    form: str = ""
    device: str = ""

    @property
    def work(self) -> int:
        """In the campaign's unit."""
        return self.span.size if self.progress is None else self.progress


def counted(head: Head, done: Slice) -> Head:
    """The head with one more checkpoint, and the slice credited to its kind of device."""
    kinds = {**head.kinds, done.kind: head.kinds.get(done.kind, 0) + done.work}
    return replace(head, kinds=kinds, checkpoints=head.checkpoints + 1, checkpointed=time.time())


class Reducer(Protocol):
    """The arithmetic of a workload's totals, which the store leaves to its caller."""

    def merge(self, a: Parts, b: Parts) -> Parts: ...

    def values(self, parts: Parts) -> dict[str, Value]: ...

    def add_cells(self, name: str, a: maps.Cells, b: maps.Cells) -> maps.Cells: ...

    def summary(self, results: Results) -> dict[str, Any]: ...

    def verdict(self, results: Results, count: int) -> str:
        """Why the campaign ends at this count of items or steps, or nothing if it goes on."""
        ...


def joined(manifest: Manifest, reducer: Reducer, slices: Sequence[Slice]) -> Slice:
    """Consecutive slices as one, which ends as the last of them does."""
    merge_maps = partial(maps.merged, manifest, reducer.add_cells)
    return replace(
        slices[-1],
        span=Span(slices[0].span.start, slices[-1].span.stop),
        parts=reduce(reducer.merge, (one.parts for one in slices)),
        additions=reduce(merge_maps, (one.additions for one in slices)),
        records=[block for one in slices for block in one.records],
        frames=[frame for one in slices for frame in one.frames],
        text=[block for one in slices for block in one.text],
        progress=sum(one.work for one in slices),
        finished_lanes=sum(one.finished_lanes for one in slices),
    )


class Writer(ABC):
    _token = ""  # That of the last commit. This writer is not saving under it while it settles.

    def __init__(self, store: Store, reducer: Reducer) -> None:
        self.store, self._files, self._reducer = store, store.files, reducer

    @abstractmethod
    def stage(self, token: str, done: Slice) -> Change:
        """Both this and the change raise `Fenced` unless the claim `token` still covers the slice."""

    @abstractmethod
    def settle(self) -> Head:
        """Any writer may call this at any time, and more than once."""

    def _is_abandoned(self, key: str, head: Head) -> bool:
        """Whether no writer can still be about to commit this file, whose name begins with its claim's token."""
        name = key.rpartition("/")[2]
        return "." not in name and name.partition("-")[0] not in {one.token for one in head.claims} - {
            self._token
        }

    def _clear_saves(self, keys: Sequence[str], head: Head) -> None:
        """`keys` were listed before `head` was read, so a new claim's are never mistaken for a dead one's."""
        needed = {saved.key for saved in all_saves(head)}
        for key in keys:
            if key not in needed and self._is_abandoned(key, head):
                self._files.delete_folder(key)

    def _clear_lost_text(self, is_over: Callable[[Head], bool]) -> None:
        """That of slices which never counted. Finding it takes a look at every run, so it waits for the end."""
        keys, head = self._files.list(runs.TEXT), self.store.read()
        with suppress(Damaged):
            needed = set(runs.keys_of(self._files, head.printed))
            self.store.delete(key for key in keys if is_over(head) and key not in needed and "." not in key)

    def resummarise(self) -> None:
        """The summary is no part of a campaign's identity, so it may have been edited since it was stored."""

        def resummarised(head: Head) -> Head:
            head = with_steps_counted(self._files, head)
            return replace(head, summary=self._reducer.summary(results_of(self.store, head)))

        self.store.update(resummarised)
