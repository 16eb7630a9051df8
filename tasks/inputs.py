"""Reads an input: an array, a .npy file, a Zarr array, or a result of another campaign."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.errors import suggest
from ..storage import StoreError, read_results
from ..storage.store import Store
from .errors import BadInput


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
    parts = re.fullmatch(r"(.+)[/\\](state|totals|records)[/\\](\w+)[/\\]?", given)
    try:
        if not parts or not Store(parts[1]).exists():
            return None
    except StoreError:  # Some other Zarr group.
        return None
    results = read_results(parts[1])
    if not results._head.finished:
        raise BadInput(f"--input {name}={given}: that campaign is not done. Finish it first.")
    arrays = getattr(results, parts[2])
    if parts[3] not in arrays:
        raise BadInput(
            f"--input {name}={given}: there is no {parts[3]} in its {parts[2]}. {suggest(parts[3], arrays)}"
        )
    return np.asarray(arrays[parts[3]])
