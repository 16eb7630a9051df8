"""What a kernel does with its results.

These bodies run only in plain Python. `device/` holds the compiled form of each.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def add(total: Any, *index_and_value: Any) -> None:
    """`add(total, value)` adds to a `Sum`, and `add(total, index, value)` to one cell of a `Sum` with a shape."""
    total.add(*index_and_value)


def keep_max(total: Any, value: Any) -> None:
    """Offer `value` to a `Max`, which remembers the item too."""
    total.keep_max(value)


def keep_min(total: Any, value: Any) -> None:
    """Offer `value` to a `Min`, which remembers the item too."""
    total.keep_min(value)


def tally(total: Any, index: Any) -> None:
    """Count one in bin `index` of a `Histogram`."""
    total.tally(index)


def emit(out: Any, *values: Any) -> None:
    """Append one record: a value for each column, in the order of their declaration."""
    out._emit(values)


def finish(out: Any) -> None:
    """In a sweep, make this item the campaign's last. In chains, end this lane once the present call returns."""
    out._finish()


def total_of(total: Any) -> Any:
    """The value of a `Simulation`'s step total, over the passes of this step that came before this one.

    That of a map is read one cell at a time, as `total_of(out.NAME)[index]`, and not in a pass that adds to it.
    """
    return total.value


def local_array(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """A zeroed scratch array of constant shape. Pass it down to helpers; never return it."""
    return np.zeros(shape, dtype)
