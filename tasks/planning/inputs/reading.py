"""Reads an input, with the meaning that its container gives it: its scale, its offset and its missing values."""

import os
from base64 import b64decode
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ....kernels.declaration.parameters import Field
from ....kernels.introspection.canonical import array_digest
from ....storage import Damaged
from ....storage.extras import optional_library
from ...errors import BadInput
from .containers import found_at
from .found import FILLS, UNSCALED, Found, found_in


def read_input(name: str, given: Any, field: Field | None, stored: str = "") -> np.ndarray:
    """`given` is an array or a path. `stored` is the digest of the campaign's own copy, if any."""
    if isinstance(root := getattr(getattr(given, "store", None), "root", None), Path):
        given = root / given.path  # zarr has opened it, and it may be a campaign's.
    path = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
    dtype = field.dtype if field else None
    try:
        found = found_at(path, dtype) if path else found_in(given)
        if stored and stored == array_digest(np.asarray(found.array, dtype)):
            return np.asarray(found.array)  # An earlier release may have begun on these very numbers.
        if found.doubt:
            raise ValueError(f"{found.doubt} To use the numbers all the same, save them with np.save.")
        return _unpacked(found, dtype)
    except Damaged:
        raise
    except Exception as error:  # Each library has exceptions of its own.
        label = f"--input {name}={path}" if path else f"The input {name}"
        remedy = "\nLeave it out to go on with the campaign's own copy." if stored else ""
        raise BadInput(f"{label} cannot be read: {str(error) or repr(error)}{remedy}") from None


def _unpacked(found: Found, dtype: np.dtype | None) -> np.ndarray:
    """By the CF conventions. An attribute that changes no value does not change the type either."""
    values, missing, attributes = np.asarray(found.array), np.ma.getmask(found.array), found.attributes
    is_unsigned = attributes.get("_Unsigned") in ("true", "True", b"true", b"True")
    for key in FILLS:
        if key in attributes and values.dtype.kind in "iuf":
            fills = _numbers(key, attributes[key])
            if values.dtype.kind == "f" or is_unsigned:  # Other fills must not wrap around to fit.
                fills = fills.astype(values.dtype)
            missing = missing | np.isin(values, fills)
    if is_unsigned:
        values = values.view(values.dtype.str.replace("i", "u"))
    values = _scaled(values, attributes, np.float32 if dtype == np.float32 else np.float64)
    if not np.any(missing):
        return values
    if dtype and dtype.kind in "biu":
        raise ValueError(f"it has missing values, which {dtype} cannot hold. Declare floats to get NaN.")
    return np.where(missing, np.nan, values)


def _scaled(values: np.ndarray, attributes: dict[str, Any], precision: type) -> np.ndarray:
    scales = {key: precision(_numbers(key, attributes.get(key, usual))[0]) for key, usual in UNSCALED.items()}
    if scales == UNSCALED:
        return values
    xarray = optional_library("xarray")
    packed = xarray.Dataset({"cells": ("cell", values.ravel(), scales)})
    return xarray.decode_cf(packed)["cells"].values.astype(precision).reshape(values.shape)


def _numbers(key: str, value: Any) -> np.ndarray:
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):  # As xarray writes to Zarr 3.
        return np.frombuffer(b64decode(value), "<f8")
    with suppress(ValueError, TypeError):
        numbers = np.ravel(value)
        if numbers.size == 1 or key in FILLS:
            return numbers if numbers.dtype.kind in "iuf" else numbers.astype(float)
    raise ValueError(f"its {key} is {value!r:.40}, which is not a number.")
