"""A campaign's results as an xarray Dataset."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray

from .arrays import maps, state, zarr_metadata
from .schema.head import Head
from .schema.manifest import Manifest

Arrays = Mapping[str, Any]


def dataset_of(
    head: Head, totals: Arrays, records: Arrays, variables: Arrays, frames: Arrays
) -> xarray.Dataset:
    manifest = head.manifest
    axes = _begun_axes(manifest, head.frontier) if manifest.coordinates and manifest.columns else {}
    found = [("totals", *array) for array in zarr_metadata.total_arrays(head)]
    found += [("totals", n, maps.dimensions(n, spec), totals[n]) for n, spec in manifest.maps.items()]
    for name, values in records.items():
        found.append(
            ("records", name, tuple(axes) or ("record",), _on_grid(values, axes) if axes else values)
        )
    found += [("state", name, state.dimensions(manifest, name), values) for name, values in variables.items()]
    for name, taken in frames.items():
        found.append(("frames", name, ("frame", *state.dimensions(manifest, name)), taken[:]))
    arrays, reserved = {}, {dimension for _, _, dimensions, _ in found for dimension in dimensions}
    for group, name, dimensions, values in found:
        arrays[f"{name}_{group}" if name in arrays or name in reserved else name] = dimensions, values
    # netCDF takes no attribute that is nested or null.
    attributes = {
        name: json.dumps(value) if isinstance(value, dict | list) else value
        for name, value in zarr_metadata.attributes(head).items()
        if value is not None
    }
    return xarray.Dataset(arrays, axes, attributes)


def _begun_axes(manifest: Manifest, done: int) -> dict[str, NDArray[Any]]:
    """The coordinates, of the outermost axis only as far as the work has come."""
    inner = [length for _, _, length in manifest.axes[1:]]
    lengths = [-(-done // max(1, math.prod(inner))), *inner]
    return {
        name: start + step * np.arange(length) if given is None else np.array(given[:length])
        for (name, given), (start, step, _), length in zip(
            manifest.coordinates.items(), manifest.axes, lengths, strict=True
        )
    }


def _on_grid(column: NDArray[Any], axes: dict[str, NDArray[Any]]) -> NDArray[Any]:
    shape = tuple(map(len, axes.values()))
    if missing := math.prod(shape) - len(column):
        is_wide = column.dtype.kind in "iu" and max(-int(column.min()), int(column.max())) > 2**53
        column = np.concatenate([column.astype(object) if is_wide else column, np.full(missing, np.nan)])
    return column.reshape(shape)
