"""The worker's part in checkpoints: moves state and maps to and from the device, a chunk at a time."""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from ...kernels.declaration.workload import Bound
from ...kernels.errors import users_traceback
from ...kernels.launching.backends.base import Backend
from ...kernels.launching.base import Launcher, Snapshot
from ...kernels.python.device.spec import KernelSpec
from ...storage.arrays import maps, state
from ...storage.arrays.chunks import CHUNK_BYTES, Chunk
from ...storage.files import bundles
from ...storage.store import HEAD, Store
from .messages import Addition, Load, Save, SaveResult, Saving, Setup

WRITING_THREADS = 8

Read = Callable[[str, Chunk], state.Bytes]


class Checkpointer:
    def __init__(
        self, backend: Backend, kernel: KernelSpec, launcher: Launcher, setup: Setup, bound: Bound
    ) -> None:
        self._backend, self._kernel, self._bound = backend, kernel, bound
        self._launcher, self._snapshot = launcher, Snapshot()
        self._files, self._manifest = Store(setup.store).files, setup.recipe.manifest
        self._writers = ThreadPoolExecutor(WRITING_THREADS)
        # Importing TensorStore and pinning memory would each stall the launches during the first checkpoint.
        self._files.see([HEAD])
        together, largest = threading.Barrier(WRITING_THREADS), min(CHUNK_BYTES, self._kernel.memory_bytes)

        def pin(_: int) -> None:
            together.wait()
            backend.memory.read_copy(0, largest)

        list(self._writers.map(pin, range(WRITING_THREADS if largest else 0)))
        self.is_free = threading.Event()  # The last copy is no longer needed.
        self.is_free.set()

    def load(self, order: Load, alive: Callable[[], object]) -> None:
        if self._kernel.memory_bytes:
            self._backend.memory.clear()
        for saved, part in order.sources:
            for name, variable in self._kernel.state.items():
                first = self._kernel.offsets[name] + (part.start - order.lanes.start) * variable.nbytes
                for offset, data in state.read(self._files, self._manifest, saved, name, part):
                    self._backend.memory.write(first + offset, data)
                    alive()
        saves = [
            saved for saved, _ in order.sources if order.is_midstep or self._manifest.extent.has_kernel_passes
        ]
        self._launcher.restore(bundles.read(self._files, state.kernels_key(saves[0])) if saves else {})

    def copy(self) -> None:
        self.is_free.wait()
        self._snapshot = self._launcher.snapshot()
        if self._snapshot or self._kernel.memory_bytes:
            self.is_free.clear()
        if self._kernel.memory_bytes:
            self._backend.memory.copy()

    def save(self, order: Save, send: Callable[[Addition | Saving], object]) -> SaveResult:
        """This runs beside the next job."""
        saved, read = order.saved, partial(self._read, send)
        digest = self._digest(saved.lanes.size, read) if order.digest else ""
        if not (complaint := self._complaint(saved.lanes.size, send) if order.check else ""):
            try:
                if saved.key:
                    state.write(self._files, self._manifest, saved, read, self._writers)
                if saved.key and self._snapshot:
                    bundles.write(self._files, state.kernels_key(saved), self._snapshot)
            except OSError as error:
                return SaveResult(error=error)  # The copy stays, for the next try.
            for key, map_chunk in maps.map_chunks(self._manifest).items():
                if (cells := self._writers.submit(self._cells, map_chunk).result()).any():
                    send(Addition(key, cells))
        self.is_free.set()
        return SaveResult(complaint, digest=digest)

    def _cells(self, map_chunk: maps.MapChunk) -> maps.Cells:
        offset = self._kernel.maps[map_chunk.name].offset + map_chunk.chunk.offset
        return self._backend.memory.read_copy(offset, map_chunk.chunk.size).view(np.int64).copy()

    def _read(self, send: Callable[[Saving], object], name: str, chunk: Chunk) -> state.Bytes:
        send(Saving())
        return self._backend.memory.read_copy(self._kernel.offsets[name] + chunk.offset, chunk.size)

    def _digest(self, lanes: int, read: Read) -> str:
        digest = hashlib.blake2b()
        for name, grid in state.grids(self._manifest, lanes).items():
            for chunk in grid.chunks():
                digest.update(read(name, chunk).data)
        return digest.hexdigest()

    def _complaint(self, lanes: int, send: Callable[[Saving], object]) -> str:
        if not self._bound.check:
            return ""
        grids = {n: grid for n, grid in state.grids(self._manifest, lanes).items() if not n.startswith("_")}
        arrays = {name: np.empty(grid.shape, grid.dtype) for name, grid in grids.items()}
        for name, grid in grids.items():
            flat = arrays[name].reshape(-1).view(np.uint8)
            for chunk in grid.chunks():
                flat[chunk.offset :][: chunk.size] = self._read(send, name, chunk)
        arrays = {name: state.typed(self._manifest, name, stored) for name, stored in arrays.items()}
        send(Saving(is_checking=True))
        try:
            return "" if self._bound.passes_check(arrays) else "the workload's check of the state is false"
        except Exception as error:
            return f"the workload's check of the state raised an exception:\n{users_traceback(error)}"
        finally:
            send(Saving())
