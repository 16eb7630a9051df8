"""Named arrays in one file: a .npz, with a checksum after it."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .base import Files, seal

Bundle = dict[str, NDArray[Any]]


def encode(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getvalue()


def decode(content: bytes) -> Bundle:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def write(files: Files, key: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    files.write(key, seal(encode(arrays)))


def read(files: Files, key: str) -> Bundle:
    return decode(files.unseal(key))
