"""The worker's part in checkpoints: moves state and maps to and from the device, a chunk at a time."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...kernels.backends.base import Backend
from ...kernels.device.wrapper import Stepping
from ...kernels.interpreter import users_traceback
from ...storage.arrays import maps, state
from ...storage.arrays.chunks import CHUNK_BYTES, Chunk
from ...storage.store import HEAD, Store
from .messages import Addition, Load, Save, Saved, Setup

WRITERS = 8


class Keeper:
    def __init__(self, backend: Backend, setup: Setup, source: Callable[[], Any]) -> None:
        self._memory, self._kernel = backend.memory, backend.program.kernel
        self._files, self._manifest = Store(setup.store).files, setup.manifest
        self._bound = source() if setup.has_check else None
        self._writers = ThreadPoolExecutor(WRITERS)
        # Importing TensorStore and pinning memory would each stall the launches during the first checkpoint.
        self._files.see([HEAD])
        together, largest = threading.Barrier(WRITERS), min(CHUNK_BYTES, self._kernel.memory_bytes)
        list(
            self._writers.map(lambda _: (together.wait(), self._memory.read_copy(0, largest)), range(WRITERS))
        )
        self.is_free = threading.Event()  # The last copy is no longer needed.
        self.is_free.set()

    @property
    def _stepping(self) -> Stepping:
        assert self._kernel.stepping
        return self._kernel.stepping

    def load(self, order: Load, alive: Callable[[], object]) -> None:
        self._memory.clear()
        for saved, part in order.sources:
            for name, variable in self._stepping.state.items():
                first = self._stepping.offsets[name] + (part.start - order.lanes.start) * variable.nbytes
                for offset, data in state.read(self._files, self._manifest, saved, name, part):
                    self._memory.write(first + offset, data)
                    alive()

    def copy(self) -> None:
        self.is_free.wait()
        self.is_free.clear()
        self._memory.copy()

    def save(self, order: Save, send: Callable[[Addition], object]) -> Saved:
        """This runs beside the next job."""
        saved = order.saved
        complaint = self._complaint(saved.lanes.size) if saved else ""
        if not complaint and (not saved or saved.key):
            try:
                if saved:
                    state.write(self._files, self._manifest, saved, self._read, self._writers)
            except OSError as error:
                return Saved(error=error)  # The copy stays, for the next try.
            for key, piece in maps.pieces(self._manifest).items():
                if (cells := self._writers.submit(self._cells, piece).result()).any():
                    send(Addition(key, cells))
        self.is_free.set()
        return Saved(complaint)

    def _cells(self, piece: maps.Piece) -> maps.Cells:
        offset = self._kernel.maps[piece.name].offset + piece.chunk.offset
        return self._memory.read_copy(offset, piece.chunk.size).view(np.int64).copy()

    def _read(self, name: str, chunk: Chunk) -> state.Bytes:
        return self._memory.read_copy(self._stepping.offsets[name] + chunk.offset, chunk.size)

    def _complaint(self, lanes: int) -> str:
        if not self._bound:
            return ""
        grids = {n: grid for n, grid in state.grids(self._manifest, lanes).items() if not n.startswith("_")}
        arrays = {name: np.empty(grid.shape, grid.dtype) for name, grid in grids.items()}
        for name, grid in grids.items():
            for chunk in grid.chunks():
                arrays[name].reshape(-1).view(np.uint8)[chunk.offset :][: chunk.size] = self._read(
                    name, chunk
                )
        try:
            verdict = self._bound.workload.check(SimpleNamespace(**arrays), self._bound.p)  # pyright: ignore
            return "" if verdict is None or np.all(verdict) else "the workload's check of the state is false"
        except Exception as error:
            return f"the workload's check of the state raised an exception:\n{users_traceback(error)}"
