"""The `__device__` and `__constant__` variables of the kernels' modules."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from numpy.typing import NDArray

from ...cuda_kernels.compiling import ModuleVariable
from ...errors import ResultError
from ...ptx.rewriter.variables import Variables
from ..backends.machine import Machine
from .loaded import LoadedKernel
from .saved import as_array

# By name, the offset and the content of each variable that no longer has its initial value. A constant has no offset.
Changed = dict[str, tuple[int | None, bytes]]


class ModuleMemory:
    """Each of a module's kernels is loaded by itself, and so has its own copy of the constants."""

    def __init__(self, machine: Machine, variables: Variables, constants: Collection[str]) -> None:
        self._machine, self._variables, self._known = machine, variables, constants
        self._constants: dict[str, bytes] = {}
        self._kernels: list[LoadedKernel] = []

    def lay_out(
        self, variables: Variables, kernels: Iterable[LoadedKernel], changed: Changed, is_same_code: bool
    ) -> None:
        """Give each variable its initial value, or else that in `changed`."""
        self._variables, self._kernels = variables, list(kernels)
        self._machine.map(variables.address, variables.size)
        for name, data in variables.initial.items():
            self._machine.write(variables.address + variables.places[name][0], data)
        for name, (offset, data) in changed.items():
            now, size = variables.places.get(name, (None, len(data) if name in self._known else 0))
            if is_same_code and (now, size) != (offset, len(data)):
                raise ResultError(
                    f"This compiler lays the variable {name} out otherwise than the one that began the campaign, and a "
                    "pointer to it may have been kept. Go on with that compiler's version."
                )
            if now is not None and size != len(data):
                raise ResultError(
                    f"The variable {name} now has {size:,} bytes, and the checkpoint has {len(data):,} for it. "
                    "Give it its former size, or name a new store."
                )
            if now is None and size:
                self._set_constant(name, data)
            elif now is not None:
                self._machine.write(variables.address + now, data)

    def changed(self) -> Changed:
        variables, found = self._variables, Changed()
        memory = self._machine.read(variables.address, variables.size)
        for name, (offset, size) in variables.places.items():
            if (data := memory[offset : offset + size].tobytes()) != variables.initial.get(name, b"").ljust(
                size, b"\0"
            ):
                found[name] = offset, data
        return found | {name: (None, data) for name, data in self._constants.items()}

    def write(self, variable: ModuleVariable, data: bytes) -> None:
        if variable.is_constant:
            self._set_constant(variable.name, data + self._constants.get(variable.name, b"")[len(data) :])
        else:
            self._machine.write(self._address(variable), data)

    def read(self, variable: ModuleVariable, size: int) -> Any:
        return self._machine.read(self._address(variable), size)

    def _address(self, variable: ModuleVariable) -> int:
        return self._variables.address + self._variables.places[variable.name][0]

    def _set_constant(self, name: str, data: bytes) -> None:
        self._constants[name] = data
        for kernel in self._kernels:
            self._machine.write(self._machine.constant(kernel.module, name), data)


def stored_changes(changes: Mapping[int, Changed]) -> tuple[list[Any], dict[str, NDArray[Any]]]:
    """Those of several modules, each under a number of the caller's, as facts for JSON and named arrays."""
    every = [(module, name, *one) for module, changed in changes.items() for name, one in changed.items()]
    return [one[:-1] for one in every], {f"variable {n}": as_array(one[-1]) for n, one in enumerate(every)}


def changes_in(places: Iterable[Any], arrays: Mapping[str, NDArray[Any]]) -> dict[int, Changed]:
    changes = dict[int, Changed]()
    for number, (module, name, offset) in enumerate(places):
        changes.setdefault(module, {})[name] = offset, arrays[f"variable {number}"].tobytes()
    return changes


def modules_of(machine: Machine, compiled: Mapping[int, Any]) -> dict[int, ModuleMemory]:
    """By the address of their variables."""
    return {
        one.pausable.variables.address: ModuleMemory(machine, one.pausable.variables, one.constants)
        for one in compiled.values()
    }
