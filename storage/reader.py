"""Reading a campaign. Every value comes through a checksum: damage raises, and is never read as zeros."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from .arrays import frame_checksums, frames, maps, state, table
from .arrays.frame_files import FrameFiles
from .errors import Damaged, StoreError
from .files.notes import StallNote
from .outcome import as_read
from .schema import claims
from .schema.entries import (
    CREATED,
    ComplexValue,
    Event,
    Finding,
    LaneGroup,
    LaneProgress,
    PausedLaunch,
    Ranking,
    Stall,
    Value,
)
from .schema.head import Head, Outcome
from .schema.manifest import Origin
from .schema.spans import Span
from .store import Store
from .text.reader import Text

if TYPE_CHECKING:
    import xarray

State = Literal["created", "running", "stalled", "paused", "interrupted", "failed", "done"]


@dataclass(frozen=True)
class Status:
    state: State
    done: int  # Up to the last checkpoint.
    total: int  # 0 for a simulation with no limit to its steps.
    unit: str  # What those count: items, steps (of all lanes together) or lanes.
    workload: str
    params: dict[str, Any]
    records: int
    rate: float  # Work a second, over the devices whose checkpoints come in time.
    devices: list[str]  # Those at work.
    checkpoints: int
    checkpointed: float | None  # When the last one was made, in seconds since 1970.
    kinds: dict[str, int]  # How much work each kind of device did.
    settings: dict[str, Any]  # Those that `slicewise set` has given.
    reason: str | None  # Why `finish` or `until` ended it.
    failure: str | None
    history: tuple[Event, ...]  # The latest faults, recoveries and changes.
    history_counts: dict[str, int]  # How many events of each kind there have ever been.
    paused_launch: PausedLaunch | None = None  # If the last checkpoint is within a launch.
    origin: Origin | None = None  # Where a fork began. `done` and `total` count from there.
    findings: tuple[Finding, ...] = ()  # Why the results may be wrong.
    runs_kept_code: bool = False  # The workload differs from the code that the campaign goes on with.
    stall: Stall | None = None  # While it is stalled.


class Records(Mapping[str, NDArray[Any]]):
    """The table of records, by column. A column is read from disk each time it is asked for."""

    def __init__(self, store: Store, head: Head) -> None:
        self._files, self._head = store.files, head
        self.rows = head.table.rows

    def __getitem__(self, column: str) -> NDArray[Any]:
        values = np.empty(self.rows, self._head.manifest.columns[column])
        for n, chunk in enumerate(table.read_column(self._files, self._head, column)):
            values[n * table.CHUNK_ROWS :][: len(chunk)] = chunk
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self._head.manifest.columns)

    def __len__(self) -> int:
        return len(self._head.manifest.columns)

    def __repr__(self) -> str:
        return f"<{self.rows:,} records of {', '.join(self) or 'no columns'}>"

    def blocks(self) -> Iterator[dict[str, NDArray[Any]]]:
        """All columns, some rows at a time, for a table larger than memory."""
        columns = [table.read_column(self._files, self._head, column) for column in self]
        for chunks in zip(*columns, strict=True):
            yield dict(zip(self, chunks, strict=True))


class StateArrays(Mapping[str, NDArray[Any]]):
    """The state at the checkpoint, by name. An array is read from disk each time it is asked for."""

    def __init__(self, store: Store, head: Head) -> None:
        self._store, self._head, self._grids = store, head, state.public_grids(head.manifest)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._grids:
            raise KeyError(name)
        lanes = Span(0, self._head.manifest.extent.lanes)
        try:
            stored = state.current(self._store.files, self._head, name, lanes)
        except Damaged:
            if self._store.read().checkpoints > self._head.checkpoints:
                raise StoreError(
                    "The campaign has moved on from this state. Read its results again."
                ) from None
            raise
        return state.typed(self._head.manifest, name, stored)

    def __iter__(self) -> Iterator[str]:
        return iter(self._grids)

    def __len__(self) -> int:
        return len(self._grids)

    def __repr__(self) -> str:
        texts = []
        for name, grid in self._grids.items():
            element = state.element_type(self._head.manifest, name)
            shape = grid.shape[:-1] if element else grid.shape
            texts.append(f"{name} {_type_text(element or grid.dtype)}{list(shape)}")
        return ", ".join(texts)


class Frames(Sequence[NDArray[Any]]):
    """The frames of one array, each read when it is asked for. Frame n is the state after `steps[n]` steps."""

    def __init__(self, store: Store, head: Head, name: str) -> None:
        self._files, self._head, self._name = store.files, head, name
        self._array = FrameFiles(head, name)
        self.every = head.manifest.extent.frame_every

    @property
    def steps(self) -> NDArray[np.int64]:
        return frames.steps(self._head.manifest, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(chosen := range(len(self))[index], int):
            return self[chosen : chosen + 1][0]
        manifest, name = self._head.manifest, self._name
        grid = self._array.frame
        stored = np.empty((len(chosen), *grid.shape), grid.dtype)
        for row, number in enumerate(chosen):
            chunks = frames.checked(self._files, self._array, number, int(self._checksums[number]))
            stored[row] = np.concatenate(list(chunks)).view(grid.dtype).reshape(grid.shape)
        return state.typed(manifest, name, stored)

    @cached_property
    def _checksums(self) -> frame_checksums.Sums:
        return frame_checksums.read(self._files, self._head, self._name)

    def __len__(self) -> int:
        return frames.count(self._head)

    def __repr__(self) -> str:
        return f"<{len(self):,} frames of {self._name}>"


@dataclass(frozen=True, eq=False)
class UnfinishedStep:
    """A simulation as it stood within a step. It is no result: threads may be amid their work on any cell."""

    launch: PausedLaunch
    state: StateArrays


@dataclass(frozen=True, eq=False)
class Results:
    """The results of the work that is `done`, as of one checkpoint.

    A `Sum` is a number, a `Histogram` or a map an array, and a `Min` or `Max` a `Best`, or None if no
    item offered it a value. A top list is a list of `Best`.
    """

    workload: str
    params: dict[str, Any]
    outcome: Outcome  # Unless it is "done", these are only a part of the answer.
    failure: str | None
    done: int
    total: int
    unit: str
    reason: str | None
    summary: dict[str, Any]
    records: Records
    state: StateArrays
    frames: dict[str, Frames]
    origin: Origin | None  # Where a fork began. All but the state is of the work since.
    findings: tuple[Finding, ...]  # Why they may be wrong.
    _store: Store = field(repr=False)
    _head: Head = field(repr=False)

    @cached_property
    def text(self) -> Text:
        """What its kernels have printed, even in a step that has not ended. Of a whole program, its standard output."""
        return Text(self._store.files, self._head)

    @cached_property
    def unfinished_step(self) -> UnfinishedStep | None:
        """Unless the checkpoint is between two steps, or is not of a simulation."""
        head, manifest = self._head, self._head.manifest
        if not (head.midsteps and manifest.extent.state) or manifest.lane_dimensions:
            return None
        saved = head.midsteps[0].saved
        within = replace(head, carried=LaneProgress((LaneGroup(saved.lanes, saved.step),), (saved,)))
        return UnfinishedStep(head.midsteps[0].place, StateArrays(self._store, within))

    @cached_property
    def stderr(self) -> Text:
        """What a whole program has written to standard error."""
        return Text(self._store.files, self._head, is_stderr=True)

    @cached_property
    def totals(self) -> dict[str, Any]:
        head, files = self._head, self._store.files
        small = {name: _shown(value) for name, value in head.totals.items()}
        return small | {name: maps.read(files, head, name) for name in head.manifest.maps}

    def to_xarray(self) -> "xarray.Dataset":
        """All of it in memory, named as in the store. A name that is taken gains its group, as in `u_frames`."""
        from .exporting.dataset import dataset_of

        return dataset_of(self._store.files, self._head, self.totals, self.state)


def read_results(store: str | os.PathLike[str]) -> Results:
    opened = Store(store).require()
    while True:
        head = opened.read()
        results = results_of(opened, head)
        try:
            _ = results.totals  # Now, since the next commit clears these maps away.
            return results
        except Damaged:
            if opened.read().maps == head.maps:
                raise


def read_status(store: str | os.PathLike[str]) -> Status:
    opened = Store(store).require()
    return status_of(opened, opened.read())


def status_of(store: Store, head: Head) -> Status:
    head, working = as_read(store.files, head), claims.running(head, store.path)
    done, total, unit = head.amount
    stall = None if head.paused or head.failure else stall_of(store, head)
    moving = [] if stall else [claim for claim in working if not claims.has_lapsed(claim, time.time())]
    return Status(
        state="stalled" if stall else _state(head, bool(working)),
        done=done + sum(parked.span.size for parked in head.parked),
        total=total,
        unit=unit,
        workload=head.manifest.workload,
        params=head.manifest.params,
        records=head.table.rows,
        rate=sum((claim.rate for claim in moving), 0.0),
        devices=[f"{claim.device} (process {claim.owner.pid} on {claim.owner.host})" for claim in working],
        checkpoints=head.checkpoints,
        checkpointed=head.checkpointed,
        kinds=head.kinds,
        settings={name: value for name, (_, value) in head.settings.items() if value is not None},
        reason=head.reason or None,
        failure=head.failure.message if head.failure else None,
        history=head.events,
        history_counts=head.event_counts,
        paused_launch=head.paused_launch,
        origin=head.manifest.origin,
        findings=head.findings,
        runs_kept_code=head.runs_kept_code,
        stall=stall,
    )


def head_if_readable(store: Store) -> Head | None:
    with suppress(StoreError, Damaged, OSError):
        return store.read()
    return None


def stall_of(store: Store, head: Head | None) -> Stall | None:
    """The latest that the head or this machine has noted, unless a checkpoint has followed."""
    stalls = [head.stall] if head and head.stall else []
    with suppress(ValueError, TypeError):
        stalls.append(Stall(**json.loads(StallNote(store.path).read())))
    if head:
        stalls = [one for one in stalls if one.checkpoints == head.checkpoints and one.since >= head.created]
    return None if head and head.finished else max(stalls, key=lambda one: one.tried, default=None)


def _state(head: Head, is_running: bool) -> State:
    if head.outcome != "unfinished":
        return head.outcome
    if is_running or head.paused:
        return "running" if is_running else "paused"
    return "created" if CREATED in head.event_counts and not head.checkpoints else "interrupted"


def results_of(store: Store, head: Head) -> Results:
    head, manifest = as_read(store.files, head), head.manifest
    return Results(
        manifest.workload,
        manifest.params,
        head.outcome,
        head.failure.message if head.failure else None,
        *head.amount,
        head.reason or None,
        head.summary,
        Records(store, head),
        StateArrays(store, head),
        {name: Frames(store, head, name) for name in frames.grids(manifest)},
        manifest.origin,
        head.findings,
        store,
        head,
    )


def _type_text(dtype: np.dtype[Any]) -> str:
    if dtype.names:
        return "{" + ", ".join(f"{name} {_type_text(dtype[name])}" for name in dtype.names) + "}"
    return f"{_type_text(dtype.base)}{list(dtype.shape)}" if dtype.shape else dtype.name


def _shown(value: Value) -> Any:
    if isinstance(value, Ranking):
        return list(value.entries)
    if isinstance(value, ComplexValue):
        return complex(value)
    return np.array(value, np.int64) if isinstance(value, list) else value
