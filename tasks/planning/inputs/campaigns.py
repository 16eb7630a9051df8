"""Another campaign's results as an input. Zarr alone would take a lost chunk for zeros, and a part for the whole."""

import json
import posixpath
import re
from pathlib import Path
from typing import Any

from ....storage.exporting.contents import StreamedArray, arrays_of
from ....storage.outcome import as_read, caveats
from ....storage.store import Store

# Where the path of a store may end: before one of its groups, or at the end of what was given.
END_OF_STORE = re.compile(r"[/:]+(?=(state|frames|totals|records|_slicewise)([/:]|$))|$")


def result_at(given: str, path: Path) -> tuple[StreamedArray, str] | None:
    """If `given`, which on a disk is `path`, leads into a store: the array, and why it may be no answer."""
    # A link may lead into a store, and also out of one.
    on_disk = [] if path.is_file() else [path.resolve().as_posix(), path.absolute().as_posix()]
    for place in [given] if given.startswith("s3://") else on_disk:
        for end in END_OF_STORE.finditer(place):
            store = Store(place[: end.start()] or "/")
            if store.stated_format() or store.files.list("_slicewise"):
                return _result_in(store, place[end.end() :].replace(":", "/"))
    return None


def _result_in(store: Store, name: str) -> tuple[StreamedArray, str]:
    head = as_read(store.files, store.read())
    arrays = {one.place: one for one in arrays_of(store.files, head, as_table=True)}
    array = arrays.get(posixpath.normpath(name)) or arrays.get(name.partition("/")[2])
    if not array:
        raise ValueError(f"name one of that campaign's arrays. It has {', '.join(arrays)}.")
    doubts = caveats(head)
    return array, f"that campaign {doubts[0]}" if doubts else ""


def caveat_of_export(attributes: Any) -> str:
    """As `result_at` gives it, from the attributes of a file, if `export` or `to_xarray` made that."""
    if not {"slicewise_format", "done", "total", "unit"} <= set(attributes):
        return ""
    stated = {name: one.decode() if isinstance(one, bytes) else one for name, one in attributes.items()}
    done, total, findings = int(stated["done"]), int(stated["total"]), stated.get("findings", [])
    is_whole = stated.get("reason") or (done == total and (total or stated["unit"] == "items"))
    outcome = stated.get("outcome", "done" if is_whole else "unfinished")  # Formats 1 and 2 state none.
    if outcome != "done":
        return f"at its export, that campaign {'had failed' if outcome == 'failed' else 'was not finished'}."
    findings = json.loads(findings) if isinstance(findings, str) else findings
    return f"that campaign may be wrong ({findings[0]['kind']}): {findings[0]['message']}" if findings else ""
