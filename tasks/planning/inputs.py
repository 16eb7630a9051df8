"""Reads an input: an array, a .npy file, a Zarr array, or a result of another campaign."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...storage import StoreError, read_results
from ...storage.store import Store
from ..errors import BadInput


def read_input(name: str, given: Any) -> NDArray[Any]:
    if not isinstance(given, str | os.PathLike):
        return np.array(given)  # A copy: the caller may go on to change theirs.
    path = Path(given).expanduser()
    if (result := _result_at(name, os.fspath(given))) is not None:
        return result
    try:
        if path.is_dir():
            import zarr

            return np.asarray(zarr.open_array(path, mode="r")[...])
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise BadInput(
            f"--input {name}={given} cannot be read: {error.strerror or 'it is not a Zarr array'}."
        ) from None
    except Exception as error:
        raise BadInput(
            f"--input {name}={given} is not a whole .npy file of numbers, nor a Zarr array ({error}). "
            "Write one with np.save."
        ) from None


def _result_at(name: str, given: str) -> NDArray[Any] | None:
    """Zarr alone would take a lost chunk for zeros, and an unfinished campaign's totals for its last word."""
    parts = re.fullmatch(r"(.+?)[/\\](state|totals|records)[/\\](\w+)[/\\]?", given)
    place, wanted = (parts[1], f"{parts[2]}/{parts[3]}") if parts else (given, None)
    try:
        if not Store(place).exists():
            return None
    except (StoreError, OSError):  # Some other Zarr group, or a file.
        return None
    results = read_results(place)
    if not results._head.finished:
        raise BadInput(f"--input {name}={given}: that campaign is not done. Finish it first.")
    totals = {n: value for n, value in results.totals.items() if isinstance(value, np.ndarray)}
    groups = {"state": results.state, "totals": totals, "records": results.records}
    known = [f"{group}/{member}" for group, members in groups.items() for member in members]
    if not parts or wanted not in known:
        raise BadInput(
            f"--input {name}={given}: name one of that campaign's arrays, as {place}/GROUP/NAME. "
            f"It has {', '.join(known) or 'none'}."
        )
    return groups[parts[2]][parts[3]]
