"""Which files hold an array's frames. A large frame has several, and small ones share one: they are a *batch*."""

from collections.abc import Iterator

from ..files.base import Files
from ..schema.head import Head
from . import state
from .chunks import Chunk, ChunkGrid

# A disk gives each file whole blocks. The last batch is written again at each checkpoint, so it should be small too.
BATCH_BYTES = 2**16


class FrameFiles:
    def __init__(self, head: Head, name: str) -> None:
        self.name, self.frame = name, state.grids(head.manifest, 1)[name]
        self.batch_size = max(1, BATCH_BYTES // self.frame.nbytes) if head.batches_frames else 1
        self.batch = ChunkGrid(self.frame.dtype, (self.batch_size, *self.frame.shape))
        self._chunks = {chunk.name.removeprefix(".0"): chunk for chunk in self.batch.chunks()}
        self._last_read: dict[str, state.Bytes] = {}

    def prefix(self, number: int) -> str:
        """What the keys of the files with this frame begin with."""
        return f"frames/{self.name}/c.{number // self.batch_size}"

    def chunks(self, number: int) -> dict[str, Chunk]:
        """Those of the batch with this frame, by key."""
        return {self.prefix(number) + ending: chunk for ending, chunk in self._chunks.items()}

    def shared_bytes(self, count: int) -> dict[str, int]:
        """The file in which so many frames end, if more belong in it, with how many of its bytes they fill."""
        filled = count % self.batch_size * self.frame.nbytes
        return dict.fromkeys(self.chunks(count), filled) if filled else {}

    def read(self, files: Files, number: int) -> Iterator[state.Bytes]:
        """The bytes of one frame, in pieces. Reading its neighbours next costs nothing more."""
        for key, chunk in self.chunks(number).items():
            if (data := self._last_read.get(key)) is None:
                data = state.decode(files, key, self.batch, chunk)
                self._last_read = {key: data} if self.batch_size > 1 else {}
            yield data[number % self.batch_size * self.frame.nbytes :][: self.frame.nbytes]
