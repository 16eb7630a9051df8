"""Many campaigns at once: finding their stores, and joining their results in one table."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from .arrays.chunks import ROOT
from .errors import StoreError
from .exporting.contents import unique_names
from .files.base import PRIVATE
from .outcome import as_read
from .reader import status_of
from .schema.entries import Best, ComplexValue, Ranking
from .store import HEAD, Store

Place = str | os.PathLike[str]
Row = dict[tuple[str, str], Any]  # By group and name.

GROUPS = ("campaign", "params", "totals", "summary")
_ZARR_NODES = {ROOT, ".zgroup", ".zarray"}


def find_stores(places: Place | Iterable[Place]) -> list[str]:
    """Each place that is a store, and the stores under each that is a folder, in order and each once."""
    found = {}
    for place in as_list(places):
        opened = Store(place)
        opened.files.check_usable()
        stores = sorted(
            _on_disk(place) if isinstance(opened.path, Path) else _in_bucket(opened), key=_natural
        )
        if not stores and not opened.files.list(""):
            opened.require()
        if not stores:
            raise StoreError(f"{opened.path} is not a Slicewise store, and has none in it.")
        for store in stores:
            found.setdefault(Store(store).path, store)
    return list(found.values())


def as_list(places: Any) -> list[str]:
    return [os.fspath(place) for place in ([places] if isinstance(places, str | os.PathLike) else places)]


def _on_disk(place: str) -> Iterator[str]:
    top, seen = Path(place).expanduser(), set()  # Links may lead in a circle.
    for folder, inner, files in os.walk(top, followlinks=True):
        if is_store := PRIVATE in inner or (ROOT in files and Store(folder).stated_format()):
            yield place if Path(folder) == top else str(Path(folder))
        real = Path(folder).resolve()
        is_end = is_store or real in seen or not _ZARR_NODES.isdisjoint(files)
        inner[:] = (
            [] if is_end else [name for name in inner if not name.startswith((".", "slicewise-replay-"))]
        )
        seen.add(real)


def _in_bucket(opened: Store) -> list[str]:
    """Only one level down, since each listing goes through all the keys below it."""
    if opened.files.read(HEAD).content or PRIVATE in (names := opened.files.list("")):
        return [str(opened.path)]
    return [f"{opened.path}/{name}" for name in names if opened.files.read(f"{name}/{HEAD}").content]


def _natural(text: str) -> list[Any]:
    """So that run2 comes before run10, and T1.25 before T1.5."""
    return [float(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+(?:\.[0-9]+)?)", text))]


def read_table(stores: Place | Iterable[Place]) -> dict[str, list[Any]]:
    """One row for each campaign, by column: its store, state and progress, its parameters, totals and summary.

    If any has findings, the column `findings` names their kinds.
    `stores` may be folders. A value that a campaign lacks is None, and totals that are arrays or lists are left out.
    A complex total has the columns NAME_real and NAME_imag, and a `Min` or `Max` has NAME and NAME_item.
    """
    return table_of([row_of(store) for store in find_stores(stores)])


def row_of(store: str) -> Row:
    opened = Store(store).require()
    head = as_read(opened.files, opened.read())
    manifest, totals = head.manifest, {}
    for name, value in head.totals.items() if head.frontier or head.amount.done or head.finished else ():
        if isinstance(value, Best):
            totals |= {name: value.value, f"{name}_item": value.item}
        elif isinstance(value, ComplexValue):
            totals |= {f"{name}_real": value.real, f"{name}_imag": value.imag}
        elif not isinstance(value, list | Ranking):
            totals[name] = value
    campaign = {
        "store": store,
        "workload": manifest.workload,
        "state": status_of(opened, head).state,
        **head.amount._asdict(),
    }
    if head.findings:
        campaign["findings"] = ", ".join(dict.fromkeys(finding.kind for finding in head.findings))
    groups = zip(GROUPS, (campaign, manifest.params, totals, head.summary), strict=True)
    return {(group, name): value for group, values in groups for name, value in values.items()}


def table_of(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """A name that is taken gains its group, as in `energy_summary`."""
    keys = sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: GROUPS.index(key[0]))
    names = unique_names([(group, name, ()) for group, name in keys])
    return {name: [row.get(key) for row in rows] for name, key in zip(names, keys, strict=True)}
