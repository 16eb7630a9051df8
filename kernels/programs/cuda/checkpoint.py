"""A checkpoint's stream: the state as JSON, the arrays of paused threads and of text, then each device's memory."""

import io
import struct
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...launching.backends.machine import ProgramMachine, Rectangle
from ..process import PieceReader
from .memory import RESERVE

PIECE = 2**24
_SIZE = struct.Struct("<Q")

Arrays = Mapping[str, NDArray[Any]]
Spans = Sequence[tuple[int, int]]


def sized(data: Any) -> list[Any]:
    return [_SIZE.pack(len(data)), data]


def packed_arrays(arrays: Arrays) -> list[Any]:
    file = io.BytesIO()
    np.savez(file, **arrays)  # pyright: ignore[reportArgumentType]
    return sized(file.getbuffer())


class MemoryCopy:
    """Of one device's memory. It stays on the device while there is room, and any thread may read it."""

    def __init__(self, machine: ProgramMachine, spans: Spans) -> None:
        self._machine, self._lock = machine, threading.Lock()
        self._size = sum(size for _, size in spans)
        has_room = 0 < self._size < machine.memory()[0] - 4 * RESERVE
        self._on_host = None if has_room else np.empty(self._size, np.uint8)
        self._address = at = (
            machine.allocate(self._size) if self._on_host is None else self._on_host.ctypes.data
        )
        for start, size in spans:
            machine.copy(Rectangle(at, start, size))
            at += size

    @property
    def size_on_device(self) -> int:
        return self._size if self._on_host is None else 0

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        for at in range(0, self._size, PIECE):
            with self._lock:
                size = min(PIECE, self._size - at)
                piece = self._read(at, size) if self._on_host is None else self._on_host[at : at + size]
            if len(piece) != size:
                raise RuntimeError(
                    "A checkpoint was read after the next one was taken, or its server closed."
                )
            yield piece

    def leave_device(self, is_needed: bool = True) -> None:
        with self._lock:
            if self._on_host is None:
                self._on_host = self._read(0, self._size if is_needed else 0)
                self._machine.select()
                self._machine.free(self._address)

    def _read(self, at: int, size: int) -> NDArray[np.uint8]:
        piece = np.empty(size, np.uint8)
        if size:
            self._machine.copy(Rectangle(piece.ctypes.data, self._address + at, size))
        return piece


class SavedPieces:
    def __init__(self, head: Sequence[Any], copies: Sequence[MemoryCopy]) -> None:
        self._head, self._copies = head, copies

    def __iter__(self) -> Iterator[Any]:
        for part in (self._head, *self._copies):
            yield from part


class CheckpointReader(PieceReader):
    def sized(self) -> bytes:
        (size,) = _SIZE.unpack(self.read(_SIZE.size))
        return self.read(size)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return dict(np.load(io.BytesIO(self.sized())))

    def to_device(self, machine: ProgramMachine, spans: Spans) -> None:
        for start, size in spans:
            for part in self.take(size):
                machine.copy(Rectangle(start, np.frombuffer(part, np.uint8).ctypes.data, len(part)))
                start += len(part)
