"""The values that a kernel is given, in one form: numbers, bytes, `Array`s, lists, and dicts for structs."""

import dataclasses
import enum
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import WorkloadError
from ..introspection.canonical import digest_bytes


@dataclass(frozen=True, eq=False)
class Array:
    """An array on the device. Indexing it gives a view, as in NumPy."""

    name: str  # "s.NAME" for the state, "p.NAME" for an input, and otherwise a digest.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int = 0
    content: NDArray[Any] | None = None  # Unless it is of the state.
    given_strides: tuple[int, ...] | None = None  # By default it is in row order.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def label(self) -> str:
        return self.name if self.name[1] == "." else "an array"

    @property
    def strides(self) -> tuple[int, ...]:
        return self.given_strides or _row_order(self.dtype.itemsize, self.shape)

    @property
    def layout(self) -> str:
        """Numba's letter: "C" for row order, "F" for column order, and "A" for any other."""
        return "C" if self._is_in_row_order() else "F" if self.transposed()._is_in_row_order() else "A"

    def _is_in_row_order(self) -> bool:
        if not self.given_strides or not self.size:
            return True
        axes = zip(self.shape, self.strides, _row_order(self.dtype.itemsize, self.shape), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in axes)

    def transposed(self) -> "Array":
        return Array(self.name, self.dtype, self.shape[::-1], self.offset, self.content, self.strides[::-1])

    def reshaped(self, shape: Any) -> "Array":
        if self.layout != "C":
            raise IndexError(
                f"this view of {self.label} is not in row order, so it cannot take another shape"
            )
        extents = np.broadcast_to(False, self.shape).reshape(shape).shape
        return Array(self.name, self.dtype, extents, self.offset, self.content)

    def viewed(self, view_of: Callable[[NDArray[Any]], NDArray[Any]]) -> "Array":
        """The view that this takes of a NumPy array. It must read no element, since that array has no memory."""
        whole = np.lib.stride_tricks.as_strided(np.empty(1, self.dtype), self.shape, self.strides)
        return self.part(whole, view_of(whole))

    def part(self, whole: NDArray[Any], view: NDArray[Any]) -> "Array":
        """What `view` is of `whole`, which has this one's strides."""
        offset = self.offset + view.ctypes.data - whole.ctypes.data
        return Array(self.name, view.dtype, view.shape, offset, self.content, view.strides)

    def on_host(self) -> tuple[NDArray[np.uint8], NDArray[Any]]:
        """Room for all the bytes from its lowest element to its highest, and an array with its strides in that."""
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        before = sum(-one for one in reaches if one < 0) if self.size else 0
        data = np.empty(sum(map(abs, reaches)) + self.dtype.itemsize if self.size else 0, np.uint8)
        return data, np.ndarray(self.shape, self.dtype, data, before, self.strides)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Array":
        if isinstance(index, str):
            fields: Any = self.dtype.fields or {}
            member, at, *_ = fields[index]
            strides = *self.strides, *_row_order(member.base.itemsize, member.shape)
            return Array(
                self.name, member.base, (*self.shape, *member.shape), self.offset + at, self.content, strides
            )
        parts = list(index) if isinstance(index, tuple) else [index]
        rest = next((n for n, part in enumerate(parts) if part is ...), len(parts))
        new_axes = sum(part is None for part in parts)
        parts[rest : rest + 1] = [slice(None)] * (
            len(self.shape) + new_axes - len(parts) + (rest < len(parts))
        )
        if len(parts) != len(self.shape) + new_axes or not all(map(is_view_index, parts)):
            raise IndexError(
                f"{self.label} takes an integer or a slice for each of its {len(self.shape)} axes"
            )
        if new_axes:
            return self.viewed(operator.itemgetter(index))
        offset, shape, strides = self.offset, [], []
        for part, extent, stride in zip(parts, self.shape, self.strides, strict=True):
            if isinstance(part, slice):
                chosen = range(extent)[part]
                offset += chosen.start * stride if chosen else 0
                shape.append(len(chosen))
                strides.append(chosen.step * stride)
            elif -extent <= (number := operator.index(part)) < extent:
                offset += number % extent * stride
            else:
                raise IndexError(f"index {number} is outside an axis of {self.label}, of {extent}")
        return Array(self.name, self.dtype, tuple(shape), offset, self.content, tuple(strides))

    def __repr__(self) -> str:
        strides = "" if self.layout == "C" else f" by {self.strides}"
        return f"{self.name}+{self.offset} {self.dtype} {self.shape}{strides}"


def is_view_index(part: Any) -> bool:
    """Whether it selects along one axis, or adds one, without a copy."""
    is_integer = hasattr(part, "__index__") and not isinstance(part, (bool, np.bool_, np.ndarray))
    return is_integer or part is None or isinstance(part, slice)


def _row_order(itemsize: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class NamedMembers(dict[str, Any]):
    """Those of a named tuple, which is a struct to C, and keeps its class for Numba."""

    kind: type


class ArrayHolder:
    """How the user's functions hold an `Array`, whose own comparisons and text say nothing of its values."""

    def __init__(self, array: Array) -> None:
        self._array = array

    shape = property(lambda self: self._array.shape)
    ndim = property(lambda self: len(self._array.shape))
    size = property(lambda self: self._array.size)
    nbytes = property(lambda self: self._array.nbytes)
    dtype = property(lambda self: self._array.dtype)
    itemsize = property(lambda self: self._array.dtype.itemsize)
    strides = property(lambda self: self._array.strides)
    T = property(lambda self: self._holding(self._array.transposed()))

    def reshape(self, *shape: Any) -> Any:
        return self._holding(self._array.reshaped(shape[0] if len(shape) == 1 else shape))

    def ravel(self) -> Any:
        return self.reshape(-1)

    def _holding(self, view: Array) -> Any:
        return type(self)(view)


_AS_GIVEN = Array, bytes, int, float, complex, np.number, np.bool_, enum.Enum, type(None)


def normalised(value: Any, inputs: Mapping[str, NDArray[Any]], keeps_order: bool = False) -> Any:
    """Unless it `keeps_order`, a NumPy array in column order is laid out in row order."""
    if isinstance(value, ArrayHolder):
        return value._array
    if isinstance(value, _AS_GIVEN):
        return value
    if isinstance(value, np.ndarray) and not value.ndim:
        return normalised(value[()], inputs)
    if isinstance(value, np.ndarray) and keeps_order and np.isfortran(value):
        return normalised(value.T, inputs).transposed()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        name = next((f"p.{name}" for name, array in inputs.items() if array is value), "")
        content = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
        return Array(name or digest_of_array(content), content.dtype, content.shape, content=content)
    if isinstance(value, np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    elif dataclasses.is_dataclass(value):
        value = {one.name: getattr(value, one.name) for one in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        members = NamedMembers(normalised(value._asdict(), inputs, keeps_order))
        members.kind = type(value)
        return members
    if isinstance(value, Mapping):
        return {str(name): normalised(member, inputs, keeps_order) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [normalised(one, inputs, keeps_order) for one in value]
    if hasattr(value, "__cuda_array_interface__"):
        raise WorkloadError(
            "A kernel cannot be given an array that another library keeps on the device, since no checkpoint holds "
            "that. Declare it as state."
        )
    raise WorkloadError(
        f"A kernel cannot be given {value!r:.80}. Give numbers, arrays, or a dict of those for a struct."
    )


def digest_of_array(array: NDArray[Any]) -> str:
    """Field by field, since the padding of a struct may hold anything."""
    if names := array.dtype.names:
        return digest_bytes(repr([digest_of_array(array[name]) for name in names]).encode())
    return digest_bytes(np.ascontiguousarray(array).tobytes())


def arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif isinstance(value, list | dict):
        for one in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(one)
