"""Reads an input, with the meaning that its container gives it: its scale, its offset and its missing values."""

import base64
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....kernels.declaration.parameters import Field
from ....kernels.errors import WorkloadError
from ....kernels.introspection.canonical import array_digest
from ...errors import BadInput
from .campaigns import place_of_zarr_result
from .containers import attributes_of, opened

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")  # Of the CF conventions.

log = logging.getLogger("slicewise")


def read_input(name: str, given: Any, field: Field | None, stored: str = "") -> NDArray[Any]:
    """`given` is an array or a path. `stored` is the digest of the campaign's own copy, if any."""
    given = place_of_zarr_result(given) or given
    if isinstance(given, str | os.PathLike):
        array, attributes, caveat = opened(name, os.fspath(given), field.dtype if field else None)
        if caveat and not (field and stored and _matches(field, array, stored)):
            raise BadInput(
                f"--input {name}={given}: that campaign {caveat}\n"
                "Name one that is done and sound. To use these numbers all the same, save them with np.save."
            )
    else:
        try:
            array = np.array(given, subok=True)  # A copy: the caller may go on to change theirs.
        except Exception as error:
            raise BadInput(f"The input {name} cannot be read as an array: {error}") from None
        attributes = attributes_of(given)
    raw = np.asarray(array)
    if raw.dtype.kind not in "iuf" or not field or not field.is_input:
        return raw
    packing = _packing(name, attributes)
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
    """Whether the campaign began on these very numbers, as one of an earlier format may have."""
    with suppress(WorkloadError):
        return array_digest(field.array(raw)) == digest
    return False


def _packing(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    packing = {key: attributes[key] for key in PACKING if key in attributes}
    for key, value in packing.items():
        text = value.decode("latin-1") if isinstance(value, bytes) else value
        if key == "_Unsigned" or not isinstance(text, str):
            packing[key] = text
        elif re.fullmatch(r"[\w+/]{11}=", text):  # How xarray writes a float in Zarr 3.
            (packing[key],) = np.frombuffer(base64.b64decode(text), "<f8")
        else:
            try:
                packing[key] = float(text)
            except ValueError:
                raise BadInput(
                    f"The input {name} has the {key} {text!r:.40}, which is not a number."
                ) from None
    return packing


def _unpacked(raw: NDArray[Any], mask: Any, packing: Mapping[str, Any]) -> NDArray[Any]:
    """`raw` itself, if the container changes none of its values."""
    fills = [np.ravel(packing[name]) for name in ("_FillValue", "missing_value") if name in packing]
    is_unsigned = str(packing.get("_Unsigned")).lower() == "true" and raw.dtype.kind == "i"
    # Otherwise, one that is outside the range of an integer type must not wrap around to a real value.
    fills = [fill.astype(raw.dtype) if raw.dtype.kind == "f" or is_unsigned else fill for fill in fills]
    missing = mask | np.isin(raw, np.concatenate(fills)) if fills else mask
    values = raw.view(raw.dtype.str.replace("i", "u")) if is_unsigned else raw
    scale, offset = packing.get("scale_factor", 1), packing.get("add_offset", 0)
    if scale != 1 or offset != 0:
        values = values.astype(np.float64) * scale + offset
    return np.where(missing, np.nan, values) if np.any(missing) else values
