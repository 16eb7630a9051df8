"""Reads a dataset with h5py, if all that it needs is there. HDF5 gives zeros for some parts that are missing."""

from pathlib import Path
from typing import Any

import numpy as np

from ....storage.extras import optional_library
from .campaigns import caveat_of_export
from .found import Found, chosen, within_limit


def read_hdf5(path: Path, member: str) -> Found:
    h5py = optional_library("h5py")
    with h5py.File(path, "r") as file:
        is_named = member and isinstance(file.get(member), h5py.Dataset)
        array = within_limit(_whole(file, member if is_named else _only_array(file, member)))
        return Found(array[()], dict(array.attrs), caveat_of_export(file.attrs))


def _only_array(file: Any, member: str) -> str:
    """What is meant may also lie beyond a link that is broken, or that leads to another file."""
    h5py, links = optional_library("h5py"), {}
    file.visititems_links(links.__setitem__)
    if broken := [name for name in links if not file.get(name) and (not member or name in member)]:
        link = links[broken[0]]
        target = f"{getattr(link, 'filename', '')}:{link.path}".lstrip(":")
        raise ValueError(f"its link {broken[0]} to {target} is broken.")
    # One name for each.
    arrays = {file[name]: name for name in links if isinstance(file[name], h5py.Dataset)}
    groups = [name for name in links if isinstance(file[name], h5py.Group) and file[name].file != file]
    usual = [name for array, name in arrays.items() if array.shape and not array.is_scale]
    if groups:
        held = ", ".join([*groups, *arrays.values()])
        raise ValueError(f"it holds {held:.400}. Name an array, as FILE:NAME or FILE:{groups[0]}/NAME")
    return chosen(member, list(arrays.values()), usual)


def _whole(file: Any, name: str) -> Any:
    h5py, array = optional_library("h5py"), file.get(name)
    if not isinstance(array, h5py.Dataset):
        raise ValueError(f"{name} in {file.filename} is no array, or a link on the way to it is broken.")
    if lacking := [number for number in array.filter_ids if not h5py.h5z.filter_avail(number)]:
        raise ValueError(f"{name} needs the compression filter {lacking}. Import hdf5plugin in the workload.")
    left = array.nbytes
    for raw_file, offset, size in array.external or []:
        if left > 0 and Path(raw_file).stat().st_size < offset + min(size, left):
            raise ValueError(f"{raw_file}, which holds the values of {name}, is cut short.")
        left -= size
    if array.is_virtual:
        sources = array.virtual_sources()
        for source in sources:
            _check_source(source, Path(array.file.filename))
        if sum(source.vspace.get_select_npoints() for source in sources) < array.size:
            raise ValueError(f"part of the virtual dataset {name} has no source.")
    return array


def _check_source(source: Any, virtual_file: Path) -> None:
    path = virtual_file if source.file_name == "." else virtual_file.parent / source.file_name
    if Path(source.file_name).is_absolute() and not path.exists():  # HDF5 too then looks beside the file.
        path = virtual_file.parent / path.name
    if not path.exists():
        raise ValueError(f"{source.file_name}, a source of a virtual dataset, is missing.")
    with optional_library("h5py").File(path) as file:
        shape = _whole(file, source.dset_name).shape
    if source.src_space.shape and np.any(np.array(source.src_space.get_select_bounds()[1]) >= shape):
        raise ValueError(f"{source.dset_name} in {path} is smaller than a virtual dataset takes it to be.")
