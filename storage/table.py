"""The table of records: one Zarr array for each column, which grows at its end.

Rows are written in place, beyond the length that the head and the public face state, and count only
once the head says so. Beside each chunk a *mark* tells from which item it could be computed again:
where there is state, that is the very first.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from .errors import Damaged
from .files import PRIVATE, File, Files, seal
from .head import Head, Table

CHUNK_ROWS = 2**18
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


def encode_chunk(values: NDArray[Any]) -> bytes:
    return seal(values.tobytes().ljust(CHUNK_ROWS * values.itemsize, b"\0"))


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

    The head's fence does not cover these files, so the order is: note their generations, `confirm` that the
    slice is still ours, write on condition. A writer that froze after confirming then loses to its successor.
    """
    table, columns = head.table, head.manifest.columns
    rows = table.rows + sum(len(next(iter(block.values()))) for block in blocks)
    if rows == table.rows:
        return table
    chunks = range(table.rows // CHUNK_ROWS, chunk_count(rows))
    marks = {
        mark_key(c): encode_mark(Mark(0, 0) if head.carried else Mark(head.frontier, table.rows))
        for c in chunks
        if c * CHUNK_ROWS >= table.rows
    }
    while True:
        seen = files.see([*marks, *(chunk_key(column, chunk) for column in columns for chunk in chunks)])
        confirm()
        contents, sums, tail_sums = dict(marks), {}, {}
        for column in columns:
            kept = []
            if table.rows % CHUNK_ROWS:
                kept.append(read_chunk(files, head, column, chunks[0], seen[chunk_key(column, chunks[0])]))
            values = np.concatenate([*kept, *(block[column] for block in blocks)])
            sums[column] = checksum(values[table.rows % CHUNK_ROWS :], table.sums.get(column, 0))
            tail_sums[column] = checksum(values[len(values) - rows % CHUNK_ROWS :])
            for n, chunk in enumerate(chunks):
                contents[chunk_key(column, chunk)] = encode_chunk(
                    values[n * CHUNK_ROWS : (n + 1) * CHUNK_ROWS]
                )
        if files.swap(contents, seen):
            return Table(rows, sums, tail_sums)
