"""Results as text, JSON and CSV."""

import csv
import sys
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...storage import Best, Results
from ...storage.exporting.contents import arrays_of
from ...storage.outcome import caveats
from ...tasks.errors import BadInput
from .formats import amount, finding_text, origin_text, print_json, print_rows, title

SHOWN_BINS = 16
SHOWN_PLACES = 10
MOST_CELLS_IN_JSON = 65_536


def print_results(results: Results) -> None:
    state = "not finished" if results.outcome == "unfinished" else results.outcome
    print(f"{title(results)}: {state}, {amount(results.done, results.total, results.unit)}")
    if results.outcome == "failed":
        print(results.failure)
    for finding in results.findings:
        print(finding_text(finding))
    if results.origin:
        print(f"Forked from {origin_text(results.origin)}. All but the state is of the steps since.")
    if results.reason:
        print(results.reason)
    manifest = results._head.manifest
    totals = {
        name: map_text(value) if name in manifest.maps else _value(value, manifest.owner)
        for name, value in results.totals.items()
    }
    summary = {name: _value(value, "item") for name, value in results.summary.items()}
    for heading, texts in (("totals", totals), ("summary", summary)):
        if texts:
            print(heading)
            print_rows({f"  {name}": text for name, text in texts.items()})
    if len(results.records):
        print(f"records\n  {results.records.rows:,} rows of {', '.join(results.records)}")
    if len(results.state):
        print(f"state\n  {results.state}")
    if results.frames:
        print("frames")
    for name, frames in results.frames.items():
        steps = "step" if frames.every == 1 else f"{frames.every:,} steps"
        print(f"  {len(frames):,} of {name}, one every {steps}")
    if results.text.calls:
        print("output" if manifest.has_main else f"text, from {results.text.calls:,} calls of printf")
        _write_text(results)


def print_text(results: Results) -> None:
    _say_caveats(results)
    _write_text(results)


def _write_text(results: Results) -> None:
    streams: Any = (results.text, sys.stdout), (results.stderr, sys.stderr)
    for text, stream in streams if results._head.manifest.has_main else streams[:1]:
        for block in text.blocks():
            stream.write_bytes(block)


def print_results_json(results: Results, **more: str) -> None:
    names = ("workload", "params", "outcome", "done", "total", "unit", "reason", "failure", "findings")
    totals = {
        name: map_text(value) if getattr(value, "size", 0) > MOST_CELLS_IN_JSON else value
        for name, value in results.totals.items()
    }
    print_json(
        {name: getattr(results, name) for name in names}
        | {"summary": results.summary, "origin": results.origin}
        | {"totals": totals, "records": results.records.rows}
        | more
    )


def map_text(cells: NDArray[Any]) -> str:
    peak: list[int] = np.array(np.unravel_index(cells.argmax(), cells.shape)).tolist()
    return (
        f"{' x '.join(map(str, cells.shape))} cells that sum to {cells.sum(dtype=float):.10g}, "
        f"the greatest {cells.max():.10g} at {tuple(peak) if len(peak) > 1 else peak[0]}"
    )


def print_csv(results: Results) -> None:
    _say_caveats(results)
    if not len(results.records):
        others = (
            "What it printed comes with --text"
            if results.text.calls
            else "Its totals and summary come with --json"
        )
        raise BadInput(f"{results.workload} has no records. {others}.")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    axes, marks = results._head.manifest.coordinates, _marks(results)
    writer.writerow([*axes, *(f"{n}_records" if n in axes else n for n in results.records), *marks])
    arrays = arrays_of(results._store.files, results._head, as_table=True)
    for pieces in zip(*(one.pieces() for one in arrays if one.group in ("axes", "records")), strict=True):
        columns = [*pieces, *(np.full(len(pieces[0]), count) for count in marks.values())]
        writer.writerows(zip(*(column.astype(str).tolist() for column in columns), strict=True))


def _marks(results: Results) -> dict[str, int]:
    """Last columns that say what is amiss. Readers of CSV agree on no form of comment, and some take only numbers."""
    marks = {f"{results.outcome}_after_{results.unit}": results.done} if results.outcome != "done" else {}
    return marks | Counter(f"may_be_wrong_{finding.kind.replace(' ', '_')}" for finding in results.findings)


def _say_caveats(results: Results) -> None:
    for caveat in caveats(results._head):
        print(f"The campaign {caveat}", file=sys.stderr)


def _value(value: Any, owner: str) -> str:
    if isinstance(value, Best):
        return f"{value.value} at {owner} {value.item}"
    if isinstance(value, list) and value and isinstance(value[0], Best):
        more = [f"and {len(value) - SHOWN_PLACES:,} more (see --json)"] if len(value) > SHOWN_PLACES else []
        return "\n".join([*(_value(best, owner) for best in value[:SHOWN_PLACES]), *more])
    if isinstance(value, np.ndarray):
        if len(value) <= SHOWN_BINS:
            return " ".join(map(str, value))
        used = np.flatnonzero(value)
        where = f" in bins {used[0]} to {used[-1]}, most in bin {value.argmax()}" if len(used) else ""
        return f"{value.sum()} counts{where} (see --json)"
    return "none" if value is None else str(value)
