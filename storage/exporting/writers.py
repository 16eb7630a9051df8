"""Writes a campaign in each format, with that format's own library. Each returns what it could not hold."""

import json
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..arrays import zarr_metadata
from ..arrays.coordinates import frame_step
from ..errors import StoreError
from ..extras import optional_library
from ..files.base import Files
from ..schema.head import Head
from .contents import StreamedArray, arrays_of, flat_attributes
from .netcdf_types import for_netcdf
from .replacing import BLANK_STAMP


def write_npz(path: Path, files: Files, head: Head) -> list[str]:
    """np.savez would need each array in memory."""
    npy = np.lib.format
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = BLANK_STAMP
        for array in arrays_of(files, head):
            with archive.open(f"{array.name}.npy", "w", force_zip64=True) as member:
                descr = npy.dtype_to_descr(array.dtype)
                npy.write_array_header_1_0(
                    member, {"descr": descr, "fortran_order": False, "shape": array.shape}
                )
                for piece in array.pieces():
                    member.write(piece.view(np.uint8).data)
        with archive.open("_attributes.npy", "w", force_zip64=True) as member:
            npy.write_array(member, np.array(json.dumps(zarr_metadata.attributes(head))))
    return _wide_integers(head)


def write_hdf5(path: Path, files: Files, head: Head) -> list[str]:
    with optional_library("h5py").File(path, "w") as file:
        file.attrs.update(_narrow_attributes(head))
        for array in arrays_of(files, head):
            try:
                dataset = file.create_dataset(array.name, array.shape, array.dtype)
            except TypeError:
                raise StoreError(f"HDF5 has no type for {array.name}, {array.dtype}. Use .npz.") from None
            if dataset.dtype != array.dtype:  # h5py takes a struct of r and i for a complex number.
                raise StoreError(
                    f"h5py would read {array.name}, {array.dtype}, as {dataset.dtype}. Use .npz."
                )
            for dimension, label in zip(dataset.dims, array.dimensions, strict=True):
                dimension.label = label
            _fill(dataset, array)
    return _wide_integers(head)


def write_netcdf(path: Path, files: Files, head: Head) -> list[str]:
    arrays, notes = arrays_of(files, head), _wide_integers(head)
    along_records = [one.name for one in arrays if one.group == "axes" and one.dimensions != (one.name,)]
    with optional_library("netCDF4").Dataset(path, "w") as file:
        file.setncatts(_narrow_attributes(head))
        for stored in arrays:
            array = for_netcdf(stored)
            for dimension, length in zip(array.dimensions, array.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, length)
            declared = array.dtype
            if declared.names:
                declared = file.createCompoundType(declared, f"{array.name}.type")
            variable = file.createVariable(array.name, declared, array.dimensions, fill_value=False)
            if stored.dtype.kind == "b":
                variable.setncattr("dtype", "bool")  # xarray then makes booleans of them again.
            if stored.dtype.kind == "c":
                notes.append(f"netCDF has no complex numbers, so open {array.name} with auto_complex=True.")
            elif array.dtype != stored.dtype:
                notes.append(f"netCDF cannot hold {array.name} as {stored.dtype}, so it is {array.dtype}.")
            if array.group == "records" and along_records:
                variable.coordinates = " ".join(along_records)
            if array.group == "frames":
                variable.coordinates = frame_step(head.manifest)
            _fill(variable, array)
    return notes


def write_parquet(path: Path, files: Files, head: Head) -> list[str]:
    import pyarrow as arrow
    from pyarrow import parquet

    arrays = arrays_of(files, head, as_table=True)
    if not (columns := [array for array in arrays if array.group in ("axes", "records")]):
        raise StoreError(
            f"Parquet holds a table, and {head.manifest.workload} has no records. Export it as .npz, .h5 or .nc."
        )
    attributes = zarr_metadata.attributes(head) | {"totals": zarr_metadata.jsonable(head.totals)}
    types = [(column.name, arrow.from_numpy_dtype(column.dtype)) for column in columns]
    schema = arrow.schema(types, {"slicewise": json.dumps(attributes)})
    with path.open("wb") as file, parquet.ParquetWriter(file, schema, use_dictionary=False) as writer:
        for pieces in zip(*(column.pieces() for column in columns), strict=True):
            writer.write_batch(arrow.record_batch(list(pieces), schema=schema))
        writer.add_key_value_metadata({"slicewise_stamp": BLANK_STAMP.decode()})
    left = [*head.manifest.maps, *(array.name for array in arrays if array.group in ("state", "frames"))]
    return (
        [f"Parquet holds one table, so it leaves out {', '.join(left)}. Use .npz, .h5 or .nc."]
        if left
        else []
    )


WRITERS = {
    ".npz": write_npz,
    ".h5": write_hdf5,
    ".hdf5": write_hdf5,
    ".nc": write_netcdf,
    ".parquet": write_parquet,
}


def _wide_integers(head: Head) -> list[str]:
    return [
        f"The total {name} needs more than 64 bits, so it is three uint64 words, the least significant first."
        for name, dimensions, _ in zarr_metadata.total_arrays(head)
        if dimensions == ("word",)
    ]


def _narrow_attributes(head: Head) -> dict[str, Any]:
    """A count that needs more than 64 bits becomes text."""
    return {
        name: str(value) if isinstance(value, int) and value >= 2**63 else value
        for name, value in flat_attributes(head).items()
    }


def _fill(target: Any, array: StreamedArray) -> None:
    at = 0
    for piece in array.pieces():
        for box in _boxes(at, at + len(piece), array.shape):
            shape = [one.stop - one.start for one in box]
            target[box], piece = piece[: math.prod(shape)].reshape(shape), piece[math.prod(shape) :]
            at += math.prod(shape)


def _boxes(start: int, stop: int, shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """The rectangular parts of an array that make up a run of its elements, in order."""
    if not shape:
        yield ()
        return
    size = math.prod(shape[1:])
    while start < stop:
        row, within = divmod(start, size)
        if rows := 0 if within else (stop - start) // size:
            yield slice(row, row + rows), *(slice(0, length) for length in shape[1:])
            start += rows * size
        else:
            end = min(size, within + stop - start)
            yield from ((slice(row, row + 1), *box) for box in _boxes(within, end, shape[1:]))
            start += end - within
