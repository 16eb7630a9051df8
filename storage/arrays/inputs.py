"""An input as the parts of one .npy file. S3 takes at most 5 GiB at once, and a write has a time limit."""

import io
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

PART_BYTES = 2**25


def parts(key: str, array: NDArray[Any]) -> Iterator[tuple[str, bytes]]:
    """The key and content of each. The first has the header. It comes last, so that a reader never finds it alone."""
    array, header = np.ascontiguousarray(array), io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(array))
    data = array.reshape(-1).view(np.uint8)
    for number, start in enumerate(range(PART_BYTES, len(data), PART_BYTES), 1):
        yield f"{key}.{number}", data[start : start + PART_BYTES].tobytes()
    yield key, header.getvalue() + data[:PART_BYTES].tobytes()


def joined(key: str, read: Callable[[str], bytes]) -> NDArray[Any]:
    """Parts may have any size. Before format 3, the first was the whole."""
    first = io.BytesIO(read(key))
    npy.read_magic(first)
    shape, _, dtype = npy.read_array_header_1_0(first)
    array = np.empty(shape, dtype)
    data = array.reshape(-1).view(np.uint8)
    filled, numbers = first.readinto(data.data), count(1)
    while filled < len(data):
        filled += io.BytesIO(read(f"{key}.{next(numbers)}")).readinto(data[filled:].data)
    return array
