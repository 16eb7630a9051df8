"""Maps: totals that are arrays, stored in chunks.

A commit writes each chunk that it changes under a new version, which counts once the head names it. The exact
cells stand for all the work so far, so each file has a twin. The public arrays follow from them.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import Damaged
from ..files import twins
from ..files.base import PRIVATE, Files
from ..schema.entries import Maps
from ..schema.head import Head
from ..schema.manifest import Manifest, MapSpec
from ..threads import WritingThreads
from . import coordinates, state
from .chunks import Chunk, ChunkGrid, array_node

MAPS = f"{PRIVATE}/maps"
THREADS = 8

Cells = NDArray[np.int64]
Additions = Mapping[str, Cells]  # By the key of a piece. Those that would be zeros are left out.
Adder = Callable[[str, Cells, Cells], Cells]  # For the map of that name.


class MapChunk(NamedTuple):
    name: str
    chunk: Chunk


def grid(spec: MapSpec) -> ChunkGrid:
    return ChunkGrid(np.dtype(np.float64 if spec.resolution else np.int64), spec.shape)


def dimensions(manifest: Manifest, name: str) -> tuple[str, ...]:
    return coordinates.dimensions(manifest, name, len(manifest.maps[name].shape))


def nodes(manifest: Manifest) -> dict[str, Any]:
    return {
        name: array_node(
            grid(spec).dtype,
            spec.shape,
            grid(spec).chunk_shape,
            dimensions(manifest, name),
            resolution=spec.resolution,
        )
        for name, spec in manifest.maps.items()
    }


def map_chunks(manifest: Manifest) -> dict[str, MapChunk]:
    """Each chunk of each map, by the key of its public file."""
    return {
        f"totals/{name}/c{chunk.name}": MapChunk(name, chunk)
        for name, spec in manifest.maps.items()
        for chunk in grid(spec).chunks()
    }


def exact_key(key: str, version: str) -> str:
    return f"{MAPS}/{version}-{key.partition('/')[2].replace('/', '-').replace('.', '-')}"


def cells(files: Files, key: str, version: str) -> Cells:
    return np.frombuffer(twins.read(files, exact_key(key, version)), np.int64)


def exact_keys(head: Head) -> list[str]:
    """Of all the files that hold the head's maps."""
    return [one for key, version in head.maps.versions.items() for one in twins.both(exact_key(key, version))]


def merged(manifest: Manifest, add: Adder, a: Additions, b: Additions) -> Additions:
    every = map_chunks(manifest)
    return {**a, **b, **{key: add(every[key].name, a[key], b[key]) for key in a.keys() & b.keys()}}


def added(files: Files, head: Head, additions: Additions, add: Adder) -> Maps:
    """Write the head's maps with these in them."""
    if not additions:
        return head.maps
    before, every = head.maps.versions, map_chunks(head.manifest)
    version = f"{head.maps.generation + 1}-{uuid.uuid4().hex[:8]}"

    def write(key: str) -> None:
        summed = additions[key]
        if key in before:
            summed = add(every[key].name, cells(files, key, before[key]), summed)
        twins.write(files, exact_key(key, version), summed.tobytes())

    with WritingThreads(THREADS) as threads:
        list(threads.map(write, additions))
    return Maps(head.maps.generation + 1, {**before, **dict.fromkeys(additions, version)})


def read(files: Files, head: Head, name: str) -> NDArray[Any]:
    whole = grid(head.manifest.maps[name])
    values = np.zeros(whole.shape, whole.dtype)
    for key, map_chunk in map_chunks(head.manifest).items():
        if map_chunk.name == name and key in head.maps.versions:
            flat = values.reshape(-1).view(np.uint8)
            flat[map_chunk.chunk.offset :][: map_chunk.chunk.size] = _values(files, head, key, map_chunk)
    return values


def public_chunk(files: Files, head: Head, key: str, map_chunk: MapChunk) -> bytes:
    return state.encode(grid(head.manifest.maps[map_chunk.name]), _values(files, head, key, map_chunk))


def publish(files: Files, read_head: Callable[[], Head], shown: dict[str, str | None]) -> None:
    """As `Store.publish` does, but only for chunks whose version is not the one that this process has `shown`."""
    head = read_head()
    every = map_chunks(head.manifest)

    def bring_up(key: str) -> None:
        while True:
            seen, now = files.see([key]), read_head()
            version = now.maps.versions.get(key)
            try:
                is_blank = version is None and seen[key].content is None  # Zarr reads that as zeros.
                content = None if is_blank else public_chunk(files, now, key, every[key])
            except Damaged:
                if read_head().maps == now.maps:
                    raise
                continue
            if not content or content == seen[key].content or files.swap({key: content}, seen):
                shown[key] = version
                return

    if behind := [key for key in every if shown.get(key, "") != head.maps.versions.get(key)]:
        with WritingThreads(THREADS) as threads:
            list(threads.map(bring_up, behind))


def garbage(files: Files, head: Head) -> Iterator[str]:
    """The files that neither this head nor any later one can name."""
    needed = set(exact_keys(head))
    for key in files.list(MAPS) if head.manifest.maps else ():
        generation = key.rpartition("/")[2].partition("-")[0]
        if (
            key not in needed
            and "." not in key
            and generation.isdigit()
            and int(generation) <= head.maps.generation
        ):
            yield key


def _values(files: Files, head: Head, key: str, map_chunk: MapChunk) -> state.Bytes:
    if key not in head.maps.versions:
        return np.zeros(map_chunk.chunk.size, np.uint8)
    counted = cells(files, key, head.maps.versions[key])
    resolution = head.manifest.maps[map_chunk.name].resolution
    return (counted * resolution if resolution else counted).view(np.uint8)
