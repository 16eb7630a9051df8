"""Reading a campaign. Every value comes through a checksum: damage raises, and is never read as zeros."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import claims, public, table
from .head import Event, Head
from .store import Store

if TYPE_CHECKING:
    import xarray

State = Literal["running", "paused", "interrupted", "failed", "done"]


@dataclass(frozen=True)
class Status:
    state: State
    done: int  # Items, up to the last checkpoint.
    total: int
    workload: str
    params: dict[str, Any]
    records: int
    rate: float  # Items a second, over the devices at work.
    devices: list[str]  # Those at work.
    checkpoints: int
    checkpointed: float | None  # When the last one was made, in seconds since 1970.
    kinds: dict[str, int]  # How many items each kind of device did.
    failure: str | None
    history: tuple[Event, ...]  # The latest faults, recoveries and changes,
    history_counts: dict[str, int]  # and how many of each kind there have ever been.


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


@dataclass(frozen=True, eq=False)
class Results:
    """The results of the first `done` items, as of one checkpoint.

    A `Sum` is an int or a float, a `Histogram` an array, and a `Min` or `Max` a `Best`, or None if no item
    offered it a value.
    """

    workload: str
    params: dict[str, Any]
    done: int
    total: int
    totals: dict[str, Any]
    summary: dict[str, Any]
    records: Records
    _head: Head = field(repr=False)

    def to_xarray(self) -> "xarray.Dataset":
        """Totals and records in memory, named as in the store. A column named like a total gains `_records`."""
        import xarray

        arrays = {name: (dimensions, values) for name, dimensions, values in public.total_arrays(self._head)}
        columns = {
            f"{n}_records" if n in arrays else n: (("record",), values) for n, values in self.records.items()
        }
        return xarray.Dataset({**arrays, **columns}, attrs=public.attributes(self._head))


def read_results(store: str | os.PathLike[str]) -> Results:
    opened = Store(store).require()
    return results_of(opened, opened.read())


def read_status(store: str | os.PathLike[str]) -> Status:
    opened = Store(store).require()
    head = opened.read()
    working = claims.running(head, opened.path)
    return Status(
        state=_state(head, bool(working)),
        done=head.done,
        total=head.manifest.total,
        workload=head.manifest.workload,
        params=head.manifest.params,
        records=head.table.rows,
        rate=sum((claim.rate for claim in working), 0.0),
        devices=[f"{claim.device} (process {claim.owner.pid} on {claim.owner.host})" for claim in working],
        checkpoints=head.checkpoints,
        checkpointed=head.checkpointed,
        kinds=head.kinds,
        failure=head.failure.message if head.failure else None,
        history=head.events,
        history_counts=head.event_counts,
    )


def _state(head: Head, is_running: bool) -> State:
    if head.finished or head.failure:
        return "done" if head.finished else "failed"
    return "running" if is_running else "paused" if head.paused else "interrupted"


def results_of(store: Store, head: Head) -> Results:
    manifest = head.manifest
    totals = {name: np.array(v, np.int64) if isinstance(v, list) else v for name, v in head.totals.items()}
    return Results(
        manifest.workload,
        manifest.params,
        head.frontier,
        manifest.total,
        totals,
        head.summary,
        Records(store, head),
        head,
    )
