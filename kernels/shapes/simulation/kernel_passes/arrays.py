"""What a host step finds in `s`: arrays on the device, which it can launch kernels on, read and assign to."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from ....cuda_kernels.declaration import running_step
from ....cuda_kernels.values import Array, ArrayHolder, is_view_index
from ....errors import WorkloadError

_VIEW_METHODS = "diagonal", "getfield", "squeeze", "swapaxes", "transpose", "view"
_OF_HOST_MEMORY = "base", "ctypes", "data", "flat"  # These would lead to a copy, and not to the device.
# NumPy's own code for these uses only an array's attributes and slices.
_NEED_NO_VALUES = np.shape, np.ndim, np.size, np.transpose, np.swapaxes, np.moveaxis, np.flip, np.split


class StateArray(ArrayHolder, NDArrayOperatorsMixin):
    """Whatever NumPy gives as a view is one here. Any use of its values reads them, and is then as in NumPy."""

    # The target and source that would reverse the last copy of a row.
    _undoing: tuple[str, str] | None = None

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
            return self._applied(itemgetter(index))
        view = self._array[index]
        if view.shape or view.dtype.names or ... in (index if isinstance(index, tuple) else (index,)):
            return StateArray(view)
        return _element_type(view.dtype.type)(running_step.get().read(view)[()])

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
        """Each element is read in its turn, since the loop may launch what changes it."""
        return (self[n] for n in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values(), dtype, copy=copy)

    def __array_function__(self, function: Any, types: Any, args: Any, how: Any) -> Any:
        if args and args[0] is self and function not in _NEED_NO_VALUES:
            return self._applied(lambda values: function(values, *args[1:], **how))
        return np.empty(0).__array_function__(function, (), args, how)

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
        if name.startswith("_") or name in _OF_HOST_MEMORY or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array of `s` has no attribute {name}")
        if name in _VIEW_METHODS:
            return lambda *args, **how: StateArray(self._array.viewed(methodcaller(name, *args, **how)))
        if name in ("mT", "real") or (name == "imag" and self.dtype.kind == "c"):
            return StateArray(self._array.viewed(attrgetter(name)))
        if callable(getattr(np.ndarray, name)):
            return lambda *args, **how: self._applied(methodcaller(name, *args, **how))
        return self._applied(attrgetter(name))

    def _applied(self, function: Callable[[NDArray[Any]], Any]) -> Any:
        """What it makes of the values. A view of those would fall behind the device, so it becomes one of this."""
        values = self._values()
        if self._array.layout != "C":  # The strides decide between a view and a copy.
            values, dense = self._array.on_host()[1], values
            values[...] = dense
            values.flags.writeable = False

        def live(one: Any) -> Any:
            is_view = isinstance(one, np.ndarray) and np.may_share_memory(one, values)
            return StateArray(self._array.part(values, one)) if is_view else one

        result = function(values)
        is_of_arrays = type(result) in (list, tuple) and result and isinstance(result[0], np.ndarray)
        return type(result)(map(live, result)) if is_of_arrays else live(result)

    def _values(self) -> NDArray[Any]:
        """They are read-only, since a change to them would not reach the device."""
        return running_step.get().read(self._array)


@cache
def _element_type(kind: type) -> type:
    """CuPy's elements are views, and can be filled. With NumPy's numbers that silently does nothing."""

    def fill(self: Any, value: Any) -> NoReturn:
        raise ValueError("An element of an array of `s` is a number. Assign to it, as in s.x[3] = 0.")

    return type(kind.__name__, (kind,), {"fill": fill, "__repr__": lambda self: repr(kind(self))})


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
