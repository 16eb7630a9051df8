"""A simulation's kernels on the device, with the arrays and the variables that they work on."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....cuda_kernels.bound import Values
from ....cuda_kernels.compiling import CompiledKernel, ModuleVariable
from ....cuda_kernels.packing import Packer
from ....cuda_kernels.values import Array, arrays_in
from ....errors import WorkloadError
from ....introspection.canonical import digest_of
from ....launching.pausable.driver import Driver
from ....launching.pausable.loaded import Launch, LoadedKernel
from ....launching.pausable.memory import ArrayMemory
from ....launching.pausable.modules import Changed, ModuleMemory, modules_of
from ....launching.pausable.saved import SavedThreads
from ....ptx.addresses import Dimensions
from ..bound import PASSES_PER_STEP, BoundSimulation
from .operations import Operation, Operations
from .repeats import PackedLaunch, RepeatedLaunches

AHEAD_SECONDS = 0.002


class ResidentKernels:
    """A kernel is `ready` while its module's variables lie as it expects.

    Those of one source always agree. A kernel that other code saved, or a form of Numba's, may have its own strings.
    """

    def __init__(self, backend: Any, bound: BoundSimulation, driver: Driver) -> None:
        self._machine, self._bound, self._driver, self._numbers = backend, bound, driver, count()
        every = backend.compiled.kernels
        self._compiled = {k: one for k, one in every.items() if isinstance(one, CompiledKernel)}
        self._passes = {k: one for k, one in bound.kernels.items() if k < PASSES_PER_STEP}
        given = arrays_in([list(one.values()) for one in self._passes.values()])
        self.memory = ArrayMemory(backend, backend.compiled.kernel.offsets, bound.inputs, given)
        self.packer, self.repeats = Packer(self._address_of), RepeatedLaunches()
        self._fixed = {
            k: self._packed(k, None) for k, one in self._passes.items() if not one.launch_functions
        }
        self._ahead: dict[int, dict[int, tuple[Values, list[bytes]]]] = {
            k: {} for k in self._passes
        }  # By step.
        programs = [one.program for one in bound.kernels.values()]
        self.code = digest_of([one and (one.digests(), one.settings) for one in programs])
        self._loaded: dict[int, LoadedKernel] = {}  # By the id of what was compiled, or of saved threads.
        self.restore({}, is_same_code=True)

    def restore(self, variables: dict[int, Changed], is_same_code: bool) -> None:
        for kernel in self._loaded.values():
            kernel.close()
        # Loading them again gives the constants their initial values.
        self._loaded, self.ready = {}, set[LoadedKernel]()
        for k in self._passes:
            self._load(self._compiled[k])
        self._modules, self._unloaded = modules_of(self._machine, self._compiled), dict(variables)
        layouts = {one.pausable.variables.address: one.pausable.variables for one in self._compiled.values()}
        for address, layout in layouts.items():
            self._lay_out(layout, self._unloaded.pop(address, {}), is_same_code)
        self._in_c = set(layouts)

    def variables(self) -> dict[int, Changed]:
        """By the address of each module's."""
        return self._unloaded | {address: one.changed() for address, one in self._modules.items()}

    def launch(
        self, compiled: CompiledKernel, grid: Dimensions, arguments: Sequence[bytes], origin: tuple[int, int]
    ) -> Launch:
        kernel, number = self._loaded.get(id(compiled)) or self._load(compiled), next(self._numbers)
        return Launch(kernel, grid, arguments, number, number + 1, origin)

    def take_up(self, threads: SavedThreads, launch: Launch) -> Launch:
        """The same launch, to go on with these threads."""
        if (kernel := self._driver.restore(threads, launch.kernel)) is not launch.kernel:
            self._loaded[id(kernel)] = kernel
        return launch._replace(kernel=kernel)

    def make_ready(self, kernel: LoadedKernel) -> None:
        """Nothing may be queued."""
        layout = kernel.pausable.variables
        if module := self._modules.get(layout.address):
            self._lay_out(layout, module.changed(), is_same_code=layout.address in self._in_c)
        elif layout.size:
            self._modules[layout.address] = ModuleMemory(self._machine, layout, ())
            self._lay_out(layout, self._unloaded.pop(layout.address, {}), is_same_code=False)
        self.ready.add(kernel)

    def operations(self, k: int, step: int, has_begun: bool) -> Operations | Operation:
        """Those of a kernel pass. Mostly there is only its launch."""
        compiled = self._compiled[k]
        values, arguments = self._fixed.get(k) or self._ahead[k].pop(step, None) or self._pack_ahead(k, step)
        origin = step, self._bound.place_in_step(k)
        launch = Operation(self.launch(compiled, compiled.pausable.grid, arguments, origin))
        if not (values.to_symbols or values.from_symbols):
            return launch
        before = Operation(action=partial(self._to_symbols, compiled, values))
        after = Operation(action=partial(self._from_symbols, compiled, values))
        wanted = (before, values.to_symbols and not has_begun), (launch, True), (after, values.from_symbols)
        return (operation for operation, is_wanted in wanted if is_wanted)

    def _packed(self, k: int, step: int | None) -> tuple[Values, list[bytes]]:
        values = self._passes[k].values(step)
        if not (launch := self.repeats.recall((k,), values.args)):
            compiled = self._compiled[k]
            arguments = compiled.signature.arguments(values, self.packer)
            launch = PackedLaunch(compiled, compiled.pausable.grid, b"", arguments)
            self.repeats.remember((k,), values.args, values.args, launch)
        return values, launch.arguments

    def _pack_ahead(self, k: int, step: int) -> tuple[Values, list[bytes]]:
        """For later steps too, since that is far quicker in one go than between launches."""
        every, until = self._bound.passes[k].every, time.perf_counter() + AHEAD_SECONDS
        now, self._ahead[k] = self._packed(k, step), {}
        with suppress(WorkloadError):  # It is raised again if that step is reached.
            for later in range(step + every, self._bound.length, every) if every else ():
                if time.perf_counter() > until:
                    break
                self._ahead[k][later] = self._packed(k, later)
        return now

    # These are in order with all that is queued.

    def reader(self, view: Array) -> Callable[[], bytes]:
        """It is made beforehand, since the device is idle while it runs."""
        (start, data, part), memory = self._around(view), self._machine.memory

        def read() -> bytes:
            if len(data):
                memory.read(start, data)
            return part.tobytes()

        return read

    def write(self, view: Array, values: NDArray[Any]) -> None:
        start, data, part = self._around(view)
        if view.layout != "C":
            self._machine.memory.read(start, data)
        part[...] = values
        self._machine.memory.write(start, data)

    def read_variable(self, compiled: CompiledKernel, variable: ModuleVariable, size: int) -> Any:
        return self._idle_module(compiled).read(variable, size)

    def write_variable(self, compiled: CompiledKernel, variable: ModuleVariable, data: bytes) -> None:
        self._idle_module(compiled).write(variable, data)

    def await_queued(self) -> None:
        self._machine.mark(0)
        self._machine.mark(0)

    def _around(self, view: Array) -> tuple[int, NDArray[np.uint8], NDArray[Any]]:
        """For the bytes that it spans: where they lie in the state, room for them, and the view in that room."""
        data, part = view.on_host()
        before = 0 if view.layout == "C" else part.ctypes.data - data.ctypes.data
        return self.memory.address_of(view) - self._machine.addresses.state - before, data, part

    def _to_symbols(self, compiled: CompiledKernel, values: Values) -> None:
        packer = self.packer.reading(lambda array: self.reader(array)())
        for name, value in values.to_symbols.items():
            variable = compiled.signature.variables[name]
            self.write_variable(compiled, variable, packer.pack(value, variable.type, name))

    def _from_symbols(self, compiled: CompiledKernel, values: Values) -> None:
        for name, view in values.from_symbols.items():
            data = self.read_variable(compiled, compiled.signature.variables[name], view.nbytes)
            self.write(view, data.view(view.dtype).reshape(view.shape))

    def _address_of(self, array: Array) -> int:
        try:
            return self.memory.address_of(array)
        except WorkloadError:
            if not self._bound.has_host_steps:
                raise
            raise WorkloadError(
                "A kernel is given a NumPy array that is not on the device. Give a whole input of `p`, or copy it to "
                "the state first, as in s.x[:] = array."
            ) from None

    def _idle_module(self, compiled: CompiledKernel) -> ModuleMemory:
        self.await_queued()
        return self._modules[compiled.pausable.variables.address]

    def _load(self, compiled: CompiledKernel) -> LoadedKernel:
        kernel = LoadedKernel(self._machine, compiled.pausable, compiled.cubin, compiled.signature.name)
        self._loaded[id(compiled)] = kernel
        return kernel

    def _lay_out(self, layout: Any, changed: Changed, is_same_code: bool) -> None:
        kernels = [one for one in self._loaded.values() if one.pausable.variables.address == layout.address]
        self._modules[layout.address].lay_out(layout, kernels, changed, is_same_code)
        self.ready.difference_update(kernels)
        self.ready.update(one for one in kernels if one.pausable.variables == layout)
