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
from .threads import WritingThreads

CHUNK_ROWS = 2**18
# Each thread writes a few chunks at once. With several threads, the disk never waits for encoding or for a sync.
WRITING_THREADS, CHUNKS_AT_ONCE = 4, 4
MARKS = f"{PRIVATE}/marks"

Block = Mapping[str, NDArray[Any]]
Pieces = Mapping[str, Sequence[NDArray[Any]]]  # Each column's values, from the start of a chunk on.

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


def encode_chunk(values: NDArray[Any], present: bytes = b"") -> bytes:
    """A chunk that begins with `values`, and goes on as the `present` one does, or else with zeros.

    It is sealed with one copy, since this bounds the rate of records.
    """
    padding = present[values.nbytes :].ljust((CHUNK_ROWS - len(values)) * values.itemsize, b"\0")
    crc = google_crc32c.extend(checksum(values), padding)
    return b"".join((values.view(np.uint8).data, padding, crc.to_bytes(4, "little")))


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
        grown = _threads.submit(_grown, table, rows, blocks, pieces)
        swaps = [_threads.submit(files.swap, marks, seen)]
        swaps += [_threads.submit(_swap_chunks, files, seen, group) for group in groups]
        try:
            if all(swap.result() for swap in swaps):
                return grown.result()
        finally:
            wait([swap for swap in swaps if not swap.cancel()])


def may_append_uncommitted(files: Files, blocks: Sequence[Block]) -> bool:
    """Whether these records can go straight to the table. See the third rule of `append`."""
    return not (blocks and files.generations_repeat)


def _grown(table: Table, rows: int, blocks: Sequence[Block], pieces: Pieces) -> Table:
    sums, tail_sums = {}, {}
    for column, values in pieces.items():
        sums[column], tail_sums[column] = table.sums.get(column, 0), 0
        for block in blocks:
            sums[column] = checksum(block[column], sums[column])
        before_tail = sum(map(len, values)) - rows % CHUNK_ROWS
        for piece in values:
            tail_sums[column] = checksum(piece[max(0, before_tail) :], tail_sums[column])
            before_tail -= len(piece)
    return Table(rows, sums, tail_sums)


def _swap_chunks(
    files: Files, seen: Mapping[str, File], chunks: Mapping[str, Sequence[NDArray[Any]]]
) -> bool:
    contents = {}
    for key, parts in chunks.items():
        values = np.concatenate(parts) if len(parts) > 1 else parts[0]
        present = _sound_content(files, key, seen[key]) if len(values) < CHUNK_ROWS else b""
        contents[key] = encode_chunk(values, present)
    return files.swap(contents, seen)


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
