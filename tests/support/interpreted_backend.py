"""The CPU back end, with the PTX interpreter in place of a GPU for the user's own kernels."""

import os
import time
from dataclasses import replace

import numpy as np
from ptx_interpreter import Interpreter
from slicewise.kernels.errors import DeviceError
from slicewise.kernels.launching.backends import cpu
from slicewise.kernels.launching.backends import selection as backends
from slicewise.kernels.launching.backends.base import QueuedKernels
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.kernels.python.device.user_calls import input_offsets
from slicewise.tasks.context import RunContext
from slicewise.tasks.devices import selection


class InterpretedBackend(cpu.CpuBackend):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        if self.compiled.pausable and "INTERPRET_NO_ADDRESSES" in os.environ:
            raise DeviceError("the driver did not grant the addresses")
        shared_at = int(os.environ.get("INTERPRET_SHARED_AT", "0"))
        self._machine = Interpreter(shared_at=shared_at, clock=time.monotonic_ns)
        self._machine.addresses = at = self.compiled.addresses
        self._machine.regions |= {at.state: self._state.bytes, at.inputs: self._inputs}
        self._report = self._machine.allocate(0)

    def for_kernel_pass(self):
        offsets, _ = input_offsets(self._given)
        at = self.compiled.addresses
        return self._machine, at.state, {name: at.inputs + offset for name, offset in offsets.items()}

    def enqueue(self, slot, args):
        if not isinstance(args, QueuedKernels):
            return super().enqueue(slot, args)
        results = np.zeros(self.compiled.kernel.layout.words(self.threads), np.uint64)
        self._machine.regions[self._report] = results.view(np.uint8)
        args.queue(self._report, args.budget)
        self._queued[slot] = self._stream.submit(lambda: results)
        return None


def with_a_gpus_pausable_kernel(target, bound, is_pausing=False):
    compiled = compile_python(target, bound)
    if not is_pausing:
        return compiled
    from slicewise.kernels.python.compiler.cuda import pausable_form as pausing
    from slicewise.kernels.python.compiler.cuda import target

    pausing.BLOCK = 32
    other = compile_python(target.CudaTarget((7, 5)), bound, is_pausing)
    return replace(other, launch=compiled.launch, self_test=compiled.self_test, kind=compiled.kind)


def install(set_attribute):
    set_attribute(backends, "compile_python", with_a_gpus_pausable_kernel)
    set_attribute(RunContext, "can_pause", lambda self, device: "INTERPRET_OWN" in os.environ)
    set_attribute(cpu, "CpuBackend", InterpretedBackend)
    set_attribute(selection, "only_gpus", lambda chosen, why_none: list(chosen))
