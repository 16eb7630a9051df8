"""The table of records: one Zarr array for each column, which grows at its end.

Rows are written in place, beyond the length that the head and the public arrays state, and count only
once the head says so. Beside each chunk a *mark* tells from which item it could be computed again:
where there is state, that is the very first.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from ..errors import Damaged
from ..files.base import PRIVATE, File, Files, seal
from ..schema.entries import Table
from ..schema.head import Head

CHUNK_ROWS = 2**18
CHUNKS_AT_ONCE = 16
MARKS = f"{PRIVATE}/marks"

Block = Mapping[str, NDArray[Any]]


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
        fills, sums, tail_sums = {}, {}, {}
        for column in columns:
            kept = []
            if table.rows % CHUNK_ROWS:
                kept.append(read_chunk(files, head, column, chunks[0], seen[chunk_key(column, chunks[0])]))
            fresh, sums[column] = [block[column] for block in blocks], table.sums.get(column, 0)
            for values in fresh:
                sums[column] = checksum(values, sums[column])
            for chunk, values in zip(chunks, _in_chunks([*kept, *fresh]), strict=True):
                fills[chunk_key(column, chunk)] = values
                tail_sums[column] = checksum(values) if len(values) < CHUNK_ROWS else 0
        if all(files.swap(contents, seen) for contents in _encoded(files, marks, fills, seen)):
            return Table(rows, sums, tail_sums)


def may_append_uncommitted(files: Files, blocks: Sequence[Block]) -> bool:
    """Whether these records can go straight to the table. See the third rule of `append`."""
    return not (blocks and files.generations_repeat)


def _encoded(
    files: Files, marks: Mapping[str, bytes], fills: Block, seen: Mapping[str, File]
) -> Iterator[dict[str, bytes]]:
    """The files to write, a few at a time, since each is copied twice on its way."""
    contents = dict(marks)
    for count, (key, values) in enumerate(fills.items(), start=1):
        present = _sound_content(files, key, seen[key]) if len(values) < CHUNK_ROWS else b""
        contents[key] = encode_chunk(values, present)
        if count % CHUNKS_AT_ONCE == 0 or count == len(fills):
            yield contents
            contents = {}


def _sound_content(files: Files, key: str, file: File) -> bytes:
    try:
        return files.unseal(key, file)
    except Damaged:
        return b""


def _in_chunks(pieces: Sequence[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    """Only a chunk that spans several pieces is copied."""
    waiting, room = [], CHUNK_ROWS
    for piece in pieces:
        while len(piece) >= room:
            yield np.concatenate([*waiting, piece[:room]]) if waiting else piece[:room]
            piece, waiting, room = piece[room:], [], CHUNK_ROWS
        if len(piece):
            waiting.append(piece)
            room -= len(piece)
    if waiting:
        yield np.concatenate(waiting)
