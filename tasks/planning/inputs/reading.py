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
from .containers import FILLS, SCALES, Found, found_at, found_in


def read_input(name: str, given: Any, field: Field | None, stored: str = "") -> np.ndarray:
    """`given` is an array or a path. `stored` is the digest of the campaign's own copy, if any."""
    if isinstance(root := getattr(getattr(given, "store", None), "root", None), Path):
        given = root / given.path  # zarr has opened it, and it may be a campaign's.
    path, dtype = os.fspath(given) if isinstance(given, str | os.PathLike) else "", field and field.dtype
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
        label, cause = f"--input {name}={path}" if path else f"The input {name}", str(error) or repr(error)
        remedy = "\nLeave it out to go on with the campaign's own copy." if stored else ""
        raise BadInput(f"{label} cannot be read: {cause}{remedy}") from None


def _unpacked(found: Found, dtype: Any) -> np.ndarray:
    """By the CF conventions. An attribute that changes no value does not change the type either."""
    raw, missing, has = np.asarray(found.array), np.ma.getmask(found.array), found.attributes
    is_unsigned = has.get("_Unsigned") in ("true", "True", b"true", b"True")
    is_cast = raw.dtype.kind == "f" or is_unsigned  # Or else a fill that is out of range would wrap around.
    for fill in (_numbers(key, has[key]) for key in FILLS if key in has and raw.dtype.kind in "iuf"):
        missing = missing | np.isin(raw, fill.astype(raw.dtype) if is_cast else fill)
    values = raw.view(raw.dtype.str.replace("i", "u")) if is_unsigned else raw
    precision = np.float32 if dtype == np.float32 else np.float64
    scales = {key: precision(_numbers(key, has.get(key, usual))[0]) for key, usual in SCALES.items()}
    if scales != SCALES:
        packed = (xarray := optional_library("xarray")).Dataset({"cells": ("cell", values.ravel(), scales)})
        values = xarray.decode_cf(packed)["cells"].values.astype(precision).reshape(raw.shape)
    if np.any(missing) and dtype and dtype.kind in "biu":
        raise ValueError(f"it has missing values, which {dtype} cannot hold. Declare floats to get NaN.")
    return np.where(missing, np.nan, values) if np.any(missing) else values


def _numbers(key: str, value: Any) -> np.ndarray:
    if isinstance(value, str) and len(value) == 12 and value.endswith("="):  # As xarray writes to Zarr 3.
        return np.frombuffer(b64decode(value), "<f8")
    with suppress(ValueError, TypeError):
        if (numbers := np.ravel(value)).size == 1 or key in FILLS:
            return numbers if numbers.dtype.kind in "iuf" else numbers.astype(float)
    raise ValueError(f"its {key} is {value!r:.40}, which is not a number.")
