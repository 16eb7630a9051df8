"""The CPU back end, with the PTX interpreter in place of a GPU for the user's own kernels."""

import os
import time
from dataclasses import replace

from ptx_interpreter import Interpreter
from ptx_machines import open_interpreters
from slicewise.kernels.errors import DeviceError
from slicewise.kernels.launching.backends import cpu
from slicewise.kernels.launching.backends import selection as backends
from slicewise.kernels.launching.backends.machine import QueuedKernels
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.kernels.programs import cuda
from slicewise.kernels.python.device import self_test
from slicewise.tasks.context import RunContext
from slicewise.tasks.devices import selection


def interpreter_for(device, compiled):
    words = self_test.make_input()
    compiled.self_test(words.ctypes.data)
    self_test.check(words, 1)
    machine = Interpreter(shared_at=int(os.environ.get("INTERPRET_SHARED_AT", "0")), clock=time.monotonic_ns)
    machine.addresses = compiled.addresses
    return machine


class InterpretedBackend(cpu.CpuBackend):
    def __init__(self, device, compiled, *arguments):
        super().__init__(device, compiled, *arguments)
        if compiled.pausable and "INTERPRET_NO_ADDRESSES" in os.environ:
            raise DeviceError("the driver did not grant the addresses")
        self._machine, at = interpreter_for(device, compiled), compiled.addresses
        self._machine.regions |= {at.state: self._state.bytes, at.inputs: self._inputs}

    def __getattr__(self, name):
        return getattr(self._machine, name)

    def enqueue(self, slot, args):
        (self._machine if isinstance(args, QueuedKernels) else super()).enqueue(slot, args)

    def wait(self, slot):
        return (super() if slot in self._queued else self._machine).wait(slot)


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
    set_attribute(backends, "open_machine", interpreter_for)
    set_attribute(cuda, "open_machines", open_interpreters)
    set_attribute(cpu, "CpuBackend", InterpretedBackend)
    set_attribute(selection, "only_gpus", lambda chosen, why_none: list(chosen))
