"""The CPU back end: one thread for each core, each a block of the same kernel that a GPU runs."""

import platform
from concurrent.futures import Future, ThreadPoolExecutor

import numba
import numpy as np
from numpy.typing import NDArray

from ..sweep import BoundSweep
from . import self_test, sweep_kernel
from .backend import SLOTS
from .cpu_target import CpuTarget
from .sweep_kernel import CURSOR, PACES, Orders
from .visitor import input_offsets


class CpuBackend:
    longest_tile = 200e-6

    def __init__(self, bound: BoundSweep) -> None:
        target = CpuTarget()
        self.kind = f"cpu {platform.machine()}, numba {numba.__version__}"
        self.kernel = sweep_kernel.build(target, bound)
        self._launch = target.entry(self.kernel.launch)
        self._blocks: int = numba.config.NUMBA_NUM_THREADS
        self._cores = ThreadPoolExecutor(self._blocks)
        self._stream = ThreadPoolExecutor(1)  # Launches follow each other, as on a CUDA stream.
        self._queued: dict[int, Future[NDArray[np.uint64]]] = {}
        self._state = np.zeros(PACES + self._blocks, np.uint64)
        self._width = 1 + len(bound.columns)
        self._rows: list[NDArray[np.uint64]] = []

        offsets, size = input_offsets(bound.inputs)
        self._inputs = np.empty(size, np.uint8)
        for name, array in bound.inputs.items():
            self._inputs[offsets[name] :][: array.nbytes] = array.reshape(-1).view(np.uint8)

        paper = self_test.paper()
        list(self._cores.map(target.entry(self_test.sit), [paper.ctypes.data] * self._blocks))
        self_test.mark(paper, self._blocks)

    def seek(self, index: int) -> None:
        self._state[CURSOR] = index

    def reserve(self, capacity: int) -> None:
        self._rows = [np.empty((capacity, self._width), np.uint64) for _ in range(SLOTS)]

    def enqueue(self, slot: int, orders: Orders) -> None:
        self._queued[slot] = self._stream.submit(self._run, slot, orders)

    def wait(self, slot: int) -> NDArray[np.uint64]:
        return self._queued.pop(slot).result()

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        return self._rows[slot][:count].copy()

    def _run(self, slot: int, orders: Orders) -> NDArray[np.uint64]:
        ledger = np.zeros(self.kernel.layout.words(self._blocks), np.uint64)
        addresses = [array.ctypes.data for array in (ledger, self._rows[slot], self._state, self._inputs)]
        words = [np.uint64(word) for word in (self._blocks, *addresses, *orders)]
        list(self._cores.map(lambda block: self._launch(np.uint64(block), *words), range(self._blocks)))
        return ledger
