"""A campaign's results as an xarray Dataset."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray
from numpy.typing import NDArray

from ..files.base import Files
from ..schema.head import Head
from .contents import arrays_of, begun_axes, flat_attributes, labels


def dataset_of(
    files: Files, head: Head, totals: Mapping[str, Any], state: Mapping[str, Any]
) -> xarray.Dataset:
    """The maps and the state come from `Results`, since a running campaign soon clears their files away."""
    manifest, arrays = head.manifest, {}
    axes = begun_axes(manifest, head.frontier) if manifest.coordinates and manifest.columns else {}
    for array in arrays_of(files, head):
        group, name = array.group, array.place.partition("/")[2]
        if group == "state" or (group == "totals" and name in manifest.maps):
            arrays[array.name] = array.dimensions, (state if group == "state" else totals)[name]
        elif group == "records" and axes:
            arrays[array.name] = tuple(axes), _on_grid(array.read().reshape(-1), axes)
        elif group not in ("axes", "coordinates"):
            arrays[array.name] = array.dimensions, array.read()
    return xarray.Dataset(arrays, axes | labels(head), flat_attributes(head))


def _on_grid(column: NDArray[Any], axes: dict[str, NDArray[Any]]) -> NDArray[Any]:
    shape = tuple(map(len, axes.values()))
    if missing := math.prod(shape) - len(column):
        is_wide = column.dtype.kind in "iu" and max(-int(column.min()), int(column.max())) > 2**53
        column = np.concatenate([column.astype(object) if is_wide else column, np.full(missing, np.nan)])
    return column.reshape(shape)
