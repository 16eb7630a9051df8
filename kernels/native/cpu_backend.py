"""The CPU back end: one thread for each core, each a block of the same kernel that a GPU runs."""

import platform
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..sweep import BoundSweep
from . import self_test, sweep_kernel
from .backend import SLOTS, Program
from .cpu_target import CpuTarget
from .sweep_kernel import CURSOR, PACES, Orders
from .visitor import input_offsets


class CpuBackend:
    longest_tile = 200e-6

    @staticmethod
    def compile(device: str, bound: BoundSweep) -> Program:
        target = CpuTarget()
        kernel = sweep_kernel.build(target, bound)
        kind = f"cpu {platform.machine()}, numba {numba.__version__}"
        code = target.entry(kernel.launch), target.entry(self_test.sit)
        return Program(kind, kernel.uses_floats, bound.totals, bound.columns, kernel.layout, *code)

    def __init__(self, device: str, program: Program, inputs: Mapping[str, NDArray[Any]]) -> None:
        self.program = program
        self._blocks: int = numba.config.NUMBA_NUM_THREADS
        self._cores = ThreadPoolExecutor(self._blocks)
        self._stream = ThreadPoolExecutor(1)  # Launches follow each other, as on a CUDA stream.
        self._queued: dict[int, Future[NDArray[np.uint64]]] = {}
        self._state = np.zeros(PACES + self._blocks, np.uint64)
        self._width = 1 + len(program.columns)
        self._rows: list[NDArray[np.uint64]] = []

        offsets, size = input_offsets(inputs)
        self._inputs = np.empty(size, np.uint8)
        for name, array in inputs.items():
            self._inputs[offsets[name] :][: array.nbytes] = array.reshape(-1).view(np.uint8)

        paper = self_test.paper()
        list(self._cores.map(program.self_test, [paper.ctypes.data] * self._blocks))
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
        ledger = np.zeros(self.program.layout.words(self._blocks), np.uint64)
        addresses = [array.ctypes.data for array in (ledger, self._rows[slot], self._state, self._inputs)]
        words = [np.uint64(word) for word in (self._blocks, *addresses, *orders)]
        list(
            self._cores.map(lambda block: self.program.launch(np.uint64(block), *words), range(self._blocks))
        )
        return ledger
