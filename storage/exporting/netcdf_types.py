"""The types in which netCDF holds an array, so that netCDF4 and xarray both read the values that were stored."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import StoreError
from ..extras import optional_library
from .contents import StreamedArray

STAND_INS = {"b1": "i1", "f2": "f4"}
WIDER = {"i2": "i4", "u2": "u4", "i4": "i8", "u4": "u8"}


def for_netcdf(array: StreamedArray) -> StreamedArray:
    """netCDF4 masks each type's default fill, and a _FillValue of our own would make xarray read floats."""
    if array.dtype.kind == "c":
        pair = np.dtype([(part, f"f{array.dtype.itemsize // 2}") for part in "ri"])
        return replace(array, dtype=pair, pieces=lambda: (piece.view(pair) for piece in array.pieces()))
    dtype = _nearest(array.name, array.dtype)
    if (wider := WIDER.get(dtype.str[1:])) and any(map(_has_default_fill, array.pieces())):
        dtype = np.dtype(wider)

    def pieces() -> Iterator[NDArray[Any]]:
        for piece in array.pieces():
            if _has_default_fill(piece := piece.astype(dtype, copy=False)):
                raise StoreError(
                    f"{array.name} holds {_default_fill(dtype)}, which in netCDF means a missing value. "
                    "Use .npz or .h5."
                )
            yield piece

    return replace(array, dtype=dtype, pieces=pieces)


def _nearest(name: str, dtype: np.dtype[Any], is_member: bool = False) -> np.dtype[Any]:
    """netCDF4 mistakes the type of a struct within a struct, and may crash."""
    if dtype.names and not is_member:
        members = [(one, _nearest(f"{name}.{one}", dtype[one], is_member=True)) for one in dtype.names]
        return np.dtype(members, align=True)
    if dtype.base.kind not in "biuf" or dtype.base.itemsize > 8:
        raise StoreError(f"netCDF has no type for {name}, {dtype}. Use .npz or .h5.")
    return np.dtype((STAND_INS.get(code := dtype.base.str[1:], code), dtype.shape))


def _default_fill(dtype: np.dtype[Any]) -> Any:
    return dtype.type(optional_library("netCDF4").default_fillvals[dtype.str[1:]])


def _has_default_fill(piece: NDArray[Any]) -> bool:
    """That of bytes, and those within structs, are not masked."""
    return (
        piece.dtype.kind != "V" and piece.itemsize > 1 and bool((piece == _default_fill(piece.dtype)).any())
    )
