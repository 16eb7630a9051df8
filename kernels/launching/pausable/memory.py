"""Where the arrays that kernels are given lie on the device."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cuda_kernels.values import Array
from ...declaration.workload import packed
from ...errors import ResultError, WorkloadError
from ..backends.machine import Machine, place_arrays

COMPARED_BYTES = 2**26


class ArrayMemory:
    """The arrays of `s`, at their `offsets`; the inputs; and the *tables*: other arrays that `args` gives."""

    def __init__(
        self,
        machine: Machine,
        offsets: Mapping[str, int],
        inputs: Mapping[str, NDArray[Any]],
        given: Iterable[Array],
    ) -> None:
        self._machine, at = machine, machine.addresses
        self._addresses = {f"s.{name}": at.state + offset for name, offset in offsets.items()}
        input_offsets, _ = packed({name: array.nbytes for name, array in inputs.items()})
        self._addresses |= {f"p.{name}": at.inputs + offset for name, offset in input_offsets.items()}
        self._unchanging = {one.name: one for one in given if one.content is not None}
        tables: Mapping[str, np.ndarray] = {
            name: one.content
            for name, one in self._unchanging.items()
            if name not in self._addresses and one.content is not None
        }
        self._addresses |= place_arrays(machine, at.tables, tables)

    def address_of(self, array: Array) -> int:
        if array.name not in self._addresses:
            raise WorkloadError(
                "`args` gives another array at a later launch. Give a part of an input, or of the state."
            )
        if array.content is not None:
            self._unchanging.setdefault(array.name, array)
        return self._addresses[array.name] + array.offset

    def read(self, array: Array) -> bytes:
        return self._machine.read(self.address_of(array), array.nbytes).tobytes()

    def write(self, array: Array, data: np.ndarray) -> None:
        self._machine.write(self.address_of(array), _bytes(data))

    def check_unchanged(self) -> None:
        """A resume loads these afresh, so what a kernel wrote to one would be lost."""
        for name, array in self._unchanging.items():
            expected = _bytes(array.content)
            for at in range(0, len(expected), COMPARED_BYTES):
                part = expected[at : at + COMPARED_BYTES]
                if not np.array_equal(self._machine.read(self._addresses[name] + at, len(part)), part):
                    raise ResultError(
                        f"A kernel wrote to {array.label}, which is not part of a checkpoint. Make it state that "
                        f'starts as that array, as in state=lambda p: {{"x": p.x}}.'
                    )


def _bytes(array: np.ndarray | None) -> np.ndarray:
    assert array is not None
    return array.reshape(-1).view(np.uint8)
