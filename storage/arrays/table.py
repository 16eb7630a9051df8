"""The table of records: one Zarr array for each column, which grows at its end.

Rows are written in place, beyond the length that the head and the public arrays state, and count only
once the head says so. Beside each chunk a *mark* tells from which item it could be computed again:
where there is state, that is the very first.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..errors import Damaged
from ..files.base import PRIVATE, File, Files, seal
from ..schema.entries import Table
from ..schema.head import Head
from ..threads import WritingThreads
from .checksums import combine

CHUNK_ROWS = 2**18
# Each thread writes a few chunks at once. With several threads, the disk never waits for encoding or for a sync.
WRITING_THREADS, CHUNKS_AT_ONCE = 8, 2
MARKS = f"{PRIVATE}/marks"

Block = Mapping[str, NDArray[Any]]

# They outlive a commit, since malloc gives each new thread another arena, and keeps what that has used.
_threads = WritingThreads(WRITING_THREADS)


class Mark(NamedTuple):
    """The items before the one at this index emitted exactly this many rows."""

    item: int
    row: int


def chunk_key(column: str, chunk: int) -> str:
    return f"records/{column}/c.{chunk}"


def mark_key(chunk: int) -> str:
    return f"{MARKS}/{chunk}"


def chunk_count(rows: int) -> int:
    return -(-rows // CHUNK_ROWS)


def encode_chunk(values: bytes, itemsize: int, present: bytes = b"") -> bytes:
    """A chunk that begins with `values`, and goes on as the `present` one does, or else with zeros."""
    return seal(values + present[len(values) :].ljust(CHUNK_ROWS * itemsize - len(values), b"\0"))


def encode_mark(mark: Mark) -> bytes:
    return seal(json.dumps(mark).encode())


def read_mark(files: Files, chunk: int) -> Mark:
    return Mark(*json.loads(files.unseal(mark_key(chunk))))


def checksum(values: NDArray[Any], before: int = 0) -> int:
    return google_crc32c.extend(before, values.view(np.uint8))  # pyright: ignore[reportArgumentType]


def read_chunk(files: Files, head: Head, column: str, chunk: int, file: File | None = None) -> NDArray[Any]:
    """The chunk's valid rows."""
    key, rows = chunk_key(column, chunk), head.table.rows - chunk * CHUNK_ROWS
    values = np.frombuffer(files.unseal(key, file), head.manifest.columns[column])[:rows]
    if rows < CHUNK_ROWS and checksum(values) != head.table.tail_sums[column]:
        raise Damaged(files.root, key, "is not the version that the last checkpoint wrote")
    return values


def read_column(files: Files, head: Head, column: str) -> Iterator[NDArray[Any]]:
    whole = 0
    for chunk in range(chunk_count(head.table.rows)):
        values = read_chunk(files, head, column, chunk)
        whole = checksum(values, whole)
        yield values
    if whole != head.table.sums.get(column, 0):
        raise Damaged(files.root, f"records/{column}", "has a chunk that belongs elsewhere")


def check_tail(files: Files, head: Head) -> None:
    if head.table.rows % CHUNK_ROWS:
        for column in head.manifest.columns:
            read_chunk(files, head, column, head.table.rows // CHUNK_ROWS)


def append(files: Files, head: Head, blocks: Sequence[Block], confirm: Callable[[], object]) -> Table:
    """Write the records of the slice that starts at the frontier, and return the table with them in it.

    The head's fence does not cover these files. Three rules keep a write from removing rows that a head counts:

    1. Note the generations, `confirm` that the rows are still ours to write, and write on condition. A writer that
       froze after confirming then loses to its successor.
    2. Change only our own rows. Another writer may have taken in more parked slices than we have, and be about to
       count the rows that it wrote beyond ours.
    3. Where a generation can come back, the first rule fails. There the caller commits the rows to a file of their
       own first (see `may_append_uncommitted`), so that even a late write holds the rows that count.
    """
    table, columns = head.table, head.manifest.columns
    rows = table.rows + sum(len(next(iter(block.values()))) for block in blocks)
    if rows == table.rows:
        return table
    chunks = range(table.rows // CHUNK_ROWS, chunk_count(rows))
    mark = Mark(head.frontier, table.rows) if head.manifest.has_independent_items else Mark(0, 0)
    marks = {mark_key(c): encode_mark(mark) for c in chunks if c * CHUNK_ROWS >= table.rows}
    while True:
        seen = files.see([*marks, *(chunk_key(column, chunk) for column in columns for chunk in chunks)])
        confirm()
        pieces = {}
        for column in columns:
            kept = []
            if table.rows % CHUNK_ROWS:
                kept.append(read_chunk(files, head, column, chunks[0], seen[chunk_key(column, chunks[0])]))
            pieces[column] = [*kept, *(block[column] for block in blocks)]
        waiting = [
            (chunk_key(column, chunk), parts)
            for column in columns
            for chunk, parts in zip(chunks, _by_chunk(pieces[column]), strict=True)
        ]
        groups = [dict(waiting[n : n + CHUNKS_AT_ONCE]) for n in range(0, len(waiting), CHUNKS_AT_ONCE)]
        sums: dict[str, int] = {}
        swaps = [_threads.submit(files.swap, marks, seen)]
        swaps += [_threads.submit(_swap_chunks, files, seen, group, sums) for group in groups]
        try:
            if all(swap.result() for swap in swaps):
                return _grown(head, rows, sums)
        finally:
            wait([swap for swap in swaps if not swap.cancel()])


def may_append_uncommitted(files: Files, blocks: Sequence[Block]) -> bool:
    """Whether these records can go straight to the table. See the third rule of `append`."""
    return not (blocks and files.generations_repeat)


def _swap_chunks(
    files: Files,
    seen: Mapping[str, File],
    chunks: Mapping[str, Sequence[NDArray[Any]]],
    sums: dict[str, int],
) -> bool:
    """Also puts the checksum of each chunk's rows in `sums`."""
    contents = {}
    for key, parts in chunks.items():
        # The GIL bounds the rate of records, and google_crc32c releases it for bytes but not for arrays.
        values = b"".join(part.view(np.uint8).data for part in parts)
        present = _sound_content(files, key, seen[key]) if sum(map(len, parts)) < CHUNK_ROWS else b""
        contents[key] = encode_chunk(values, parts[0].itemsize, present)
        sums[key] = google_crc32c.value(values)
    return files.swap(contents, seen)


def _grown(head: Head, rows: int, chunk_sums: Mapping[str, int]) -> Table:
    """The columns' checksums follow from the chunks', without another pass over the rows."""
    table, sums, tail_sums = head.table, {}, {}
    for column, dtype in head.manifest.columns.items():
        # The first chunk's checksum includes the old tail. A CRC is linear, so XOR takes that out.
        whole = table.sums.get(column, 0) ^ (table.tail_sums[column] if table.rows % CHUNK_ROWS else 0)
        for chunk in range(table.rows // CHUNK_ROWS, chunk_count(rows)):
            added = min(rows, (chunk + 1) * CHUNK_ROWS) - max(table.rows, chunk * CHUNK_ROWS)
            whole = combine(whole, chunk_sums[chunk_key(column, chunk)], added * np.dtype(dtype).itemsize)
        sums[column] = whole
        tail_sums[column] = chunk_sums[chunk_key(column, rows // CHUNK_ROWS)] if rows % CHUNK_ROWS else 0
    return Table(rows, sums, tail_sums)


def _sound_content(files: Files, key: str, file: File) -> bytes:
    try:
        return files.unseal(key, file)
    except Damaged:
        return b""


def _by_chunk(pieces: Sequence[NDArray[Any]]) -> Iterator[list[NDArray[Any]]]:
    """The parts of `pieces` that make up each chunk."""
    parts, room = [], CHUNK_ROWS
    for piece in pieces:
        while len(piece) >= room:
            yield [*parts, piece[:room]]
            piece, parts, room = piece[room:], [], CHUNK_ROWS
        if len(piece):
            parts.append(piece)
            room -= len(piece)
    if parts:
        yield parts
