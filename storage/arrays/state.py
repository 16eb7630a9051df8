"""The state of chains and simulations: saved at each checkpoint, and published when the campaign is done.

Each save is a Zarr group under a name that is never used again, so writing one needs no fence.
"""

import ast
import json
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import google_crc32c
import numpy as np
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from ..errors import Damaged, damage_among
from ..files.base import PRIVATE, Files
from ..schema import lane_groups
from ..schema.entries import LaneGroup, LaneProgress, SavedState
from ..schema.head import Head
from ..schema.manifest import Manifest
from ..schema.spans import Span, overlap
from . import coordinates
from .chunks import ROOT, Chunk, ChunkGrid, array_node, group_node

SAVES = f"{PRIVATE}/saves"

Bytes = NDArray[np.uint8]


def grids(manifest: Manifest, lanes: int) -> dict[str, ChunkGrid]:
    """The arrays that hold the state of so many lanes. Those of chains have the lane as their first axis."""
    first = (lanes,) if manifest.lane_dimensions else ()
    return {
        name: ChunkGrid(np.dtype(dtype), (*first, *shape))
        for name, (dtype, shape) in manifest.extent.state.items()
    }


def public_grids(manifest: Manifest) -> dict[str, ChunkGrid]:
    return {
        name: grid
        for name, grid in grids(manifest, manifest.extent.lanes).items()
        if not name.startswith("_")
    }


def element_type(manifest: Manifest, name: str) -> np.dtype[Any] | None:
    """Of a struct, or another type that Zarr lacks. Those are stored with a last axis for their bytes."""
    described = dict(manifest.extent.element_types).get(name)
    return descr_to_dtype(ast.literal_eval(described)) if described else None


def typed(manifest: Manifest, name: str, stored: NDArray[Any]) -> NDArray[Any]:
    return stored.view(element)[..., 0] if (element := element_type(manifest, name)) else stored


def kernels_key(saved: SavedState) -> str:
    """The file in a save with what is kept beside the state: any paused launch, and the variables of kernel passes."""
    return f"{saved.key}/kernel-passes"


def sealed_keys(manifest: Manifest, saved: SavedState) -> list[str]:
    """All the files of a save that are read back. The others are Zarr's metadata."""
    arrays = grids(manifest, saved.lanes.size)
    keys = [f"{saved.key}/{name}/c{chunk.name}" for name, grid in arrays.items() for chunk in grid.chunks()]
    return [*keys, kernels_key(saved)] if manifest.extent.has_kernel_passes else keys


def dimensions(manifest: Manifest, name: str) -> tuple[str, ...]:
    own = coordinates.dimensions(manifest, name, len(manifest.extent.state[name][1]))
    return (*manifest.lane_dimensions, *own)


def node(manifest: Manifest, name: str, grid: ChunkGrid) -> Any:
    return array_node(grid.dtype, grid.shape, grid.chunk_shape, dimensions(manifest, name))


def encode(grid: ChunkGrid, data: Bytes) -> bytes:
    """Padded and sealed, with one copy."""
    padding = bytes(grid.chunk_bytes - len(data))
    checksum = google_crc32c.extend(google_crc32c.value(data), padding)  # pyright: ignore[reportArgumentType]
    return b"".join((data.data, padding, checksum.to_bytes(4, "little")))


def decode(files: Files, key: str, grid: ChunkGrid, chunk: Chunk) -> Bytes:
    if len(content := files.unseal(key)) != grid.chunk_bytes:
        raise Damaged(files.root, key, "has the wrong size")
    return np.frombuffer(content, np.uint8, chunk.size)


def find_damage(files: Files, prefix: str, grid: ChunkGrid) -> list[Damaged]:
    """In the chunks whose keys begin with `prefix`."""
    return damage_among(grid.chunks(), lambda chunk: decode(files, prefix + chunk.name, grid, chunk))


def write(
    files: Files,
    manifest: Manifest,
    saved: SavedState,
    read: Callable[[str, Chunk], Bytes],
    threads: Executor,
) -> None:
    """`read` gives the bytes of one chunk of a variable. It is called from `threads`."""
    arrays = grids(manifest, saved.lanes.size)
    files.make_folders(f"{saved.key}/{name}" for name in arrays)
    nodes = {name: node(manifest, name, grid) for name, grid in arrays.items()}
    writers = {name: files.array_writer(f"{saved.key}/{name}", node) for name, node in nodes.items()}
    root = group_node(nodes, {"lanes": saved.lanes, "step": saved.step})

    def write_chunk(name: str, chunk: Chunk) -> None:
        """Launches go on meanwhile, and their thread needs the GIL every few milliseconds."""
        values = (
            read(name, chunk).view(arrays[name].dtype).reshape([one.stop - one.start for one in chunk.part])
        )
        writers[name](chunk.part, values)

    writes = [threads.submit(files.write, f"{saved.key}/{ROOT}", json.dumps(root).encode())]
    writes += [
        threads.submit(write_chunk, name, chunk) for name, grid in arrays.items() for chunk in grid.chunks()
    ]
    if errors := [error for write in writes if (error := write.exception())]:
        raise errors[0]


def read(
    files: Files, manifest: Manifest, saved: SavedState, name: str, lanes: Span
) -> Iterator[tuple[int, Bytes]]:
    """The bytes of one variable for some of a save's lanes, in pieces, each with its offset among them."""
    grid = grids(manifest, saved.lanes.size)[name]
    start, stop = ((lane - saved.lanes.start) * (grid.nbytes // saved.lanes.size) for lane in lanes)
    for chunk in grid.chunks():
        if chunk.offset < stop and chunk.offset + chunk.size > start:
            data = decode(files, f"{saved.key}/{name}/c{chunk.name}", grid, chunk)
            yield max(0, chunk.offset - start), data[max(0, start - chunk.offset) : stop - chunk.offset]


def require_saved(files: Files, progress: LaneProgress, group: LaneGroup) -> None:
    if lane_groups.unsaved(progress, group):
        raise Damaged(files.root, SAVES, "has lost some state", "Resume the campaign to compute it again.")


def current(files: Files, head: Head, name: str, lanes: Span) -> NDArray[Any]:
    """One variable of these lanes, as of the head. Lanes that have not begun are zeros."""
    progress, grid = head.lane_progress, grids(head.manifest, lanes.size)[name]
    values = np.zeros(grid.shape, grid.dtype)
    flat = values.reshape(-1).view(np.uint8)
    for group in progress.groups:
        if (wanted := group._replace(lanes=overlap(group.lanes, lanes))).lanes.size <= 0:
            continue
        require_saved(files, progress, wanted)
        for saved, part in lane_groups.sources(progress.saves, wanted):
            for offset, data in read(files, head.manifest, saved, name, part):
                flat[(part.start - lanes.start) * (grid.nbytes // lanes.size) + offset :][: len(data)] = data
    return values


def public_chunks(files: Files, head: Head) -> Iterator[tuple[str, bytes]]:
    """What belongs under state/."""
    saves = head.lane_progress.saves
    for name, grid in public_grids(head.manifest).items():
        for chunk in grid.chunks():
            if head.manifest.lane_dimensions:  # A chunk may span the saves of several groups.
                each = grid.nbytes // grid.shape[0]
                lanes = Span(chunk.offset // each, (chunk.offset + chunk.size) // each)
                data = current(files, head, name, lanes).reshape(-1).view(np.uint8)
            else:
                data = decode(files, f"{saves[0].key}/{name}/c{chunk.name}", grid, chunk)
            yield f"state/{name}/c{chunk.name}", encode(grid, data)
