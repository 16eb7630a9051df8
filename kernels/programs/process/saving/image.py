"""An image, and the format of its stream: a description, the loader, then runs of pages without those that are zero."""

import json
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..native.layout import PAGE

Json = dict[str, Any]
# Where pages belong. A number from 0 up is the descriptor of a file that has no name.
PRIVATE, SHARED, END = -1, -2, -3
CHUNK = 16 << 20
_SIZES, _RUN = struct.Struct("QQ"), struct.Struct("qQQ")


class Image(NamedTuple):
    """A saved process. To restore one, give back its `about` and its bytes, in pieces of any size."""

    about: Json
    pieces: Iterable[Any]  # Those of `Process.save` are a copy, and can be read more than once.
    # Syncs the program's files and the journal, as of this image.
    make_durable: Callable[[], None] = lambda: None


def runs_of(flags: np.ndarray) -> list[list[int]]:
    """The start and end of each run of true values."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


class ImageWriter:
    def __init__(self) -> None:
        self._pieces: list[Any] = []

    def add(self, space: int, start: int, data: Any) -> None:
        """Keeps `data` itself where it can, so the caller must not change it."""
        flat = np.frombuffer(data, np.uint8)
        if flat.size % PAGE:
            flat = np.pad(flat, (0, -flat.size % PAGE))
        pages = flat.view(np.uint64).reshape(-1, PAGE // 8)
        is_used = np.bitwise_or.reduce(pages, axis=1) != 0
        if is_used.any():
            self._pieces.append(_RUN.pack(space, start, len(pages)) + np.packbits(is_used).tobytes())
            self._pieces.append((pages if is_used.all() else pages[is_used]).reshape(-1).view(np.uint8))

    def finish(self, description: Json, loader: bytes) -> list[Any]:
        text = json.dumps(description).encode()
        return [_SIZES.pack(len(text), len(loader)), text, loader, *self._pieces, _RUN.pack(END, 0, 0)]


class PieceReader:
    """Reads a stream that comes in pieces of any size."""

    def __init__(self, pieces: Iterable[Any]) -> None:
        self._pieces = (memoryview(piece).cast("B") for piece in pieces if len(piece))
        self._rest = memoryview(b"")

    def take(self, size: int) -> Iterator[memoryview]:
        """The next so many bytes, with no copy."""
        while size:
            self._rest = self._rest or next(self._pieces, self._rest)
            if not self._rest:
                raise EOFError("The program's image ends too soon.")
            part, self._rest = self._rest[:size], self._rest[size:]
            size -= len(part)
            yield part

    def read(self, size: int) -> bytes:
        return b"".join(map(bytes, self.take(size)))


class ImageReader(PieceReader):
    def __init__(self, image: Image) -> None:
        super().__init__(image.pieces)
        text_size, loader_size = _SIZES.unpack(self.read(_SIZES.size))
        self.description: Json = json.loads(self.read(text_size))
        self.loader = self.read(loader_size)

    def contents(self) -> Iterator[tuple[int, int, memoryview]]:
        """Each part's space, its address or offset there, and its bytes."""
        while True:
            space, start, count = _RUN.unpack(self.read(_RUN.size))
            if space == END:
                return
            is_used = np.unpackbits(np.frombuffer(self.read((count + 7) // 8), np.uint8)).view(bool)
            for first, last in runs_of(is_used):
                at = start + first * PAGE
                for part in self.take((last - first) * PAGE):
                    yield space, at, part
                    at += len(part)
