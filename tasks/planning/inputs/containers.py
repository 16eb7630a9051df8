"""Finds the array that a path names: in a NumPy, Zarr, HDF5, netCDF or text file, or among a campaign's results."""

import json
import logging
import math
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....kernels.declaration.parameters import MOST_INPUT_BYTES
from ....kernels.errors import suggest
from ....storage.extras import optional_library
from ...errors import BadInput
from .campaigns import campaign_at, caveat_of_export, read_result
from .text_tables import read_text_table

TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".asc", ".prn", ".xy")
NETCDF_MASKS = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}

log = logging.getLogger("slicewise")


class RawArray(NamedTuple):
    """An array as its file has it, before any scale or offset."""

    array: NDArray[Any]
    attributes: dict[str, Any]
    caveat: str = ""  # If it is a campaign's result: why it may not be that campaign's answer.


def opened(name: str, given: str, dtype: np.dtype[Any] | None) -> RawArray:
    """`given` is PATH, or PATH:MEMBER for one array of several or for some columns. `dtype` is the declared type."""
    path, member = _split(given)
    if path.is_dir():
        path, member = path / member.strip("/"), ""
    if campaign := campaign_at(given, path):
        array, caveat = read_result(f"--input {name}={given}", *campaign)
        return RawArray(array, {}, caveat)
    try:
        if path.is_dir():
            return _zarr(path)
        with path.open("rb") as file:
            is_npy = file.read(np.lib.format.MAGIC_LEN).startswith(np.lib.format.MAGIC_PREFIX)
        suffix = ".npy" if is_npy else path.suffix.lower()
        if suffix in TEXT:
            array, lines = read_text_table(path, member, dtype)
            shape = " x ".join(f"{length:,}" for length in array.shape)
            log.info(
                "The input %s is %s numbers, from lines %d to %d of %s.",
                name,
                shape,
                lines[0],
                lines[-1],
                path.name,
            )
            return RawArray(array, {})
        if suffix not in _READERS:
            raise ValueError(f"its name must end in one of {', '.join([*_READERS, *TEXT])}.")
        return _READERS[suffix](path, member)
    except Exception as error:  # Each library has exceptions of its own for a file that is cut short.
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        ending = "" if cause.endswith((".", "?")) else "."
        raise BadInput(f"--input {name}={given} cannot be read: {cause}{ending}") from None


def attributes_of(source: Any) -> dict[str, Any]:
    attributes = dict(getattr(source, "attrs", {}))
    if "_ARRAY_DIMENSIONS" in attributes and getattr(source, "fill_value", None) is not None:
        attributes["_FillValue"] = source.fill_value  # Where xarray keeps it in Zarr's second format.
    return attributes


def _split(given: str) -> tuple[Path, str]:
    """A colon may also be part of the path, as after a drive's letter."""
    whole = Path(given).expanduser()
    for colon in () if whole.exists() else re.finditer(":", given):
        if colon.start() > 1 and (path := Path(given[: colon.start()]).expanduser()).exists():
            return path, given[colon.end() :].strip()
    return whole, ""


def _chosen(member: str, names: Collection[str], usual: Collection[str]) -> str:
    """With no name, the only array, or the only one of the `usual` ones."""
    if not names:
        raise ValueError("it holds no array.")
    if not member and len(candidates := usual or names) == 1:
        return next(iter(candidates))
    if not member:
        listed = ", ".join(list(names)[:20]) + (", ..." if len(names) > 20 else "")
        raise ValueError(f"it holds {len(names):,} arrays: {listed}. Name one, as FILE:{next(iter(names))}.")
    if (member := member.strip("/")) not in names:
        raise ValueError(f"it has no array {member}. {suggest(member, names)}")
    return member


def _within_limit(source: Any) -> Any:
    """Before it is read, since a small file can declare a vast array."""
    if (size := math.prod(source.shape or ()) * np.dtype(source.dtype).itemsize) > MOST_INPUT_BYTES:
        raise ValueError(f"it is {size / 2**30:,.1f} GiB, and the limit is {MOST_INPUT_BYTES >> 30} GiB.")
    return source


def _npy(path: Path, member: str) -> RawArray:
    if member:
        raise ValueError("a .npy file has one array, so leave out the name.")
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"it is not a whole .npy file of numbers ({error}). Write one with np.save."
        ) from None
    return RawArray(np.array(mapped), {})


def _npz(path: Path, member: str) -> RawArray:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        usual = [name for name in arrays.files if not name.startswith("_")]
        exported = {}
        with suppress(KeyError, ValueError, TypeError):  # It is some other file.
            exported = dict(json.loads(arrays["_attributes"].item()))
        return RawArray(
            np.asarray(arrays[_chosen(member, arrays.files, usual)]), {}, caveat_of_export(exported)
        )


def _zarr(path: Path) -> RawArray:
    import zarr

    try:
        array = zarr.open_array(path, mode="r")
    except (OSError, ValueError):
        raise ValueError("it is not a Zarr array.") from None
    return RawArray(np.asarray(array), attributes_of(array))


def _hdf5(path: Path, member: str) -> RawArray:
    h5py = optional_library("h5py")
    with h5py.File(path, "r") as file:
        paths: list[str] = []
        file.visit_links(paths.append)
        arrays = {name: one for name in paths if isinstance(one := file.get(name), h5py.Dataset)}
        usual = [name for name, one in arrays.items() if one.shape and not one.is_scale]
        array = _within_limit(arrays[_chosen(member, arrays, usual)])
        for source in array.virtual_sources() if array.is_virtual else ():
            if not (path.parent / source.file_name).exists():  # HDF5 would give zeros in its place.
                raise ValueError(f"part of its data is in {source.file_name}, which is not beside it.")
        return RawArray(np.asarray(array[()]), dict(array.attrs), caveat_of_export(file.attrs))


def _netcdf(path: Path, member: str) -> RawArray:
    with optional_library("netCDF4").Dataset(path, auto_complex=True) as file:
        groups = [file]
        for group in groups:
            groups += group.groups.values()
        arrays = {f"{g.path}/{name}".lstrip("/"): one for g in groups for name, one in g.variables.items()}
        usual = [name for name, one in arrays.items() if one.shape and one.dimensions != (one.name,)]
        array = _within_limit(arrays[member := _chosen(member, arrays, usual)])
        attributes = {name: array.getncattr(name) for name in array.ncattrs()}
        array.set_auto_scale(False)
        # The library's default for a missing unsigned integer, such as 65535, is too often a real value.
        is_signed = np.dtype(array.dtype).kind != "u" and np.dtype(array.dtype).itemsize > 1
        has_mask = is_signed or bool(NETCDF_MASKS & attributes.keys())
        array.set_auto_mask(has_mask and "_Unsigned" not in attributes)
        values = array[...]
        if file.data_model.startswith("NETCDF3") and _is_cut_short(path, member, np.ma.getdata(values)):
            raise ValueError("it is cut short.")
        values = values.astype(bool) if attributes.get("dtype") == "bool" else values
        return RawArray(values, attributes, caveat_of_export(vars(file)))


def _is_cut_short(path: Path, member: str, values: NDArray[Any]) -> bool:
    """In the classic format, the library reads what is missing as zeros. So try ones in their place."""
    padded = path.read_bytes() + b"\xff" * 2**16
    with suppress(RuntimeError), optional_library("netCDF4").Dataset(path.name, memory=padded) as file:
        file.set_auto_maskandscale(False)
        return file[member][...].tobytes() != values.tobytes()
    return True


_READERS = {
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), _hdf5),
    **dict.fromkeys((".nc", ".nc4", ".cdf"), _netcdf),
}
