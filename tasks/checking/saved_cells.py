"""Single cells of a simulation's saved state, which may be far larger than memory."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...storage.arrays import state
from ...storage.files.base import Files
from ...storage.schema.entries import SavedState
from ...storage.schema.manifest import Manifest

KEPT_CHUNKS = 64


class SavedCells:
    def __init__(self, files: Files, manifest: Manifest, saved: SavedState) -> None:
        self._files, self._manifest, self._saved = files, manifest, saved
        self._grids = state.grids(manifest, 1)
        self._chunk_shapes = {name: grid.chunk_shape for name, grid in self._grids.items()}
        self._chunk = lru_cache(KEPT_CHUNKS)(self._read_chunk)

    def read(self, name: str, cell: tuple[int, ...]) -> Any:
        places, within = zip(*map(divmod, cell, self._chunk_shapes[name]), strict=True)
        return self._chunk(name, places)[within]

    def _read_chunk(self, name: str, places: tuple[int, ...]) -> NDArray[Any]:
        grid = self._grids[name]
        places += (0,) * (len(grid.shape) - len(places))  # The bytes of a struct are a last axis.
        content = self._files.unseal(f"{self._saved.key}/{name}/c.{'.'.join(map(str, places))}")
        return state.typed(self._manifest, name, np.frombuffer(content, grid.dtype).reshape(grid.chunk_shape))
