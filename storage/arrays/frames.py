"""A simulation's frames. Like records, they are written beyond the stated length, and count once the head says so."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Damaged
from ..files.base import Files
from ..schema.entries import Table
from ..schema.head import Head
from ..schema.manifest import Manifest
from . import coordinates, state
from .chunks import ChunkGrid, array_node
from .table import Block, checksum

BATCH_BYTES = 2**26


def grids(manifest: Manifest) -> dict[str, ChunkGrid]:
    return {name: state.grids(manifest, 1)[name] for name in manifest.extent.frames}


def count(head: Head) -> int:
    return head.lane_progress.frames.rows


def steps(manifest: Manifest, numbers: range) -> NDArray[np.int64]:
    """The steps after which these frames are taken. A fork numbers its own from 0."""
    every = manifest.extent.frame_every
    return (np.arange(numbers.start, numbers.stop, dtype=np.int64) + manifest.first_step // every + 1) * every


def nodes(head: Head) -> dict[str, Any]:
    manifest = head.manifest
    linked = {"coordinates": coordinates.frame_step(manifest)} if manifest.has_frame_steps else {}
    return {
        name: array_node(
            grid.dtype,
            (count(head), *grid.shape),
            (1, *grid.chunk_shape),
            ("frame", *state.dimensions(manifest, name)),
            every=manifest.extent.frame_every,
            **linked,
        )
        for name, grid in grids(manifest).items()
    }


def read(files: Files, manifest: Manifest, name: str, number: int) -> NDArray[Any]:
    grid = grids(manifest)[name]
    pieces = [state.decode(files, f"frames/{name}/c.{number}{c.name}", grid, c) for c in grid.chunks()]
    return np.concatenate(pieces).view(grid.dtype).reshape(grid.shape)


def find_damage(files: Files, head: Head, name: str) -> list[Damaged]:
    found, whole, grid = [], 0, grids(head.manifest)[name]
    for number, chunk in product(range(count(head)), grid.chunks()):
        try:
            whole = checksum(state.decode(files, f"frames/{name}/c.{number}{chunk.name}", grid, chunk), whole)
        except Damaged as damage:
            found.append(damage)
    if not found and whole != head.lane_progress.frames.sums.get(name, 0):
        return [Damaged(files.root, f"frames/{name}", "has a chunk that belongs elsewhere")]
    return found


def mend(files: Files, head: Head, damaged: set[str], replayed: Files) -> None:
    """Copy damaged frames from a replay of the campaign, if they then have the checksum that the head recorded."""
    for name, grid in grids(head.manifest).items():
        lost, whole = [], 0
        for number, chunk in product(range(count(head)), grid.chunks()):
            key = f"frames/{name}/c.{number}{chunk.name}"
            if is_lost := bool(damaged & {key, f"frames/{name}"}):
                lost.append(key)
            whole = checksum(state.decode(replayed if is_lost else files, key, grid, chunk), whole)
        for key in lost if whole == head.lane_progress.frames.sums.get(name, 0) else ():
            files.write(key, replayed.read(key).content or b"")


def append(files: Files, head: Head, frames: Sequence[Block], confirm: Callable[[], object]) -> Table:
    """In the order that `table.append` explains: note the generations, confirm, write on condition."""
    before = head.lane_progress.frames
    for contents in _batches(head, frames):
        while True:
            seen = files.see(contents)
            confirm()
            if files.swap(contents, seen):
                break
    sums = dict(before.sums)
    for frame in frames:
        sums |= {name: checksum(array.reshape(-1), sums.get(name, 0)) for name, array in frame.items()}
    return Table(before.rows + len(frames), sums)


def _batches(head: Head, frames: Sequence[Block]) -> Iterator[dict[str, bytes]]:
    batch, size, arrays = {}, 0, grids(head.manifest)
    for number, frame in enumerate(frames, start=count(head)):
        for name, grid in arrays.items():
            data = frame[name].reshape(-1).view(np.uint8)
            for chunk in grid.chunks():
                batch[f"frames/{name}/c.{number}{chunk.name}"] = state.encode(
                    grid, data[chunk.offset :][: chunk.size]
                )
                if (size := size + grid.chunk_bytes + 2**16) >= BATCH_BYTES:
                    yield batch
                    batch, size = {}, 0
    if batch:
        yield batch
