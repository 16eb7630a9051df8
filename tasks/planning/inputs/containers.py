"""Finds the array that a path names, with the library of the file's format."""

import json
import os
import re
from pathlib import Path

import numpy as np

from .campaigns import caveat_of_export, result_at
from .found import Found, chosen, found_in, within_limit
from .hdf5 import read_hdf5
from .netcdf import read_netcdf

TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".asc", ".prn", ".xy")
HDF5, NETCDF = (".h5", ".hdf5", ".hdf", ".he5"), (".nc", ".nc4", ".cdf")


def found_at(given: str, dtype: np.dtype | None) -> Found:
    """`given` is PATH or PATH:MEMBER."""
    path, member = path_and_member(given)
    if path.is_dir():
        path /= member.strip("/")
    if result := result_at(given, path):
        array, caveat = result
        return Found(within_limit(array).read(), {}, caveat)
    if path.is_dir():
        return _read_zarr(path)
    is_npy = np.fromfile(path, np.uint8, 6).tobytes() == np.lib.format.MAGIC_PREFIX
    if is_npy and not member:
        return found_in(within_limit(np.asarray(np.load(path, mmap_mode="r"))))
    suffix = path.suffix.lower()
    if suffix in TEXT:
        from .tables import read_table

        return Found(read_table(path, member, dtype), {})
    readers = {".npz": _read_npz} | dict.fromkeys(HDF5, read_hdf5) | dict.fromkeys(NETCDF, read_netcdf)
    if suffix not in readers:
        raise ValueError(f"give a .npy file with no name after it, or one of {', '.join([*readers, *TEXT])}.")
    return readers[suffix](path, member)


def path_and_member(given: str) -> tuple[Path, str]:
    """A colon may also be part of the path, as after a drive's letter."""
    for end in [len(given), *(colon.start() for colon in re.finditer("(?<=..):", given))]:
        path = Path(given[:end]).expanduser()
        if os.access(path, os.F_OK):
            return path, given[end + 1 :].strip()
    return Path(given).expanduser(), ""


def _read_zarr(path: Path) -> Found:
    import zarr

    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Group):
        raise ValueError(f"it is a group of {', '.join(sorted(node)):.400}. Name an array, as FOLDER/NAME")
    return found_in(within_limit(node))


def _read_npz(path: Path, member: str) -> Found:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        name = chosen(member, arrays.files, [name for name in arrays.files if not name.startswith("_")])
        attributes = str(arrays.get("_attributes"))
        caveat = caveat_of_export(json.loads(attributes)) if "slicewise_format" in attributes else ""
        return Found(arrays[name], {}, caveat)
