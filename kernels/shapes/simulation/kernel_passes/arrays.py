"""What a host step finds in `s`: arrays on the device, which it can launch kernels on, read and assign to."""

from collections.abc import Iterator, Mapping
from operator import attrgetter, methodcaller
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ....cuda_kernels.declaration import running_step
from ....cuda_kernels.values import Array, ArrayHolder, is_view_index
from ....errors import WorkloadError

_VIEW_METHODS = "diagonal", "getfield", "squeeze", "swapaxes", "transpose", "view"


class StateArray(ArrayHolder, NDArrayOperatorsMixin):
    """A slice of it is a view. Any use of its values reads them, and is then as in NumPy."""

    _undoing: tuple[str, str] | None = (
        None  # The target and source that would reverse the last copy of a row.
    )

    @property
    def ptr(self) -> int:
        """Its address, which is the same in every run of the campaign."""
        return running_step.get().address_of(self._array)

    gpudata = property(lambda self: self)

    def get(self, ary: NDArray[Any] | None = None) -> NDArray[Any]:
        if ary is None:
            return self._values().copy()
        ary[...] = self._values()
        return ary

    copy_to_host = get

    def copy(self) -> NDArray[Any]:
        return self.get()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """So `copy.copy`, `copy.deepcopy` and `pickle` take its values, and not its place."""
        return np.array, (self.get(),)

    def fill(self, value: Any) -> None:
        self[...] = value

    set = copy_to_device = fill

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(
                f".{name} of an array of `s` cannot be set. Assign to a slice, as in s.x[:] = value"
            )
        vars(self)[name] = value

    def __getitem__(self, index: Any) -> Any:
        self._undoing = None
        if not _gives_view(index):
            return self._values()[index]
        view = self._array[index]
        return StateArray(view) if view.shape else running_step.get().read(view)[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        if not _gives_view(index):
            whole = self.get()
            whole[index] = value
            index, value = ..., whole
        elif hasattr(index, "__index__") and isinstance(value, StateArray):
            self._refuse_swap(repr(self._array[index]), repr(value._array))
        running_step.get().write(self._array[index], value._array if isinstance(value, StateArray) else value)

    def _refuse_swap(self, target: str, source: str) -> None:
        """`shuffle` swaps rows so. It keeps a copy of one only if the array is NumPy's own."""
        if target != source and self._undoing == (target, source):
            raise ValueError(
                "Rows of an array of `s` are views, so a swap or a shuffle would lose one of them. "
                "Assign a changed copy, as in s.x[:] = rng.permutation(s.x.get())."
            )
        self._undoing = source, target

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[n] for n in range(len(self))) if self.ndim > 1 else iter(self._values())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values(), dtype, copy=copy)

    def __array_ufunc__(
        self, ufunc: Any, method: str, *inputs: Any, out: tuple[Any, ...] = (), **how: Any
    ) -> Any:
        inputs = tuple(one._values() if isinstance(one, StateArray) else one for one in inputs)
        if method == "at":  # NumPy lets that write to an array that is read-only.
            raise ValueError(
                f"{ufunc.__name__}.at cannot change an array of `s`. Change a copy, and assign that."
            )
        copies = tuple(one.get() if isinstance(one, StateArray) else one for one in out)
        result = getattr(ufunc, method)(*inputs, **how, **{"out": copies} if out else {})
        for target, values in zip(out, copies, strict=True):
            if isinstance(target, StateArray):
                target[...] = values
        return out[0] if len(out) == 1 else result

    def __bool__(self) -> bool:
        return bool(self._values())

    def __int__(self) -> int:
        return int(self._values().item())

    def __float__(self) -> float:
        return float(self._values().item())

    def __repr__(self) -> str:
        return repr(self._values())

    def __str__(self) -> str:
        return str(self._values())

    def __getattr__(self, name: str) -> Any:
        if name == "__cuda_array_interface__":
            raise WorkloadError(
                "Only a Kernel takes the arrays of a host step, since no other launch can pause. Launch "
                "Kernel(your_kernel)[grid, block](...), and call libraries such as CuPy in a HostPass."
            )
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array of `s` has no attribute {name}")
        if name in _VIEW_METHODS:
            return lambda *args, **how: StateArray(self._array.viewed(methodcaller(name, *args, **how)))
        if name in ("mT", "real") or (name == "imag" and self.dtype.kind == "c"):
            return StateArray(self._array.viewed(attrgetter(name)))
        return getattr(self._values(), name)

    def _values(self) -> NDArray[Any]:
        """They are read-only, since a change to them would not reach the device."""
        return running_step.get().read(self._array)


def _gives_view(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return isinstance(index, str) or all(part is ... or is_view_index(part) for part in parts)


class HostState:
    """The `s` itself."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        vars(self).update({name: StateArray(one) for name, one in arrays.items()})

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"`s` has no array {name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not vars(self).get(name, self):  # `s.x += 1` ends by assigning s.x to itself.
            raise WorkloadError(
                f"s.{name} cannot be replaced. Assign to s.{name}[:], or swap arrays in variables of the function."
            )
