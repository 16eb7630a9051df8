"""Another campaign's results as an input. Zarr alone would take a lost chunk for zeros, and a part for the whole."""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.declaration.parameters import MOST_INPUT_BYTES
from ....storage import Results, StoreError, read_results
from ....storage.arrays import coordinates, frames, zarr_metadata
from ....storage.files.base import PRIVATE
from ....storage.outcome import caveats
from ....storage.store import Store
from ...errors import BadInput

GROUPS = ("state", "frames", "totals", "records", PRIVATE)


def campaign_at(given: str, path: Path) -> tuple[str, str] | None:
    """The store that `given` points into, and the place within it. `path` is what it names on a disk."""
    for store, within in _in_bucket(given) if given.startswith("s3://") else _on_disk(path):
        with suppress(StoreError):  # Some other folder, or a file.
            if within.partition("/")[0] in ("", ".", *GROUPS) and Store(store).exists():
                return store, within
    return None


def place_of_zarr_result(given: Any) -> Path | None:
    """If `given` is an array that zarr has opened in a store on a disk."""
    root, within = getattr(getattr(given, "store", None), "root", None), getattr(given, "path", None)
    if isinstance(root, Path) and isinstance(within, str) and campaign_at("", root / within):
        return root / within
    return None


def _on_disk(path: Path) -> Iterator[tuple[str, str]]:
    """A link may lead into a store, and also out of one."""
    if path.is_file():
        return
    for whole in (Path(os.path.realpath(path)), Path(os.path.abspath(path))):  # noqa: PTH100
        for folder in (whole, *whole.parents):
            if os.path.isdir(folder / PRIVATE) or Store(folder).stated_format():  # noqa: PTH112
                yield str(folder), whole.relative_to(folder).as_posix()


def _in_bucket(given: str) -> Iterator[tuple[str, str]]:
    key = posixpath.normpath(given.removeprefix("s3://"))
    for group in re.finditer(rf"[/:]+(?=({'|'.join(GROUPS)})([/:]|$))", key):
        yield f"s3://{key[: group.start()]}", key[group.end() :].replace(":", "/")
    yield f"s3://{key}", ""


def read_result(label: str, store: str, within: str) -> tuple[NDArray[Any], str]:
    """The array, and why it may not be the campaign's answer, if there is a reason."""
    results = read_results(store)
    if within not in (readers := _readers(results)):
        raise BadInput(
            f"{label}: name one of that campaign's arrays, as {store}/GROUP/NAME. "
            f"It has {', '.join(readers) or 'none'}."
        )
    group, _, name = within.partition("/")
    if group == "frames" and name in results.frames:
        size = len(results.frames[name]) * frames.grids(results._head.manifest)[name].nbytes
        if size > MOST_INPUT_BYTES:
            raise BadInput(
                f"{label} is {size / 2**30:,.1f} GiB, and the limit is {MOST_INPUT_BYTES >> 30} GiB."
            )
    return readers[within](), "".join(caveats(results._head)[:1])


def _readers(results: Results) -> dict[str, Callable[[], NDArray[Any]]]:
    """For each public array, by its place in the store."""
    head, manifest = results._head, results._head.manifest
    at_hand = {f"totals/{name}": values for name, _, values in zarr_metadata.total_arrays(head)}
    at_hand |= {f"totals/{name}": results.totals[name] for name in manifest.maps}
    for group, names in (("state", results.state), ("frames", results.frames), ("totals", manifest.maps)):
        used = [dimension for name in names for dimension in dict(manifest.dims).get(name, ())]
        at_hand |= {f"{group}/{name}": values for name, values in coordinates.along(manifest, used).items()}
    at_hand |= {f"frames/{coordinates.frame_step(manifest)}": one.steps for one in results.frames.values()}
    return {
        **{f"state/{name}": partial(results.state.__getitem__, name) for name in results.state},
        **{f"frames/{name}": partial(one.__getitem__, slice(None)) for name, one in results.frames.items()},
        **{f"records/{name}": partial(results.records.__getitem__, name) for name in results.records},
        **{place: partial(np.array, values) for place, values in at_hand.items()},
    }


def caveat_of_export(attributes: Mapping[str, Any]) -> str:
    """As `read_result` gives it, from the attributes of a file, if `export` or `to_xarray` made that."""
    if not all(name in attributes for name in ("slicewise_format", "done", "total", "unit")):
        return ""
    found = {name: one.decode() if isinstance(one, bytes) else one for name, one in attributes.items()}
    done, total = int(found["done"]), int(found["total"])
    is_whole = found.get("reason") or (done == total and (total or found["unit"] == "items"))
    # Those of formats 1 and 2 did not state it.
    if (outcome := found.get("outcome", "done" if is_whole else "unfinished")) != "done":
        state = "had failed" if outcome == "failed" else "was not finished"
        return f"{state} when it was exported, after {done:,} {found['unit']}."
    findings = found.get("findings", [])
    for finding in json.loads(findings) if isinstance(findings, str) else findings:
        return f"may be wrong ({finding['kind']}): {finding['message']}"
    return ""
