"""`slicewise report`: one HTML page that needs nothing else, from the store alone."""

import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from ...storage import Best, read_results
from ...storage.arrays import coordinates, table
from ...storage.exporting.replacing import replacing
from ...storage.outcome import caveats
from ...storage.reader import status_of
from ...storage.schema.head import Head, Outcome
from ...storage.schema.timeline import Sample
from ...storage.store import Store
from ...tasks.errors import BadInput, Cause
from ...tasks.loop.progress import count_text, launch_text
from ...tasks.options import span_text
from . import charts, formats
from .results import map_text

SHOWN_PLACES = 100
MOST_POINTS, MOST_CHUNKS_READ = 4000, 64
FAULTS = {*Cause, "failed", "set aside", "slice lost", "fenced", "storage", "damage"}


@dataclass(frozen=True)
class DeviceRow:
    name: str
    work: int
    seconds: float


def write_report(store: str, file: Path, overwrite: bool = False) -> Outcome:
    opened = Store(store).require()
    if file.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"-o {file}: name a file that ends in .html.")
    with replacing(file, overwrite) as partial:
        partial.write_text(render(opened), encoding="utf-8")
    return opened.read().outcome


def render(store: Store) -> str:
    results = read_results(store.path)
    head, totals, status = results._head, results.totals, status_of(store, results._head)
    timeline, unit, maps = head.timeline, status.unit, head.manifest.maps
    pictures = {}
    if timeline.samples:
        faults = [event for event in head.events if event.kind in FAULTS]
        pictures["Progress"] = charts.progress(timeline, faults, unit)
        pictures["Rate of each device"] = charts.rates(timeline, unit)
    if timeline.launches:
        pictures["Launch lengths"] = charts.launches(timeline)
    for name, value in totals.items():
        if name in maps:
            pictures[f"Map {name}"] = _array_picture(head, name, value)
        elif isinstance(value, np.ndarray):
            pictures[f"Histogram {name}"] = charts.histogram(value)
    for name, frames in results.frames.items():
        if len(frames) and (last := frames[-1]).dtype.kind != "V":  # A struct is no one number.
            pictures[f"Last frame of {name}, after {frames.steps[-1]:,} steps"] = _array_picture(
                head, name, last
            )
    if head.manifest.extent.state and head.table.rows:
        pictures |= _record_pictures(store, head)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"figure": _figure, "span": span_text, "when": _when}
    template = environment.from_string(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return template.render(
        store=store,
        head=head,
        status=status,
        caveats=caveats(head),
        summary=results.summary,
        totals={
            name: map_text(value) if name in maps else _figure(value, head.manifest.owner)
            for name, value in totals.items()
        },
        percent=formats.percent(status.done, status.total, unit),
        count=count_text(status.done, status.total, unit),
        launch=status.paused_launch and launch_text(status.paused_launch),
        devices=_devices(timeline.samples),
        faults=sum(count for kind, count in head.event_counts.items() if kind in FAULTS),
        pictures=pictures,
        provenance=_provenance(store, head),
    )


def _array_picture(head: Head, name: str, values: NDArray[Any]) -> str:
    names = dict(head.manifest.dims).get(name, ())
    return charts.frame(values, names, coordinates.along(head.manifest, names))


def _record_pictures(store: Store, head: Head) -> dict[str, str]:
    """Each column against the one named step, or else the first if it keeps rising, or else the row's number."""
    rows, columns = _sampled_records(store, head)
    first, *others = columns
    is_clock = (
        others
        and columns[first][-1] > columns[first][0]
        and (columns[first][1:] >= columns[first][:-1]).all()
    )
    clock = "step" if "step" in columns and others else first if is_clock and first != "lane" else ""
    x, x_name = (columns.pop(clock), clock) if clock else (rows, "record")
    sample = f", in {len(rows):,} of {head.table.rows:,} records" if len(rows) < head.table.rows else ""
    return {
        f"{name} against {x_name}{sample}": charts.series(x, y, x_name, name) for name, y in columns.items()
    }


def _sampled_records(store: Store, head: Head) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    """The numbers of some rows, and their columns. A table of any size takes a bounded time to read."""
    count, total = table.chunk_count(head.table.rows), head.table.rows
    chunks = range(0, count, -(-count // MOST_CHUNKS_READ))
    starts = [chunk * table.CHUNK_ROWS for chunk in chunks]
    rows = np.concatenate([np.arange(start, min(total, start + table.CHUNK_ROWS)) for start in starts])
    if len(rows) > MOST_POINTS:
        # At random, since a stride could keep to one lane, or one phase of a cycle.
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False))
    parts = {chunk: rows[rows // table.CHUNK_ROWS == chunk] % table.CHUNK_ROWS for chunk in chunks}
    return rows, {
        name: np.concatenate(
            [table.read_chunk(store.files, head, name, c)[part] for c, part in parts.items()]
        )
        for name in head.manifest.columns
    }


def _devices(samples: tuple[Sample, ...]) -> list[DeviceRow]:
    rows: dict[str, DeviceRow] = {}
    for _, name, work, seconds in samples:
        before = rows.get(name, DeviceRow(name, 0, 0))
        rows[name] = DeviceRow(name, before.work + work, before.seconds + seconds)
    return sorted(rows.values(), key=lambda row: -row.work)


def _provenance(store: Store, head: Head) -> dict[str, str]:
    manifest = head.manifest
    shares = {kind: f"{work / max(1, head.done):.1%} of the work" for kind, work in head.kinds.items()}
    code = {f"code of {name}": digest for name, digest in manifest.code.items()}
    return {
        "store": str(store.path),
        "workload": manifest.reference,
        **({"forked from": formats.origin_text(manifest.origin)} if manifest.origin else {}),
        **(code if manifest.version is None else {"its version": manifest.version}),
        **{f"input {name}": digest for name, digest in manifest.inputs.items()},
        **{f"computed on {kind}": share for kind, share in shares.items()},
        "created": f"{_when(head.created)} by {head.created_by}",
        "this report": f"{_when(time.time())} by slicewise {version('slicewise')}",
    }


def _figure(value: Any, owner: str = "item") -> str:
    if isinstance(value, Best):
        return f"{_figure(value.value)} at {owner} {_figure(value.item)}"
    if isinstance(value, list) and value and isinstance(value[0], Best):
        return "\n".join(_figure(best, owner) for best in value[:SHOWN_PLACES])
    if isinstance(value, np.ndarray):
        return f"{sum(value.tolist()):,} counts in {len(value):,} bins"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "none" if value is None else str(value)


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))
