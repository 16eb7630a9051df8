"""A simulation's frames. Like records, they are written beyond the stated length, and count once the head says so."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Damaged, damage_among
from ..files import bundles
from ..files.base import File, Files, seal
from ..schema.entries import ParkedFrames, Table
from ..schema.head import Head
from ..schema.manifest import Manifest
from . import coordinates, frame_checksums, state
from .checksums import combine, combine_all
from .chunks import CHECKSUM_BYTES, ChunkGrid, array_node
from .frame_files import FrameFiles
from .table import Block, checksum

BYTES_AT_ONCE = 2**26
STEP_BYTES = 8


def grids(manifest: Manifest) -> dict[str, ChunkGrid]:
    return {name: state.grids(manifest, 1)[name] for name in manifest.extent.frames}


def count(head: Head) -> int:
    return head.lane_progress.frames.rows


def steps(manifest: Manifest, numbers: range) -> NDArray[np.int64]:
    """The steps after which these frames are taken. A fork numbers its own from 0."""
    every = manifest.extent.frame_every
    return (np.arange(numbers.start, numbers.stop, dtype=np.int64) + manifest.first_step // every + 1) * every


def arrays(head: Head) -> list[FrameFiles]:
    return [FrameFiles(head, name) for name in head.manifest.extent.frames]


def disk_bytes(head: Head, more: int) -> int:
    """What so many further frames take, with their steps and checksums."""
    batches = sum(-(-more // array.batch_size) * array.batch.disk_bytes for array in arrays(head))
    return batches + more * (STEP_BYTES + CHECKSUM_BYTES * len(arrays(head)))


def nodes(head: Head) -> dict[str, Any]:
    manifest = head.manifest
    linked = {"coordinates": coordinates.frame_step(manifest)} if manifest.has_frame_steps else {}
    return {
        array.name: array_node(
            array.frame.dtype,
            (count(head), *array.frame.shape),
            array.batch.chunk_shape,
            ("frame", *state.dimensions(manifest, array.name)),
            every=manifest.extent.frame_every,
            **linked,
        )
        for array in arrays(head)
    }


def checked(files: Files, array: FrameFiles, number: int, expected: int) -> Iterator[state.Bytes]:
    """The bytes of one frame, which must have the checksum that `frame_checksums.read` gives for it."""
    found = 0
    for data in array.read(files, number):
        found = checksum(data, found)
        yield data
    if found != expected:
        raise Damaged(files.root, array.prefix(number), "is not the frame that was committed")


def find_damage(files: Files, head: Head, name: str) -> list[Damaged]:
    found, unlisted, array = [], [], FrameFiles(head, name)
    try:
        sums = frame_checksums.read(files, head, name).tolist()
    except Damaged as damage:
        sums, unlisted = [], [damage]
    for first in range(0, count(head), array.batch_size):
        try:
            for number in range(first, min(first + array.batch_size, count(head))):
                pieces = checked(files, array, number, sums[number]) if sums else array.read(files, number)
                sum(1 for _ in pieces)
        except Damaged as damage:
            found += _damaged_chunks(files, array, first) or [damage]
    return found or unlisted


def _damaged_chunks(files: Files, array: FrameFiles, number: int) -> list[Damaged]:
    chunks = array.chunks(number)
    return damage_among(chunks, lambda key: state.decode(files, key, array.batch, chunks[key]))


def mend(files: Files, head: Head, damaged: set[str], replayed: Files) -> None:
    """Copy damaged frames from a replay of the campaign, if they then have the checksum that the head recorded."""
    for array in arrays(head):
        lost, whole, sizes = [], 0, array.shared_bytes(count(head))
        for first in range(0, count(head), array.batch_size):
            for key, chunk in array.chunks(first).items():
                if is_lost := bool(damaged & {key, array.prefix(first), f"frames/{array.name}"}):
                    lost.append(key)
                data = state.decode(replayed if is_lost else files, key, array.batch, chunk)
                whole = checksum(data[: sizes.get(key)], whole)
        for key in lost if whole == head.lane_progress.frames.sums.get(array.name, 0) else ():
            files.write(key, replayed.read(key).content or b"")


def append(
    files: Files, head: Head, frames: Sequence[Block], confirm: Callable[[], object]
) -> tuple[Table, bundles.Bundle]:
    """Write the files that are not there yet. Returns the table with these frames, and the files still to be written.

    Those have other bytes from a slice that never counted, and may be replaced only once the head has counted ours.
    No condition would stop a writer that froze before such a write, since on S3 a file regains its old generation with
    its old content. This way, a write that arrives hours late is either refused or holds the bytes that count.

    On S3 that goes for a batch that is partly filled too. On a disk, that is filled in place, as records are.
    """
    before, in_the_way = head.lane_progress.frames, {}
    in_place = {} if files.generations_repeat else _shared_bytes(head, before.rows)
    sizes = _shared_bytes(head, before.rows + len(frames))
    for contents in _few_at_a_time(_encoded(files, head, frames)):
        while True:
            seen = files.see(contents)
            confirm()
            free = {key: contents[key] for key in contents if seen[key].content is None or key in in_place}
            if files.swap(free, seen):
                break
        for key in contents.keys() - free.keys():
            if not _holds(seen[key], contents[key], sizes.get(key)):
                in_the_way[key] = np.frombuffer(contents[key], np.uint8)
    sums = dict(before.sums)
    for name, grid in grids(head.manifest).items() if frames else ():
        added = [checksum(frame[name].reshape(-1)) for frame in frames]
        frame_checksums.write(files, head, name, added)
        together = combine_all(np.array(added, np.uint32), grid.nbytes)
        sums[name] = combine(sums.get(name, 0), together, len(added) * grid.nbytes)
    return Table(before.rows + len(frames), sums), in_the_way


def unpark(files: Files, head: Head, parked: ParkedFrames, confirm: Callable[[], object]) -> None:
    """Write the files that `append` had to leave."""
    sizes = _shared_bytes(head, parked.table.rows)
    for key, content in bundles.read(files, parked.key).items():
        while not _holds((seen := files.see([key]))[key], content.tobytes(), sizes.get(key)):
            confirm()
            files.swap({key: content.tobytes()}, seen)


def _shared_bytes(head: Head, frames: int) -> dict[str, int]:
    return {key: size for array in arrays(head) for key, size in array.shared_bytes(frames).items()}


def _holds(file: File, content: bytes, size: int | None) -> bool:
    """Whether it begins with these frames. Then it is left alone, lest a late write take away frames that follow."""
    present = file.content or b""
    return len(present) == len(content) and present[:size] == content[:size] and seal(present[:-4]) == present


def _encoded(files: Files, head: Head, frames: Sequence[Block]) -> Iterator[tuple[str, bytes]]:
    """The files that these frames go in, with any earlier ones that share the first."""
    for array in arrays(head) if frames else ():
        start = count(head) - count(head) % array.batch_size
        rows = [data for number in range(start, count(head)) for data in array.read(files, number)]
        rows += [frame[array.name].reshape(-1).view(np.uint8) for frame in frames]
        for at in range(0, len(rows), array.batch_size):
            data = np.concatenate(rows[at : at + array.batch_size]) if array.batch_size > 1 else rows[at]
            for key, chunk in array.chunks(start + at).items():
                yield key, state.encode(array.batch, data[chunk.offset :][: chunk.size])


def _few_at_a_time(contents: Iterable[tuple[str, bytes]]) -> Iterator[dict[str, bytes]]:
    few, size = {}, 0
    for key, content in contents:
        few[key] = content
        if (size := size + len(content) + 2**16) >= BYTES_AT_ONCE:
            yield few
            few, size = {}, 0
    if few:
        yield few
