"""Launches that differ from an earlier one only in their numbers.

Checking all of a launch again takes longer than a short one runs, and after a read the device is idle meanwhile.
"""

import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....cuda_kernels import numba_kernels
from ....cuda_kernels.compiling import CompiledKernel
from ....cuda_kernels.values import Array, ArrayHolder
from ....ptx.addresses import Dimensions

MOST_REMEMBERED = 4096
_PACKERS = {
    (np.dtype(code).kind, np.dtype(code).itemsize): struct.Struct(f"<{code}").pack for code in "bBhHiIqQfd"
}
# `struct` makes a double of any number that is for a float, which could round others twice.
_TAKEN = {"i": (int, np.integer), "u": (int, np.integer), "f": (int, float, np.float32)}


class PackedLaunch(NamedTuple):
    compiled: CompiledKernel
    grid: Dimensions
    title: bytes  # For a host step's journal: all that tells it from another, but its arguments.
    arguments: list[bytes]


class RepeatedLaunches:
    def __init__(self) -> None:
        # For each number: its place among the values, its place among the arguments, and what packs it.
        self._known: dict[Hashable, tuple[PackedLaunch, list[tuple[int, int, Callable[[Any], bytes]]]]] = {}

    def recall(self, how: tuple[Any, ...], args: Sequence[Any]) -> PackedLaunch | None:
        """`how` has a pass's number, or a host step's kernel, grid, block and shared memory as they were given."""
        try:
            (compiled, grid, title, arguments), numbers = self._known[how, *map(_kind, args)]
            arguments = arguments.copy()
            for given, place, pack in numbers:
                arguments[place] = pack(args[given])
        except (KeyError, TypeError, OverflowError, struct.error):  # The full checks will say why.
            return None
        return PackedLaunch(compiled, grid, title, arguments)

    def remember(
        self, how: tuple[Any, ...], args: Sequence[Any], values: list[Any], launch: PackedLaunch
    ) -> None:
        """If it has only numbers, and arrays of the state and the inputs. `values` are the `args`, normalised."""
        signature, numbers, place = launch.compiled.signature, [], 0
        for given, value in enumerate(values):
            wanted = signature.parameters[place] if place < len(signature.parameters) else None
            pack = wanted and wanted.nbytes == wanted.part and _PACKERS.get((wanted.kind, wanted.part))
            if wanted and pack and value is args[given] and isinstance(value, _TAKEN[wanted.kind]):
                numbers.append((given, place, pack))
            elif not (value is None or (isinstance(value, Array) and value.name[1] == ".")):
                return
            place += len(numba_kernels.flattened([value])) if signature.is_numba else 1
        if len(self._known) >= MOST_REMEMBERED:
            self._known.clear()
        if all(isinstance(one, Hashable) for one in how):
            self._known[how, *map(_kind, args)] = launch, numbers


def _kind(value: Any) -> Hashable:
    """The only NumPy arrays that are remembered are inputs, which outlive this."""
    array = value._array if isinstance(value, ArrayHolder) else value
    if type(array) is Array:
        return array.name, array.offset, array.shape, array.given_strides, array.dtype
    return id(value) if isinstance(value, np.ndarray) else numba_kernels.kind_of(value)
