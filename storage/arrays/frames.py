"""A simulation's frames. Like records, they are written beyond the stated length, and count once the head says so."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Damaged
from ..files.base import Files
from ..schema.entries import ParkedFrames, Table
from ..schema.head import Head
from ..schema.manifest import Manifest
from . import bundles, coordinates, frame_checksums, state
from .checksums import combine, combine_all
from .chunks import ChunkGrid, array_node
from .frame_checksums import frame_key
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


def chunks(files: Files, head: Head, name: str, number: int, expected: int) -> Iterator[state.Bytes]:
    """The bytes of one frame, which must have the checksum that `frame_checksums.read` gives for it."""
    grid, key, found = grids(head.manifest)[name], frame_key(name, number), 0
    for chunk in grid.chunks():
        data = state.decode(files, key + chunk.name, grid, chunk)
        found = checksum(data, found)
        yield data
    if found != expected:
        raise _other_frame(files, key)


def find_damage(files: Files, head: Head, name: str) -> list[Damaged]:
    found, unlisted, grid = [], [], grids(head.manifest)[name]
    try:
        sums = frame_checksums.read(files, head, name).tolist()
    except Damaged as damage:
        sums, unlisted = [None] * count(head), [damage]
    for number, expected in enumerate(sums):
        key, whole, sound = frame_key(name, number), 0, len(found)
        for chunk in grid.chunks():
            try:
                whole = checksum(state.decode(files, key + chunk.name, grid, chunk), whole)
            except Damaged as damage:
                found.append(damage)
        if len(found) == sound and expected not in (None, whole):
            found.append(_other_frame(files, key))
    return found or unlisted


def _other_frame(files: Files, key: str) -> Damaged:
    return Damaged(files.root, key, "is not the frame that was committed")


def mend(files: Files, head: Head, damaged: set[str], replayed: Files) -> None:
    """Copy damaged frames from a replay of the campaign, if they then have the checksum that the head recorded."""
    for name, grid in grids(head.manifest).items():
        lost, whole = [], 0
        for number, chunk in product(range(count(head)), grid.chunks()):
            key = frame_key(name, number) + chunk.name
            if is_lost := bool(damaged & {key, frame_key(name, number), f"frames/{name}"}):
                lost.append(key)
            whole = checksum(state.decode(replayed if is_lost else files, key, grid, chunk), whole)
        for key in lost if whole == head.lane_progress.frames.sums.get(name, 0) else ():
            files.write(key, replayed.read(key).content or b"")


def append(
    files: Files, head: Head, frames: Sequence[Block], confirm: Callable[[], object]
) -> tuple[Table, bundles.Bundle]:
    """Write the files that are not there yet. Returns the table with these frames, and the files still to be written.

    Those have other bytes from a slice that never counted, and may be replaced only once the head has counted ours.
    No condition would stop a writer that froze before such a write, since on S3 a file regains its old generation with
    its old content. This way, a write that arrives hours late is either refused or holds the bytes that count.
    """
    before, in_the_way = head.lane_progress.frames, {}
    for contents in _batches(head, frames):
        while True:
            seen = files.see(contents)
            confirm()
            if files.swap({key: contents[key] for key in contents if seen[key].content is None}, seen):
                break
        differing = [key for key in contents if seen[key].content not in (None, contents[key])]
        in_the_way |= {key: np.frombuffer(contents[key], np.uint8) for key in differing}
    sums = dict(before.sums)
    for name, grid in grids(head.manifest).items() if frames else ():
        added = [checksum(frame[name].reshape(-1)) for frame in frames]
        frame_checksums.write(files, head, name, added)
        together = combine_all(np.array(added, np.uint32), grid.nbytes)
        sums[name] = combine(sums.get(name, 0), together, len(added) * grid.nbytes)
    return Table(before.rows + len(frames), sums), in_the_way


def unpark(files: Files, parked: ParkedFrames, confirm: Callable[[], object]) -> None:
    """Write the files that `append` had to leave."""
    for key, content in bundles.read(files, parked.key).items():
        while (seen := files.see([key]))[key].content != content.tobytes():
            confirm()
            files.swap({key: content.tobytes()}, seen)


def _batches(head: Head, frames: Sequence[Block]) -> Iterator[dict[str, bytes]]:
    batch, size, arrays = {}, 0, grids(head.manifest)
    for number, frame in enumerate(frames, start=count(head)):
        for name, grid in arrays.items():
            data = frame[name].reshape(-1).view(np.uint8)
            for chunk in grid.chunks():
                batch[frame_key(name, number) + chunk.name] = state.encode(
                    grid, data[chunk.offset :][: chunk.size]
                )
                if (size := size + grid.chunk_bytes + 2**16) >= BATCH_BYTES:
                    yield batch
                    batch, size = {}, 0
    if batch:
        yield batch
