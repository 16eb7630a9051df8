"""Arrays that see which index of a pass touches each cell, for a sample of the indices of any size of state.

Indices outside the sample are never run, so after such a pass most cells hold nothing that can be trusted. Reading
one gives `UNKNOWN`, which spreads through arithmetic, and ends the call if it would decide a branch or an address.
So every access that is seen is one that the real simulation makes.
"""

import math
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ...declaration.workload import Bound
from ...errors import ResultError
from ...python.interpreter import arithmetic
from ...python.interpreter.arithmetic import Opaque
from ...python.interpreter.outputs import Out
from ...python.transforms import stand_ins

MOST_CELLS_AT_ONCE = 4096
REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all")

Cell = tuple[int, ...]


class Undecided(BaseException):
    """The call depends on what the sample did not compute."""


class _Unknown(Opaque):
    __array_ufunc__ = None  # NumPy's numbers then leave an operation to us.

    def _spread(self, *others: Any) -> "_Unknown":
        return self

    def _decide(self, *others: Any, **options: Any) -> NoReturn:
        raise Undecided

    __bool__ = __index__ = __int__ = __float__ = __complex__ = __round__ = __array__ = __getattr__ = _decide  # pyright: ignore


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(_Unknown, f"__{_name}__", _Unknown._spread)
    setattr(_Unknown, f"__r{_name}__", _Unknown._spread)
for _name in "neg pos abs invert lt le gt ge eq ne".split():  # noqa: SIM905
    setattr(_Unknown, f"__{_name}__", _Unknown._spread)

UNKNOWN: Any = _Unknown()


@dataclass
class UnknownMap:
    """The value of a step total that is a map."""

    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return UNKNOWN

    def __iter__(self) -> NoReturn:
        raise Undecided  # Python would otherwise index it without end.


@dataclass
class _WatchedTotal:
    """A total that is unknown once any of its terms is."""

    total: Any
    is_known: bool

    @property
    def value(self) -> Any:
        if self.is_known:
            return self.total.value
        return UnknownMap(shape[0]) if (shape := getattr(self.total.declared, "shape", ())) else UNKNOWN

    def __getattr__(self, method: str) -> Any:
        return partial(self._take, getattr(self.total, method))

    def _take(self, method: Any, *values: Any) -> None:
        try:
            method(*values)
        except Undecided:
            self.is_known = False


class WatchedOut(Out):
    """`out` for the passes of one step. An unknown result decides nothing, so it does not end the call."""

    def __init__(self, bound: Bound, step: int, has_totals: bool) -> None:
        """`has_totals` unless earlier passes of the step are left out."""
        super().__init__(bound, "", step)
        self._step = step
        vars(self).update({n: _WatchedTotal(getattr(self, n), has_totals) for n in self._outcome.totals})

    def _emit(self, values: tuple[Any, ...]) -> None:
        pass

    def _end_pass(self, incomplete: set[str]) -> None:
        """Calls that were not run may have added to the step totals in `incomplete`."""
        for name in self._bound.step_totals:
            watched = getattr(self, name)
            watched.is_known &= name not in incomplete
            with suppress(ResultError):  # The campaign itself will come to that, and say so.
                watched.total.settle()


class Access(NamedTuple):
    index: Any  # That of the pass.
    kind: str  # "reads", "writes", or for `cuda.atomic` "updates".
    value: Any
    file: str
    line: int


class Conflict(NamedTuple):
    cell: Cell
    first: Access
    second: Access


@dataclass
class Cells:
    """One array of the state: the values that are known, and who has touched what in the present pass."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    others: Callable[[Cell], Any]  # Gives each cell that is not among the `values`.
    values: dict[Cell, Any] = field(default_factory=dict)
    touched: dict[Cell, list[Access]] = field(default_factory=dict)
    index: Any = None  # The index that is running.
    conflict: Conflict | None = None

    def read(self, cell: Cell) -> Any:
        value = self._value(cell)
        self._note(cell, "reads", value)
        return value if value is UNKNOWN else self.dtype.type(value)

    def write(self, cell: Cell, value: Any) -> None:
        self.values[cell] = value = value if value is UNKNOWN else np.array(value).astype(self.dtype)[()]
        self._note(cell, "writes", value)

    def end_pass(self, finished: set[Any] | None) -> None:
        """Unless all indices ran, trust only the cells of the `finished` ones. Without a race, no other has them."""
        if finished is not None:
            kept = [
                cell
                for cell, accesses in self.touched.items()
                if any(one.index in finished and one.kind != "updates" for one in accesses)
            ]
            self.values, self.others = {cell: self._value(cell) for cell in kept}, lambda cell: UNKNOWN
        self.touched, self.conflict = {}, None

    def _value(self, cell: Cell) -> Any:
        return self.values[cell] if cell in self.values else self.others(cell)

    def _note(self, cell: Cell, kind: str, value: Any) -> None:
        frame: Any = sys._getframe()
        while (module := frame.f_globals.get("__name__", "")).startswith(
            ("numpy", __name__, stand_ins.__name__, arithmetic.__name__)
        ):
            kind, frame = "updates" if module == stand_ins.__name__ else kind, frame.f_back
        access = Access(self.index, kind, value, frame.f_code.co_filename, frame.f_lineno)
        earlier = self.touched.setdefault(cell, [])
        for other in earlier:
            if other.index != self.index and _conflict(other, access):
                self.conflict = self.conflict or Conflict(cell, other, access)
        alike = [other.index for other in earlier if other.kind == kind]
        if len(alike) < 2 and self.index not in alike:  # Two of a kind are enough to meet any later access.
            earlier.append(access)


def _conflict(a: Access, b: Access) -> bool:
    """Indices that all write one value, such as a flag, give the same in any order."""
    if a.kind == b.kind == "writes":
        return a.value is not UNKNOWN and b.value is not UNKNOWN and a.value.tobytes() != b.value.tobytes()
    return a.kind != b.kind


@dataclass
class _Reshaped:
    """The cells of a whole array, under another shape."""

    cells: "Cells | _Reshaped"
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, cell: Cell) -> Any:
        return self.cells.read(self._own(cell))

    def write(self, cell: Cell, value: Any) -> None:
        self.cells.write(self._own(cell), value)

    def _own(self, cell: Cell) -> Cell:
        return tuple(map(int, np.unravel_index(np.ravel_multi_index(cell, self.shape), self.cells.shape)))


class WatchedArray:
    """An array of the state, or a view of one. Each axis is a position, or a range of them."""

    def __init__(self, cells: Cells | _Reshaped, axes: tuple[int | range, ...] | None = None) -> None:
        self._cells, self._axes = cells, tuple(map(range, cells.shape)) if axes is None else axes
        self.dtype = cells.dtype
        self.shape = tuple(len(axis) for axis in self._axes if isinstance(axis, range))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (self[n] for n in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        axes: Any = self._narrowed(key)
        return (
            WatchedArray(self._cells, axes)
            if any(isinstance(a, range) for a in axes)
            else self._cells.read(axes)
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        view = WatchedArray(self._cells, self._narrowed(key))
        values = [value] * len(view._all()) if value is UNKNOWN else np.broadcast_to(value, view.shape).flat
        for cell, one in zip(view._all(), values, strict=True):
            self._cells.write(cell, one)

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        return np.array([np.array(self._cells.read(cell)) for cell in self._all()], self.dtype).reshape(
            self.shape
        )

    def __getattr__(self, name: str) -> Any:
        if name not in REDUCTIONS:
            raise Undecided  # Such as `view`, whose result could be written to unseen.
        return partial(self._reduced, name)

    def reshape(self, *shape: Any) -> "WatchedArray":
        if self._axes != tuple(map(range, self._cells.shape)):
            raise Undecided
        shape = np.broadcast_to(False, self.shape).reshape(*shape).shape  # This takes no memory.
        return WatchedArray(_Reshaped(self._cells, shape, self.dtype))

    def ravel(self) -> "WatchedArray":
        return self.reshape(-1)

    def fill(self, value: Any) -> None:
        self[:] = value

    def _reduced(self, name: str) -> Any:
        """Of a large array, the first cells are enough to meet a write."""
        axes = (axis[:MOST_CELLS_AT_ONCE] if isinstance(axis, range) else (axis,) for axis in self._axes)
        values = [
            self._cells.read(cell)
            for cell in islice(product(*axes), 64 if self.size > MOST_CELLS_AT_ONCE else None)
        ]
        is_known = len(values) == self.size and not any(value is UNKNOWN for value in values)
        return getattr(np.array(values), name)() if is_known else UNKNOWN

    def _all(self) -> list[Cell]:
        if self.size > MOST_CELLS_AT_ONCE:
            raise Undecided
        return list(product(*(axis if isinstance(axis, range) else (axis,) for axis in self._axes)))

    def _narrowed(self, key: Any) -> tuple[int | range, ...]:
        parts, axes = list(key) if isinstance(key, tuple) else [key], []
        if len(parts) > self.ndim or any(part is Ellipsis or part is None for part in parts):
            raise Undecided
        for axis in self._axes:
            if isinstance(axis, range) and parts:
                part = parts.pop(0)
                if not isinstance(part, slice) and not -len(axis) <= operator.index(part) < len(axis):
                    raise IndexError(f"index {part} is out of bounds for an axis of length {len(axis)}")
                axis = axis[part]
            axes.append(axis)
        return tuple(axes)
