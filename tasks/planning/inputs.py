"""Reads an input: an array, a .npy file, a Zarr array, or a result of another campaign."""

import base64
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...kernels.declaration.parameters import Field
from ...kernels.errors import WorkloadError
from ...kernels.source.canonical import array_digest
from ...storage import StoreError, read_results
from ...storage.store import Store
from ..errors import BadInput

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")  # Of the CF conventions.

log = logging.getLogger("slicewise")


def read_input(name: str, given: Any, field: Field | None, stored: str = "") -> NDArray[Any]:
    """With the meaning that its container gives it. `stored` is the digest of the campaign's own copy, if any."""
    source = _opened(name, given) if isinstance(given, str | os.PathLike) else given
    try:
        array = np.array(source, subok=True)  # A copy: the caller may go on to change theirs.
    except Exception as error:
        raise BadInput(f"The input {name} cannot be read as an array: {error}") from None
    raw, packing = np.asarray(array), _packing(source)
    if raw.dtype.kind not in "iuf" or not field or not field.is_input:
        return raw
    values = _unpacked(raw, np.ma.getmask(array), packing)
    if values is raw or (stored and _matches(field, raw, stored)):
        return raw
    has = f"The input {name} has {', '.join(packing) or 'a mask'}"
    if field.dtype and field.dtype.kind in "iu" and values.dtype.kind == "f":
        log.warning(
            "Warning: %s, but is declared as %s, so its numbers are used as they are stored.",
            has,
            field.dtype,
        )
        return raw
    log.warning("Warning: %s, so it is unpacked, with NaN where a value is missing.", has)
    return values


def _matches(field: Field, raw: NDArray[Any], digest: str) -> bool:
    """Whether the campaign began on the raw numbers, as those of format 1 did."""
    with suppress(WorkloadError):
        return array_digest(field.array(raw)) == digest
    return False


def _packing(source: Any) -> dict[str, Any]:
    attributes = dict(getattr(source, "attrs", {}))
    if "_ARRAY_DIMENSIONS" in attributes and getattr(source, "fill_value", None) is not None:
        attributes["_FillValue"] = source.fill_value  # Where xarray keeps it in Zarr's second format.
    if isinstance(fill := attributes.get("_FillValue"), str):  # And how it writes a float in the third.
        (attributes["_FillValue"],) = np.frombuffer(base64.b64decode(fill), "<f8")
    return {name: attributes[name] for name in PACKING if name in attributes}


def _unpacked(raw: NDArray[Any], mask: Any, packing: Mapping[str, Any]) -> NDArray[Any]:
    """`raw` itself, if the container changes none of its values."""
    fills = [np.ravel(packing[name]) for name in ("_FillValue", "missing_value") if name in packing]
    missing = mask | np.isin(raw, np.concatenate(fills).astype(raw.dtype)) if fills else mask
    is_unsigned = str(packing.get("_Unsigned")).lower() == "true" and raw.dtype.kind == "i"
    values = raw.view(raw.dtype.str.replace("i", "u")) if is_unsigned else raw
    scale, offset = packing.get("scale_factor", 1), packing.get("add_offset", 0)
    if scale != 1 or offset != 0:
        values = values.astype(np.float64) * scale + offset
    return np.where(missing, np.nan, values) if np.any(missing) else values


def _opened(name: str, given: str | os.PathLike[str]) -> Any:
    path = Path(given).expanduser()
    if (result := _result_at(name, os.fspath(given))) is not None:
        return result
    try:
        if path.is_dir():
            import zarr

            return zarr.open_array(path, mode="r")
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise BadInput(
            f"--input {name}={given} cannot be read: {error.strerror or 'it is not a Zarr array'}."
        ) from None
    except Exception as error:
        raise BadInput(
            f"--input {name}={given} is not a whole .npy file of numbers, nor a Zarr array ({error}). "
            "Write one with np.save."
        ) from None


def _result_at(name: str, given: str) -> NDArray[Any] | None:
    """Zarr alone would take a lost chunk for zeros, and an unfinished campaign's totals for its last word."""
    parts = re.fullmatch(r"(.+?)[/\\](state|totals|records)[/\\](\w+)[/\\]?", given)
    place, wanted = (parts[1], f"{parts[2]}/{parts[3]}") if parts else (given, None)
    try:
        if not Store(place).exists():
            return None
    except (StoreError, OSError):  # Some other Zarr group, or a file.
        return None
    results = read_results(place)
    if not results._head.finished:
        raise BadInput(f"--input {name}={given}: that campaign is not done. Finish it first.")
    totals = {n: value for n, value in results.totals.items() if isinstance(value, np.ndarray)}
    groups = {"state": results.state, "totals": totals, "records": results.records}
    known = [f"{group}/{member}" for group, members in groups.items() for member in members]
    if not parts or wanted not in known:
        raise BadInput(
            f"--input {name}={given}: name one of that campaign's arrays, as {place}/GROUP/NAME. "
            f"It has {', '.join(known) or 'none'}."
        )
    return groups[parts[2]][parts[3]]
