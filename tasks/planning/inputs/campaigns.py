"""Another campaign's results as an input. Zarr alone would take a lost chunk for zeros, and a part for the whole."""

import json
import posixpath
import re
from pathlib import Path
from typing import Any

from ....storage.exporting.contents import StreamedArray, arrays_of
from ....storage.outcome import as_read, caveats
from ....storage.store import Store


def result_at(given: str, path: Path) -> tuple[StreamedArray, str] | None:
    """If `given`, which on a disk is `path`, leads into a store: the array, and why it may be no answer."""
    # A link may lead into a store, and also out of one.
    on_disk = [] if path.is_file() else [path.resolve().as_posix(), path.absolute().as_posix()]
    for place in [given] if given.startswith("s3://") else on_disk:
        for end in re.finditer(r"[/:]+(?=(state|frames|totals|records|_slicewise)([/:]|$))|$", place):
            store = Store(place[: end.start()] or "/")
            if store.stated_format() or store.files.list("_slicewise"):
                head, within = as_read(store.files, store.read()), place[end.end() :].replace(":", "/")
                arrays = {one.place: one for one in arrays_of(store.files, head, as_table=True)}
                if array := arrays.get(posixpath.normpath(within)) or arrays.get(within.partition("/")[2]):
                    return array, "".join(f"that campaign {one}" for one in caveats(head)[:1])
                raise ValueError(f"name one of that campaign's arrays. It has {', '.join(arrays)}.")
    return None


def caveat_of_export(attributes: Any) -> str:
    """As `result_at` gives it, from the attributes of a file, if `export` or `to_xarray` made that."""
    if not {"slicewise_format", "done", "total", "unit"} <= set(attributes):
        return ""
    has = {name: one.decode() if isinstance(one, bytes) else one for name, one in attributes.items()}
    done, total, findings = int(has["done"]), int(has["total"]), has.get("findings", [])
    is_whole = has.get("reason") or (done == total and (total or has["unit"] == "items"))
    if (outcome := has.get("outcome", "done" if is_whole else "")) != "done":  # Formats 1 and 2 state none.
        return f"at its export, that campaign {'had failed' if outcome == 'failed' else 'was not finished'}."
    findings = json.loads(findings) if isinstance(findings, str) else findings
    return "".join(f"that campaign may be wrong ({f['kind']}): {f['message']}" for f in findings[:1])
