"""An array as its file stores it, and what the readers of all formats share."""

from typing import Any, NamedTuple

import numpy as np

from ....kernels.declaration.parameters import MOST_INPUT_BYTES

FILLS = ("_FillValue", "missing_value")
UNSCALED = {"scale_factor": 1, "add_offset": 0}


class Found(NamedTuple):
    array: Any  # Before any scale or offset.
    attributes: dict[str, Any]
    doubt: str = ""  # Why its numbers may not be what they seem.


def found_in(source: Any) -> Found:
    """A copy of anything like an array."""
    attributes, fill = dict(getattr(source, "attrs", {})), getattr(source, "fill_value", None)
    if "_ARRAY_DIMENSIONS" in attributes and fill is not None:  # As xarray writes Zarr's second format.
        attributes["_FillValue"] = fill
    return Found(np.array(source, subok=True), attributes)


def chosen(member: str, names: list[str], usual: list[str]) -> str:
    """With no name, the only array, or the only one of the `usual` ones."""
    if member in names:
        return member
    if not member and len(usual or names) == 1:
        return (usual or names)[0]
    raise ValueError(f"it holds {', '.join(names) or 'no arrays':.400}. Name one, as FILE:NAME")


def within_limit(source: Any) -> Any:
    """Before it is read, since a small file can declare a vast array."""
    size = np.prod(source.shape, dtype=float) * np.dtype(source.dtype).itemsize
    if size > MOST_INPUT_BYTES:
        raise ValueError(f"it is {size / 2**30:,.1f} GiB, and the limit is {MOST_INPUT_BYTES >> 30} GiB.")
    return source
