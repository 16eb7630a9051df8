"""A simulation's kernels on the device, with their modules' variables: setting them up, saving and restoring them."""

from typing import Any

from ....cuda_kernels.compiling import CompiledKernel
from ....cuda_kernels.packing import Packer
from ....cuda_kernels.values import arrays_in
from ....introspection.canonical import digest_of
from ....launching.base import Snapshot
from ....launching.pausable.driver import Driver
from ....launching.pausable.loaded import Launch, LoadedKernel
from ....launching.pausable.memory import ArrayMemory
from ....launching.pausable.modules import Changed, modules_of
from ..bound import PASSES_PER_STEP, BoundSimulation
from .snapshots import SavedKernels, SavedLaunch


class ResidentKernels:
    """Each is known by the number of its pass."""

    def __init__(self, backend: Any, bound: BoundSimulation, driver: Driver) -> None:
        self._bound, self._kernels, self.has_step_totals = bound, bound.kernels, bool(bound.step_totals)
        self._compiled: dict[int, CompiledKernel] = backend.compiled.kernels
        self._machine, self._driver = backend, driver
        self._values = {k: one.values() for k, one in self._kernels.items()}
        given = arrays_in([list(values) for values in self._values.values()])
        self.memory = ArrayMemory(backend, backend.compiled.kernel.offsets, bound.inputs, given)
        self._packer = Packer(self.memory.address_of)
        self._arguments = {
            k: self._compiled[k].signature.arguments(values, self._packer)
            for k, values in self._values.items()
        }
        self._varying = {k for k, one in self._kernels.items() if one.launch_functions}
        self._code = digest_of(
            [one.program and (one.program.digests(), one.program.settings) for one in self._kernels.values()]
        )
        self._own: dict[int, LoadedKernel] = {}
        self.restore({})

    def launch(self, pass_index: int, following: int) -> Launch:
        completed, k = divmod(pass_index, PASSES_PER_STEP)
        kernel, step, arguments = self.loaded[k], completed - 1, self._arguments[k]
        if k in self._varying:
            arguments = self._compiled[k].signature.arguments(self._kernels[k].values(step), self._packer)
        return Launch(kernel, kernel.pausable.grid, arguments, pass_index, following, (step, k))

    def followers(self, first: int) -> set[int]:
        """The passes that may be queued behind this one, with nothing for the host to do between them."""
        plain = {
            k
            for k, values in self._values.items()
            if self.loaded[k] is self._own[k] and not (values.to_symbols or values.from_symbols)
        }
        return plain if first in plain else set()

    def set_symbols(self, k: int, step: int) -> None:
        packer = Packer(self.memory.address_of, self.memory.read)
        for name, value in self._values_at(k, step).to_symbols.items():
            variable = self._compiled[k].signature.variables[name]
            self._module(k).write(variable, packer.pack(value, variable.type, name))

    def ended(self, k: int, step: int) -> None:
        if self.loaded[k] is not self._own[k]:
            self.loaded[k].close()
            self.loaded[k] = self._own[k]
            self._lay_out(
                {address: one.changed() for address, one in self._modules.items()}, is_same_code=True
            )
        for name, array in self._values_at(k, step).from_symbols.items():
            self.memory.write(
                array, self._module(k).read(self._compiled[k].signature.variables[name], array.nbytes)
            )

    def saved(self, launch: SavedLaunch | None) -> SavedKernels:
        return SavedKernels(
            self._code, {address: one.changed() for address, one in self._modules.items()}, launch
        )

    def restore(self, snapshot: Snapshot) -> SavedLaunch | None:
        """With nothing, all is as before the first step."""
        saved = SavedKernels.of(snapshot) if snapshot else SavedKernels(self._code, {}, None)
        for kernel in self._own.values():
            kernel.close()
        # Loading them again gives the constants their initial values.
        self._own = {
            k: LoadedKernel(self._machine, one.pausable, one.cubin, self._kernels[k].name)
            for k, one in self._compiled.items()
        }
        self.loaded, self._modules = dict(self._own), modules_of(self._machine, self._compiled)
        if launch := saved.launch:
            k = launch.pass_index % PASSES_PER_STEP
            self.loaded[k] = self._driver.restore(launch.threads, self._own[k])
        self._lay_out(saved.variables, saved.code == self._code)
        for name, array in {} if snapshot else self._bound.initial.items():
            self.memory.write(getattr(next(iter(self._kernels.values())).s, name), array)
        return launch

    def _lay_out(self, variables: dict[int, Changed], is_same_code: bool) -> None:
        for address, module in self._modules.items():
            kernels = {k: one for k, one in self.loaded.items() if one.pausable.variables.address == address}
            # A stored kernel has its own strings, and runs alone.
            leader = next(
                (one for k, one in kernels.items() if one is not self._own[k]), next(iter(kernels.values()))
            )
            module.lay_out(
                leader.pausable.variables, kernels.values(), variables.get(address, {}), is_same_code
            )

    def _module(self, k: int) -> Any:
        return self._modules[self._compiled[k].pausable.variables.address]

    def _values_at(self, k: int, step: int) -> Any:
        values = self._values[k]
        return (
            self._kernels[k].values(step)
            if k in self._varying and (values.to_symbols or values.from_symbols)
            else values
        )
