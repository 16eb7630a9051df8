"""The CPU back end: one thread for each core, each a block of the same kernel that a GPU runs."""

from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import psutil
from numpy.typing import NDArray

from ...errors import DeviceError
from ...language.state import Variable
from ...python.device import self_test
from ...python.device.result_buffer import HEADER
from ...python.device.spec import LaunchArgs, input_offsets
from .base import Bytes, CompiledWorkload, Memory
from .machine import SLOTS, Fill, Grant, QueuedKernels

INDICES_PER_CORE = 64  # With fewer, the cores of a simulation would spend their time synchronising.


class CpuBackend:
    slots = SLOTS

    @staticmethod
    def capability(device: str) -> None:
        return None

    def __init__(
        self, device: str, compiled: CompiledWorkload, inputs: Mapping[str, NDArray[Any]], sms: int | None
    ) -> None:
        self.compiled, kernel = compiled, compiled.kernel
        self.threads: int = numba.config.NUMBA_NUM_THREADS
        self.confine(sms)
        self._cores = ThreadPoolExecutor(self.threads)
        self._stream = ThreadPoolExecutor(1)  # Launches follow each other, as on a CUDA stream.
        self._queued: dict[int, Future[NDArray[np.uint64]]] = {}
        self._control = np.zeros(kernel.control_words + kernel.thread_words * self.threads, np.uint64)
        self._thresholds = [np.empty(0, np.uint64)] * SLOTS
        self._rows: list[NDArray[np.uint64]] = []
        self._state = HostMemory(kernel.memory_bytes)
        self.memory: Memory = self._state

        offsets, size = input_offsets(inputs)
        self._given, self._inputs = dict(inputs), np.empty(size, np.uint8)
        for name, array in inputs.items():
            self._inputs[offsets[name] :][: array.nbytes] = array.reshape(-1).view(np.uint8)

        words = self_test.make_input()
        list(self._cores.map(compiled.self_test, [words.ctypes.data] * self.threads))
        self_test.check(words, self.threads)

    def seek(self, control: NDArray[np.uint64]) -> None:
        self._control[: len(control)] = control

    def control(self) -> NDArray[np.uint64]:
        return self._control[: self.compiled.kernel.control_words].copy()

    def narrow(self, threads: int) -> None:
        each = INDICES_PER_CORE if self.compiled.kernel.whole_grid else 1
        self._blocks = max(1, min(self._allowed, threads // each))

    def confine(self, processors: int | None) -> Grant:
        self._blocks = self._allowed = min(processors or self.threads, self.threads)
        return Grant(self._allowed, self.threads, self._allowed == self.threads)

    def fill(self) -> Fill | None:
        return None

    def for_host_pass(self) -> tuple[dict[str, Any], Any]:
        return self._given, None

    def mark(self, slot: int) -> float:
        return 0.0  # Here a host pass has done its work when it returns.

    def reserve(self, capacity: int) -> None:
        width = self.compiled.kernel.row_words
        self._rows = [np.empty((capacity, width), np.uint64) for _ in range(SLOTS)]

    def set_thresholds(self, slot: int, words: NDArray[np.uint64]) -> None:
        self._thresholds[slot] = words.copy()

    def enqueue(self, slot: int, args: LaunchArgs | QueuedKernels) -> None:
        assert isinstance(args, LaunchArgs)
        self._queued[slot] = self._stream.submit(self._run, slot, args)

    def wait(self, slot: int) -> NDArray[np.uint64]:
        return self._queued.pop(slot).result()

    def rows(self, slot: int, count: int) -> NDArray[np.uint64]:
        return self._rows[slot][:count].copy()

    def _run(self, slot: int, args: LaunchArgs) -> NDArray[np.uint64]:
        results = np.zeros(self.compiled.kernel.layout.words(self.threads), np.uint64)
        results[HEADER:][: len(self._thresholds[slot])] = self._thresholds[slot]
        arrays = results, self._rows[slot], self._control, self._inputs, self._state.bytes
        words = [np.uint64(word) for word in (self._blocks, *(array.ctypes.data for array in arrays), *args)]
        list(
            self._cores.map(lambda block: self.compiled.launch(np.uint64(block), *words), range(self._blocks))
        )
        return results


class HostMemory:
    def __init__(self, size: int) -> None:
        if 2 * size > (free := psutil.virtual_memory().available):
            raise DeviceError(
                f"out of memory: {2 * size / 2**20:,.0f} MiB are needed for the state and its copy, "
                f"and {free / 2**20:,.0f} MiB are free"
            )
        self.bytes, self._copy = np.zeros(size, np.uint8), np.empty(size, np.uint8)

    def clear(self, offset: int = 0) -> None:
        self.bytes[offset:] = 0

    def write(self, offset: int, data: Bytes) -> None:
        self.bytes[offset : offset + len(data)] = data

    def read(self, offset: int, out: Bytes) -> None:
        out[:] = self.bytes[offset : offset + len(out)]

    def copy(self) -> None:
        self._copy[:] = self.bytes

    def read_copy(self, offset: int, size: int) -> Bytes:
        return self._copy[offset : offset + size]

    def view(self, offset: int, variable: Variable) -> Any:
        return self.bytes[offset : offset + variable.nbytes].view(variable.dtype).reshape(variable.shape)
