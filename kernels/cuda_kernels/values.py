"""The values that a kernel is given, in one form: numbers, bytes, `Array`s, lists, and dicts for structs."""

import dataclasses
import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import WorkloadError
from ..introspection.canonical import digest_bytes


@dataclass(frozen=True, eq=False)
class Array:
    """An array on the device. Indexing it gives a part, as adding to a pointer would."""

    name: str  # "s.NAME" for the state, "p.NAME" for an input, and otherwise a digest.
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int = 0
    content: NDArray[Any] | None = None  # Unless it is of the state.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def label(self) -> str:
        return self.name if self.name[1] == "." else "an array"

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> "Array":
        rows = range(len(self))[index if isinstance(index, slice) else operator.index(index)]
        each = self.nbytes // len(self)
        if isinstance(rows, int):
            return replace(self, shape=self.shape[1:], offset=self.offset + rows * each)
        if rows.step != 1 or not rows:
            raise IndexError("a kernel takes only rows that lie together")
        return replace(self, shape=(len(rows), *self.shape[1:]), offset=self.offset + rows.start * each)

    def __repr__(self) -> str:
        return f"{self.name}+{self.offset} {self.dtype} {self.shape}"


class ArrayHolder:
    """How the user's functions hold an `Array`, whose own comparisons and text say nothing of its values."""

    def __init__(self, array: Array) -> None:
        self._array = array


def normalised(value: Any, inputs: Mapping[str, NDArray[Any]]) -> Any:
    if isinstance(value, ArrayHolder):
        return value._array
    if value is None or isinstance(
        value, Array | bytes | bool | int | float | complex | np.number | np.bool_
    ):
        return value
    if isinstance(value, np.ndarray) and not value.ndim:
        return normalised(value[()], inputs)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        name = next((f"p.{name}" for name, array in inputs.items() if array is value), "")
        content = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
        return Array(name or digest_of_array(content), content.dtype, content.shape, content=content)
    if isinstance(value, np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    elif dataclasses.is_dataclass(value):
        value = {one.name: getattr(value, one.name) for one in dataclasses.fields(value)}
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(name): normalised(member, inputs) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [normalised(one, inputs) for one in value]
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
