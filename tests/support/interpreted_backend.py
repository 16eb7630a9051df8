"""The CPU back end, with the PTX interpreter in place of a GPU for the user's own kernels."""

import time

import numpy as np
from ptx_interpreter import Interpreter
from slicewise.kernels.backends import cpu
from slicewise.kernels.backends.base import QueuedKernels
from slicewise.kernels.device.user_calls import input_offsets
from slicewise.kernels.ptx.machine import INPUTS, STATE
from slicewise.tasks.devices import selection


class InterpretedBackend(cpu.CpuBackend):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._machine = Interpreter(clock=time.monotonic_ns)
        self._machine.regions |= {STATE: self._state.bytes, INPUTS: self._inputs}
        self._report = self._machine.allocate(0)

    def for_kernel_pass(self):
        offsets, _ = input_offsets(self._given)
        return self._machine, STATE, {name: INPUTS + offset for name, offset in offsets.items()}

    def enqueue(self, slot, args):
        if not isinstance(args, QueuedKernels):
            return super().enqueue(slot, args)
        results = np.zeros(self.program.kernel.layout.words(self.threads), np.uint64)
        self._machine.regions[self._report] = results.view(np.uint8)
        args.queue(self._report, args.budget)
        self._queued[slot] = self._stream.submit(lambda: results)
        return None


def install(set_attribute):
    set_attribute(cpu, "CpuBackend", InterpretedBackend)
    set_attribute(selection, "only_gpus", lambda chosen, why_none: list(chosen))
