"""A `SpanKernel`'s arrays on the device, and the totals and records that a launch leaves in them."""

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....declaration.workload import packed
from ....language.totals import NAN_KEY, SIGN_BIT, Extremum, Histogram, Min, Part, Parts, Total
from ....launching.backends.machine import Machine
from ....ptx.addresses import GIB
from .bound import BoundSpans

# Kernels write a record wherever their counter says. So each buffer of records has a range of addresses to itself:
# what overflows it is thrown away, and then come pages that are not mapped at all.
STRIDE, SPILL = 12 * GIB, 8 * GIB


class Buffers:
    def __init__(self, machine: Machine, bound: BoundSpans) -> None:
        self._machine, self._bound, buffers = machine, bound, bound.buffers
        self._address = machine.addresses.state
        self._of_records = list(dict.fromkeys(place.buffer for place in bound.places.values()))
        self._capacity = min((buffers[name].shape[0] for name in self._of_records), default=0)
        sizes = {name: one.nbytes for name, one in buffers.items() if name not in self._of_records}
        self.offsets, size = packed(sizes)
        self._parts = {0: size}  # The size of each stretch of memory, by its offset.
        machine.map(self._address, size)
        for number, name in enumerate(self._of_records, start=1):
            self.offsets[name] = number * STRIDE
            self._parts[number * STRIDE] = buffers[name].nbytes
            machine.map_guarded(self._address + number * STRIDE, buffers[name].nbytes, SPILL)
        extremes = {name: total for name, total in bound.totals.items() if isinstance(total, Extremum)}
        self._initial = {
            n: np.full(buffers[n].shape, _worst(one, buffers[n].dtype), buffers[n].dtype)
            for n, one in extremes.items()
        }
        self._initial |= bound.initial

    def reset(self) -> None:
        for offset, size in self._parts.items():
            self._machine.clear(self._address + offset, size)
        for name, array in self._initial.items():
            self._machine.write(self._address + self.offsets[name], array.reshape(-1).view(np.uint8))

    def stored(self) -> dict[str, NDArray[np.uint8]]:
        """Most of a buffer of records is still zeros, which are left out."""
        read = self._machine.read
        parts = {offset: read(self._address + offset, size).tobytes() for offset, size in self._parts.items()}
        return {f"buffers at {at}": np.frombuffer(one.rstrip(b"\0"), np.uint8) for at, one in parts.items()}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for offset, size in self._parts.items():
            self._machine.clear(self._address + offset, size)
            self._machine.write(self._address + offset, arrays[f"buffers at {offset}"])

    def has_overflowed(self) -> bool:
        return self.count() > self._capacity

    def count(self) -> int:
        """How many records the kernel has found, even while it runs."""
        counter = self._bound.counter
        return int.from_bytes(self._array(counter).tobytes(), "little") if counter else 0

    def records(self) -> dict[str, NDArray[Any]]:
        count = self.count()
        rows = {name: self._array(name, count) for name in self._of_records}
        return {name: place.of(rows[place.buffer]) for name, place in self._bound.places.items()}

    def parts(self, item: int) -> Parts:
        """`item` is what a `Min` or `Max` names."""
        return {
            name: _part(total, self._array(name).reshape(-1), item)
            for name, total in self._bound.totals.items()
        }

    def _array(self, name: str, rows: int | None = None) -> NDArray[Any]:
        dtype, shape = self._bound.buffers[name]
        shape = (shape[0] if rows is None else rows, *shape[1:])
        data = self._machine.read(self._address + self.offsets[name], math.prod(shape) * dtype.itemsize)
        return data.view(dtype).reshape(shape)


def _worst(total: Extremum, dtype: np.dtype[Any]) -> Any:
    least, greatest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return greatest if isinstance(total, Min) else least


def _part(total: Total, values: NDArray[Any], item: int) -> Part:
    if isinstance(total, Histogram):
        return values.tolist()
    if isinstance(total, Extremum):
        best = (values.min() if isinstance(total, Min) else values.max()).item()
        return [] if best == _worst(total, values.dtype) else [_key(total, best), -item]
    if values.dtype.kind != "f":
        wide = values.astype(np.int64 if values.dtype.kind == "i" else np.uint64)
        return [(int((wide >> 32).sum()) << 32) + int((wide & 2**32 - 1).sum())]
    odd = np.isnan(values), values == np.inf, values == -np.inf
    return [_exact_sum(values[np.isfinite(values)].astype(float)), *(int(one.sum()) for one in odd)]


def _exact_sum(values: NDArray[np.float64]) -> int:
    """In units of the smallest float."""
    fractions, exponents = np.frexp(values)
    whole, total = (fractions * 2**53).astype(np.int64), 0
    for exponent in np.unique(exponents).tolist():
        alike = whole[exponents == exponent]
        total += (int((alike >> 32).sum()) << 32) + int((alike & 2**32 - 1).sum()) << exponent + 1074
    return total >> 53


def _key(total: Extremum, value: Any) -> int:
    """The inverse of `Extremum._value`."""
    if total.type is float:
        if math.isnan(value):
            return NAN_KEY
        bits = int.from_bytes(struct.pack("<d", value), "little")
        key = bits ^ (NAN_KEY if bits & SIGN_BIT else SIGN_BIT)
    else:
        key = value + SIGN_BIT if total.type is int else value
    return key ^ NAN_KEY if isinstance(total, Min) else key
