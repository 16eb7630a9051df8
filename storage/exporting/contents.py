"""What an export holds: arrays that are read in pieces, their names, and the attributes."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import frame_checksums, frames, maps, state, table, zarr_metadata
from ..arrays.chunks import ChunkGrid
from ..arrays.coordinates import frame_step
from ..arrays.frame_files import FrameFiles
from ..files.base import Files
from ..schema import lane_groups
from ..schema.head import Head
from ..schema.manifest import Manifest
from ..schema.spans import Span

Pieces = Iterator[NDArray[Any]]


@dataclass(frozen=True)
class StreamedArray:
    group: str  # As in the store, or "axes" for a scan's coordinates, or "coordinates" for any others.
    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pieces: Callable[[], Iterable[NDArray[Any]]]  # Its elements in C order, a few megabytes at a time.
    place: str = ""  # Its path in the store. A coordinate, which several groups may have, has its name.

    def read(self) -> NDArray[Any]:
        values, at = np.empty(self.shape, self.dtype), 0
        for piece in self.pieces():
            values.reshape(-1)[at : at + len(piece)] = piece
            at += len(piece)
        return values


def arrays_of(files: Files, head: Head, as_table: bool = False) -> list[StreamedArray]:
    """A scan's records lie on its grid, unless they end within a row of it or a table is asked for."""
    manifest, found = head.manifest, []

    def add(group: str, name: str, dimensions: Sequence[str], shape: Any, dtype: Any, pieces: Any) -> None:
        if group in ("state", "frames") and (element := state.element_type(manifest, name)):
            dimensions, shape, dtype = dimensions[:-1], shape[:-1], element
            pieces = partial(_elements, pieces, element)
        place = name if group in ("axes", "coordinates") else f"{group}/{name}"
        found.append(StreamedArray(group, name, tuple(dimensions), shape, np.dtype(dtype), pieces, place))

    for name, dimensions, values in zarr_metadata.total_arrays(head):
        add("totals", name, dimensions, values.shape, values.dtype, partial(iter, [values.reshape(-1)]))
    for name, spec in manifest.maps.items():
        pieces = partial(_map_pieces, files, head, name)
        add("totals", name, maps.dimensions(manifest, name), spec.shape, maps.grid(spec).dtype, pieces)
    axes, rows = list(manifest.coordinates) if manifest.columns else [], head.table.rows
    lengths = _begun_lengths(manifest, rows)
    is_on_grid = bool(axes) and not as_table and math.prod(lengths) == rows
    dimensions, shape = (axes, lengths) if is_on_grid else (["record"], (rows,))
    for axis, name in enumerate(axes):
        count, stride = (lengths[axis], 1) if is_on_grid else (rows, math.prod(lengths[axis + 1 :]))
        dtype = coordinates(manifest, axis, np.arange(0)).dtype
        pieces = partial(_axis_pieces, manifest, axis, count, stride)
        add("axes", name, [name] if is_on_grid else dimensions, (count,), dtype, pieces)
    for name, dtype in manifest.columns.items():
        add("records", name, dimensions, shape, dtype, partial(table.read_column, files, head, name))
    for name, grid in state.public_grids(manifest).items():
        pieces = partial(_state_pieces, files, head, name, grid)
        add("state", name, state.dimensions(manifest, name), grid.shape, grid.dtype, pieces)
    for name, grid in frames.grids(manifest).items():
        dimensions, shape = ("frame", *state.dimensions(manifest, name)), (frames.count(head), *grid.shape)
        add("frames", name, dimensions, shape, grid.dtype, partial(_frame_pieces, files, head, name, grid))
    names = unique_names([(one.group, one.name, (*one.dimensions, *axes)) for one in found])
    found = [
        one if one.group == "axes" else replace(one, name=n) for one, n in zip(found, names, strict=True)
    ]
    for name, (dimension, values) in labels(head).items():
        add("coordinates", name, [dimension], values.shape, values.dtype, partial(iter, [values]))
    # First those that a running campaign soon clears away.
    return sorted(found, key=lambda one: one.group not in ("totals", "state"))


def labels(head: Head) -> dict[str, tuple[str, NDArray[Any]]]:
    """The declared coordinates and the frames' steps, each with its dimension."""
    manifest = head.manifest
    found = {name: (name, np.array(values)) for name, values in manifest.coords}
    if manifest.extent.frames:
        found[frame_step(manifest)] = "frame", frames.steps(manifest, range(frames.count(head)))
    return found


def unique_names(arrays: Sequence[tuple[str, str, Sequence[str]]]) -> list[str]:
    """For each group, name and dimensions. A name that is taken gains its group, as in `u_frames`."""
    names, taken = [], {dimension for _, _, dimensions in arrays for dimension in dimensions}
    for group, name, _ in arrays:
        while name in taken:
            name += f"_{group}"
        names.append(name)
        taken.add(name)
    return names


def flat_attributes(head: Head) -> dict[str, Any]:
    """HDF5 and netCDF take no attribute that is nested or null, so those become JSON or are left out."""
    return {
        name: json.dumps(value) if isinstance(value, dict | list) else value
        for name, value in zarr_metadata.attributes(head).items()
        if value is not None
    }


def coordinates(manifest: Manifest, axis: int, positions: NDArray[Any]) -> NDArray[Any]:
    given, (start, step, _) = list(manifest.coordinates.values())[axis], manifest.axes[axis]
    return start + step * positions if given is None else np.array(given)[positions]


def begun_axes(manifest: Manifest, done: int) -> dict[str, NDArray[Any]]:
    """The coordinates, of the outermost axis only as far as the work has come."""
    lengths = _begun_lengths(manifest, done)
    return {
        name: coordinates(manifest, axis, np.arange(lengths[axis]))
        for axis, name in enumerate(manifest.coordinates)
    }


def _begun_lengths(manifest: Manifest, done: int) -> tuple[int, ...]:
    inner = [length for _, _, length in manifest.axes[1:]]
    return -(-done // max(1, math.prod(inner))), *inner


def _axis_pieces(manifest: Manifest, axis: int, count: int, stride: int) -> Pieces:
    for first in range(0, count, table.CHUNK_ROWS):
        indices = np.arange(first, min(count, first + table.CHUNK_ROWS))
        yield coordinates(manifest, axis, indices // min(stride, count) % min(manifest.axes[axis][2], count))


def _elements(pieces: Callable[[], Pieces], dtype: np.dtype[Any]) -> Pieces:
    """From their bytes. A large struct may span several pieces."""
    left = np.empty(0, np.uint8)
    for piece in pieces():
        data = np.concatenate([left, piece])
        whole, left = np.split(data, [len(data) - len(data) % dtype.itemsize])
        if whole.size:
            yield whole.view(dtype)


def _map_pieces(files: Files, head: Head, name: str) -> Pieces:
    yield maps.read(files, head, name).reshape(-1)  # Whole, since maps are limited to 1 GiB.


def _state_pieces(files: Files, head: Head, name: str, grid: ChunkGrid) -> Pieces:
    progress, manifest = head.lane_progress, head.manifest
    if manifest.lane_dimensions:
        lanes, some = manifest.extent.lanes, grid.chunk_shape[0]
        for first in range(0, lanes, some):
            yield state.current(files, head, name, Span(first, min(lanes, first + some))).reshape(-1)
    elif (group := progress.groups[0]).step and not lane_groups.unsaved(progress, group):
        ((saved, lanes),) = lane_groups.sources(progress.saves, group)
        yield from (data.view(grid.dtype) for _, data in state.read(files, manifest, saved, name, lanes))
    else:
        yield state.current(files, head, name, group.lanes).reshape(-1)  # This says what was lost.


def _frame_pieces(files: Files, head: Head, name: str, grid: ChunkGrid) -> Pieces:
    array = FrameFiles(head, name)
    for number, expected in enumerate(frame_checksums.read(files, head, name).tolist()):
        yield from (data.view(grid.dtype) for data in frames.checked(files, array, number, expected))
