"""What `args`, `to_symbols` and `from_symbols` find in `s`. They run ahead of the device, so it has no values."""

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from .values import Array, ArrayHolder

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
# The special methods that need a value, by what the message calls their use.
_USES = {
    "test": "bool",
    "compare": "eq ne lt le gt ge",
    "search": "contains",
    "look something up by": "hash",
    "make a number of": "int float complex index round trunc floor ceil",
    "make text of": "str format bytes",
    "give NumPy": "array",
    "change": "setitem delitem",
    "compute with": f"neg pos abs invert {_OPERATORS} r{_OPERATORS.replace(' ', ' r')}",
}


class ValueNeeded(BaseException):
    """It is no `Exception`, since functions such as `np.array_equal` catch those, and give an answer all the same."""


class Placeholder(ArrayHolder):
    """Stands for an array on the device. It has a type, a shape and parts, and refuses every other use."""

    def __len__(self) -> int:
        return len(self._array) if self.shape else self._refuse("take the length of")

    def __getitem__(self, index: Any) -> "Placeholder":
        return Placeholder(self._array[index])

    def __iter__(self) -> Iterator["Placeholder"]:
        """Rows are places, as parts are. Elements would be values."""
        return (self[n] for n in range(len(self))) if self.ndim > 1 else self._refuse("loop over")

    def __reversed__(self) -> Iterator["Placeholder"]:
        return reversed(list(self))

    def __getattr__(self, name: str) -> NoReturn:
        if name[0] != "_" and any(hasattr(kind, name) for kind in (np.ndarray, int, float)):
            self._refuse(f"use `.{name}` of")
        raise AttributeError(f"an array of `s` has no attribute {name}")

    def __repr__(self) -> str:
        return f"<the place of {self._array.label}>"

    def _refuse(self, use: str) -> NoReturn:
        raise ValueNeeded(f"{use} {self._array.label}")


for _use, _methods in _USES.items():
    for _method in _methods.split():
        setattr(Placeholder, f"__{_method}__", lambda self, *_, use=_use, **__: self._refuse(use))


class Placeholders:
    """The `s` itself."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        vars(self).update({name: Placeholder(one) for name, one in arrays.items()})

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"`s` has no array {name}")

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise ValueNeeded(f"change s.{name}")
