"""Reads a variable with netCDF4, and doubts it where xarray would give other values."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ....storage.extras import optional_library
from .campaigns import caveat_of_export
from .found import FILLS, UNSCALED, Found, chosen, within_limit

RANGES = ("valid_range", "valid_min", "valid_max")
COMPLEX = {np.dtype([("r", "f4"), ("i", "f4")]): "c8", np.dtype([("r", "f8"), ("i", "f8")]): "c16"}


def read_netcdf(path: Path, member: str) -> Found:
    with optional_library("netCDF4").Dataset(path) as file:
        variables = _variables(file)
        name = chosen(member.strip("/"), list(variables), _without_coordinates(variables))
        variable, attributes = within_limit(variables[name]), vars(variables[name])
        variable.set_auto_maskandscale(False)
        raw, doubt = variable[...], caveat_of_export(vars(file))
        if raw.dtype.names:
            return Found(raw.view(COMPLEX.get(raw.dtype, raw.dtype)), {}, doubt)
        if file.data_model.startswith("NETCDF3") and _is_cut_short(path, name, raw):
            doubt = "it is cut short."
        if attributes.get("dtype") == "bool":  # As xarray and `export` write them.
            return Found(raw.view(bool), {}, doubt)
        masked = np.ma.array(raw, mask=_mask(variable))
    if _has_clear_range(raw, attributes) and not masked.mask.all():
        return Found(masked, attributes, doubt)
    return Found(raw, attributes, doubt or _disagreement(masked, attributes))


def _variables(group: Any) -> dict[str, Any]:
    variables = dict(group.variables)
    for name, inner in group.groups.items():
        variables |= {f"{name}/{path}": one for path, one in _variables(inner).items()}
    return variables


def _without_coordinates(variables: dict[str, Any]) -> list[str]:
    listed = [str(vars(one).get(key, "")) for one in variables.values() for key in ("coordinates", "bounds")]
    coordinates = " ".join(listed).split()
    arrays = {name: one for name, one in variables.items() if one.shape and one.dimensions != (one.name,)}
    return [name for name, one in arrays.items() if one.name not in coordinates]


def _is_cut_short(path: Path, name: str, raw: np.ndarray) -> bool:
    """In the classic format, what is cut off reads as zeros. So it would change if ones followed the file."""
    with optional_library("netCDF4").Dataset(path.name, memory=path.read_bytes() + b"\xff" * 2**16) as padded:
        padded.set_auto_maskandscale(False)
        return padded[name][...].tobytes() != raw.tobytes()


def _mask(variable: Any) -> np.ndarray:
    variable.set_auto_mask(True)
    variable.set_auto_scale("_Unsigned" in vars(variable))  # Only then does a range count as unsigned.
    with warnings.catch_warnings(action="ignore"):  # About attributes that it cannot cast, and passes over.
        return np.ma.getmaskarray(variable[...])


def _has_clear_range(raw: np.ndarray, attributes: dict[str, Any]) -> bool:
    """Only its type shows that a range is in stored units, and not in unpacked ones."""
    types = {np.asarray(attributes[key]).dtype for key in RANGES if key in attributes}
    is_scaled = any(np.any(attributes.get(key, usual) != usual) for key, usual in UNSCALED.items())
    may_mask_a_good_byte = raw.itemsize == 1 and "_FillValue" not in attributes
    is_packed_as_floats = raw.dtype.kind == "f" and is_scaled
    return types == {raw.dtype.newbyteorder("=")} and not is_packed_as_floats and not may_mask_a_good_byte


def _disagreement(masked: np.ma.MaskedArray, attributes: dict[str, Any]) -> str:
    """xarray knows no ranges and no default fill. netCDF4 never makes unsigned integers signed."""
    raw, ranges = masked.data, " and ".join(key for key in RANGES if key in attributes)
    if attributes.get("_Unsigned") == "false" and raw.dtype.kind == "u":
        return "xarray makes its integers signed, by _Unsigned. netCDF4 does not."
    fills = np.hstack([attributes.get(key, []) for key in FILLS])
    others = np.setdiff1d(raw[masked.mask & (raw == raw)], fills)
    if others.size and (ranges or raw.itemsize > 1):  # By the conventions, bytes have no default fill.
        return f"netCDF4 masks cells by {ranges or 'a default _FillValue'}. xarray does not."
    return ""
