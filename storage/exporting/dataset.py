"""A campaign's results as an xarray Dataset."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray

from ..arrays import maps, state, zarr_metadata
from ..schema.head import Head
from .contents import begun_axes, flat_attributes, labels, unique_names

Arrays = Mapping[str, Any]


def dataset_of(
    head: Head, totals: Arrays, records: Arrays, variables: Arrays, frames: Arrays
) -> xarray.Dataset:
    manifest = head.manifest
    axes = begun_axes(manifest, head.frontier) if manifest.coordinates and manifest.columns else {}
    found = [("totals", *array) for array in zarr_metadata.total_arrays(head)]
    found += [("totals", n, maps.dimensions(manifest, n), totals[n]) for n in manifest.maps]
    for name, values in records.items():
        found.append(
            ("records", name, tuple(axes) or ("record",), _on_grid(values, axes) if axes else values)
        )

    def add(group: str, name: str, outer: tuple[str, ...], values: NDArray[Any]) -> None:
        # An array of structs lacks the axis of their bytes.
        found.append((group, name, (*outer, *state.dimensions(manifest, name))[: values.ndim], values))

    for name, values in variables.items():
        add("state", name, (), values)
    for name, taken in frames.items():
        add("frames", name, ("frame",), taken[:])
    names = unique_names([(group, name, dimensions) for group, name, dimensions, _ in found])
    arrays = {
        name: (dimensions, values) for name, (_, _, dimensions, values) in zip(names, found, strict=True)
    }
    return xarray.Dataset(arrays, axes | labels(head), flat_attributes(head))


def _on_grid(column: NDArray[Any], axes: dict[str, NDArray[Any]]) -> NDArray[Any]:
    shape = tuple(map(len, axes.values()))
    if missing := math.prod(shape) - len(column):
        is_wide = column.dtype.kind in "iu" and max(-int(column.min()), int(column.max())) > 2**53
        column = np.concatenate([column.astype(object) if is_wide else column, np.full(missing, np.nan)])
    return column.reshape(shape)
