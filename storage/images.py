"""The image of a whole program in a save: named streams of bytes, in sealed parts that only their owner may read."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .errors import Damaged
from .files.base import PRIVATE, Files, seal
from .schema.entries import SavedState

JOURNAL = f"{PRIVATE}/journal"  # What is needed to take the program's files back to a checkpoint.
PROGRAM = f"{PRIVATE}/program"  # The executable, if Slicewise built it.
INPUTS = f"{PRIVATE}/program-inputs"  # The files and variables that it read, once it has ended.
PART_BYTES = 2**24
THREADS = 8


def index_key(saved: SavedState) -> str:
    return f"{saved.key}/image"


def write(files: Files, saved: SavedState, about: Any, streams: Mapping[str, Iterable[Any]]) -> None:
    """`about` is JSON. A piece of a stream need stay valid only until the next is asked for."""
    counts, writes = dict.fromkeys(streams, 0), deque[Future[None]]()
    files.make_folders([saved.key])
    with ThreadPoolExecutor(THREADS) as threads:
        for name, pieces in streams.items():
            for part in _parts(pieces):
                writes.append(threads.submit(_write, files, _part_key(saved, name, counts[name]), part))
                counts[name] += 1
                if len(writes) > THREADS:
                    writes.popleft().result()
    for one in writes:
        one.result()
    _write(files, index_key(saved), json.dumps({"about": about, "parts": counts}).encode())


def read(files: Files, saved: SavedState) -> tuple[Any, dict[str, Iterator[bytes]]]:
    """What `write` was given. A stream raises `Damaged` when it comes to the damage."""
    index = json.loads(files.unseal(index_key(saved)))
    keys = {name: [_part_key(saved, name, n) for n in range(count)] for name, count in index["parts"].items()}
    return index["about"], {name: _read_ahead(files, own) for name, own in keys.items()}


def write_inputs(files: Files, record: Any) -> None:
    _write(files, INPUTS, json.dumps(record).encode())


def read_inputs(files: Files) -> Any:
    try:
        return json.loads(files.unseal(INPUTS))
    except Damaged as damage:
        remedy = (
            "The results are whole, but nothing shows any more which files and variables they came from. Restore "
            "that file from a backup, or run the program in a new store."
        )
        raise Damaged(files.root, INPUTS, damage.problem, remedy) from None


def part_keys(files: Files, saved: SavedState) -> list[str]:
    counts = json.loads(files.unseal(index_key(saved)))["parts"]
    return [_part_key(saved, name, number) for name, count in counts.items() for number in range(count)]


def _part_key(saved: SavedState, name: str, number: int) -> str:
    return f"{saved.key}/{name}-{number}"


def _write(files: Files, key: str, content: bytes) -> None:
    files.write_copy(key, seal(content), ())


def _parts(pieces: Iterable[Any]) -> Iterator[bytes]:
    held, size = list[bytes](), 0
    for piece in pieces:
        rest = memoryview(piece).cast("B") if len(piece) else memoryview(b"")
        while rest:
            held.append(bytes(rest[: PART_BYTES - size]))
            rest, size = rest[len(held[-1]) :], size + len(held[-1])
            if size == PART_BYTES:
                yield b"".join(held)
                held, size = [], 0
    if held:
        yield b"".join(held)


def _read_ahead(files: Files, keys: Iterable[str]) -> Iterator[bytes]:
    reads = deque[Future[bytes]]()
    with ThreadPoolExecutor(THREADS) as threads:
        for key in keys:
            reads.append(threads.submit(files.unseal, key))
            if len(reads) > THREADS:
                yield reads.popleft().result()
        while reads:
            yield reads.popleft().result()
