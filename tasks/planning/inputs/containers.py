"""Finds the array that a path names, with the library of the file's format."""

import json
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....kernels.declaration.parameters import MOST_INPUT_BYTES
from ....storage.extras import optional_library
from .campaigns import caveat_of_export, result_at

TEXT = (".csv", ".tsv", ".tab", ".txt", ".dat", ".asc", ".prn", ".xy")
HDF5, NETCDF = (".h5", ".hdf5", ".hdf", ".he5"), (".nc", ".nc4", ".cdf")
FILLS, SCALES = ("_FillValue", "missing_value"), {"scale_factor": 1, "add_offset": 0}
RANGES = {"valid_range", "valid_min", "valid_max"}
PAIRS = {np.dtype([("r", f"f{n}"), ("i", f"f{n}")]): f"c{2 * n}" for n in (4, 8)}  # Complex, in netCDF.


class Found(NamedTuple):
    array: Any  # As it is stored, before any scale or offset.
    attributes: Any
    doubt: str = ""  # Why its numbers may not be what they seem.


def found_at(given: str, dtype: Any) -> Found:
    """`given` is PATH or PATH:MEMBER. A colon may also be part of the path, as after a drive's letter."""
    ends = [len(given), *(colon.start() for colon in re.finditer("(?<=..):", given))]
    end = next((end for end in ends if os.access(Path(given[:end]).expanduser(), os.F_OK)), len(given))
    path, member = Path(given[:end]).expanduser(), given[end + 1 :].strip()
    if result := result_at(given, path := path / member.strip("/") if path.is_dir() else path):
        return Found(_within_limit(result[0]).read(), {}, result[1])
    if path.is_dir():
        return found_in(_within_limit(import_module("zarr").open_array(path, mode="r")))
    if np.fromfile(path, np.uint8, 6).tobytes() == np.lib.format.MAGIC_PREFIX and not member:
        return found_in(_within_limit(np.asarray(np.load(path, mmap_mode="r"))))
    if (suffix := path.suffix.lower()) in TEXT:
        from .tables import read_table

        return Found(read_table(path, member, dtype), {})
    if suffix not in (known := (".npz", *HDF5, *NETCDF)):
        raise ValueError(f"give a .npy file with no name after it, or one of {', '.join(known + TEXT)}.")
    return (_hdf5 if suffix in HDF5 else _netcdf if suffix in NETCDF else _npz)(path, member)


def found_in(source: Any) -> Found:
    """A copy of anything like an array. In Zarr's second format, xarray keeps _FillValue apart."""
    has, fill = dict(getattr(source, "attrs", {})), getattr(source, "fill_value", None)
    has |= {"_FillValue": fill} if "_ARRAY_DIMENSIONS" in has and fill is not None else {}
    return Found(np.array(source, subok=True), has)


def _npz(path: Path, member: str) -> Found:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        name = _chosen(member, arrays.files, [name for name in arrays.files if not name.startswith("_")])
        is_export = "slicewise_format" in (attributes := str(arrays.get("_attributes")))
        return Found(arrays[name], {}, caveat_of_export(json.loads(attributes)) if is_export else "")


def _hdf5(path: Path, member: str) -> Found:
    h5py, links = optional_library("h5py"), {}
    with h5py.File(path, "r") as file:
        file.visititems_links(links.__setitem__)
        arrays = [name for name in links if isinstance(file.get(name), h5py.Dataset)]
        # What is meant may also lie beyond a link that is broken, or that leads to another file.
        beyond = [n for n, link in links.items() if not file.get(n) or isinstance(link, h5py.ExternalLink)]
        usual = sorted({*beyond, *(name for name in arrays if file[name].shape and not file[name].is_scale)})
        array = _within_limit(_whole(h5py, file, member or _chosen("", usual or arrays, usual)))
        return Found(array[()], dict(array.attrs), caveat_of_export(file.attrs))


def _whole(h5py: Any, file: Any, name: str) -> Any:
    """The dataset, if all that it needs is there. HDF5 gives zeros for a missing part of a virtual one."""
    if not isinstance(array := file.get(name), h5py.Dataset):
        raise ValueError(f"{name} in {file.filename} is no array, or a link on the way to it is broken.")
    if lacking := [number for number in array.filter_ids if not h5py.h5z.filter_avail(number)]:
        raise ValueError(f"{name} needs the compression filter {lacking}. Import hdf5plugin in the workload.")
    sources, here = array.virtual_sources() if array.is_virtual else [], Path(array.file.filename)
    for _, other, inner, part in sources:
        with h5py.File(here if other == "." else here.parent / other) as opened:
            shape = _whole(h5py, opened, inner).shape
        if part.shape and np.any(np.array(part.get_select_bounds()[1]) >= shape):
            raise ValueError(f"{inner} in {other} is smaller than {name} takes it to be.")
    if array.is_virtual and sum(one.vspace.get_select_npoints() for one in sources) < array.size:
        raise ValueError(f"part of the virtual dataset {name} has no source.")
    return array


def _netcdf(path: Path, member: str) -> Found:
    library = optional_library("netCDF4")
    with library.Dataset(path) as file:
        for group in (groups := [file]):
            groups += group.groups.values()
        arrays = {f"{g.path}/{name}".lstrip("/"): one for g in groups for name, one in g.variables.items()}
        usual = [name for name, one in arrays.items() if one.shape and one.dimensions != (one.name,)]
        array = _within_limit(arrays[name := _chosen(member.strip("/"), list(arrays), usual)])
        array.set_auto_scale("_Unsigned" in (has := vars(array)))
        masked = np.ma.getmaskarray(array[...])
        array.set_auto_maskandscale(False)
        raw, doubt = array[...], caveat_of_export(vars(file))
        if file.data_model.startswith("NETCDF3"):  # There, what is cut off reads as zeros. So try ones.
            with library.Dataset(path.name, memory=path.read_bytes() + b"\xff" * 2**16) as padded:
                padded.set_auto_maskandscale(False)
                doubt = "it is cut short." if padded[name][...].tobytes() != raw.tobytes() else doubt
    if raw.dtype.names or has.get("dtype") == "bool":  # As `export` writes them.
        return Found(raw.view(PAIRS.get(raw.dtype, raw.dtype) if raw.dtype.names else bool), {}, doubt)
    # xarray knows no ranges, and no default fill. Bytes have none by the conventions.
    ranges, has_fill = sorted(has.keys() & RANGES), raw.itemsize > 1 or "_FillValue" in has
    if ranges and has_fill and all(np.asarray(has[key]).dtype == raw.dtype for key in ranges):
        return Found(np.ma.array(raw, mask=masked), has, doubt)
    others = np.setdiff1d(raw[masked & (raw == raw)], np.hstack([has.get(key, []) for key in FILLS]))
    if others.size and (ranges or has_fill):
        doubt = f"netCDF4 masks cells by {' and '.join(ranges) or 'a default _FillValue'}. xarray does not."
    return Found(raw, has, doubt)


def _chosen(member: str, names: list[str], usual: list[str]) -> str:
    """With no name, the only array, or the only one of the `usual` ones."""
    if member in names or (not member and len(usual or names) == 1):
        return member or (usual or names)[0]
    raise ValueError(f"it holds {len(names):,} arrays: {', '.join(names):.400}. Name one, as FILE:NAME")


def _within_limit(source: Any) -> Any:
    """Before it is read, since a small file can declare a vast array."""
    if (size := np.prod(source.shape, dtype=float) * np.dtype(source.dtype).itemsize) > MOST_INPUT_BYTES:
        raise ValueError(f"it is {size / 2**30:,.1f} GiB, and the limit is {MOST_INPUT_BYTES >> 30} GiB.")
    return source
