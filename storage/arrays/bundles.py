"""Named arrays in one file: a .npz, with a checksum after it."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..files.base import Files, seal

Bundle = dict[str, NDArray[Any]]


def write(files: Files, key: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    files.write(key, seal(buffer.getvalue()))


def read(files: Files, key: str) -> Bundle:
    return dict(np.load(io.BytesIO(files.unseal(key)), allow_pickle=False))
