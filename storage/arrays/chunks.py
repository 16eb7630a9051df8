"""Zarr v3 arrays whose chunks are each a run of consecutive bytes, so that they stream to and from a device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

CHUNK_BYTES = 2**22
CHECKSUM_BYTES = 4
BLOCK_BYTES = 4096  # NTFS, ext4 and APFS give a file whole blocks of this size.
ROOT = "zarr.json"


class Chunk(NamedTuple):
    name: str  # Its indices, like ".0.3".
    part: tuple[slice, ...]  # The elements that it holds.
    offset: int  # Where it starts in the array's bytes.
    size: int  # Its bytes, without the padding of a chunk at the edge.


@dataclass(frozen=True)
class ChunkGrid:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """Whole along the last axes, cut along one, and of length 1 along those before."""
        room, extents = CHUNK_BYTES // self.dtype.itemsize, []
        for extent in reversed(self.shape):
            extents.insert(0, max(1, min(extent, room)))
            room //= extent
        return tuple(extents)

    @property
    def chunk_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.chunk_shape)

    @property
    def disk_bytes(self) -> int:
        files = math.prod(-(-n // step) for n, step in zip(self.shape, self.chunk_shape, strict=True))
        return files * -(-(self.chunk_bytes + CHECKSUM_BYTES) // BLOCK_BYTES) * BLOCK_BYTES

    def chunks(self) -> Iterator[Chunk]:
        axes = [
            list(enumerate(slice(at, min(at + step, extent)) for at in range(0, extent, step)))
            for extent, step in zip(self.shape, self.chunk_shape, strict=True)
        ]
        offset = 0
        for corner in product(*axes):
            part = tuple(one for _, one in corner)
            size = self.dtype.itemsize * math.prod(one.stop - one.start for one in part)
            yield Chunk("".join(f".{index}" for index, _ in corner), part, offset, size)
            offset += size


def array_node(
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    chunk: tuple[int, ...],
    dimensions: tuple[str, ...],
    **attributes: Any,
) -> Any:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": [0.0, 0.0] if dtype.kind == "c" else dtype.type(0).item(),
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        "dimension_names": dimensions,
        "attributes": attributes,
    }


def group_node(members: dict[str, Any], attributes: dict[str, Any] | None = None) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": attributes or {},
        "consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": members},
    }
