"""Views: values that compiled code indexes like a read-only array, and whose elements a function of ours computes."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types

from .diagnostics import misuse
from .intrinsics import WORDS
from .target import Target

_taught: set[type[Target]] = set()  # Numba keeps what it learns of an operator for the life of the process.


class ViewType(types.Type):
    """A pointer to words. `reader(index_type)` gives the plain function `read(words, index)`."""

    def __init__(self, target: Target, name: str, length: int, reader: Callable[[Any], Any]) -> None:
        self.target, self.length, self.reader = target, length, reader
        super().__init__(name)

    @property
    def key(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.reader


def view_maker(view: ViewType) -> Any:
    """`make(words)`, for compiled code."""
    target = view.target
    if type(target) not in _taught:
        _taught.add(type(target))
        target.like_a_pointer(ViewType)
        target.overload(operator.getitem, _getitem)
        target.overload(operator.setitem, _setitem)
        target.overload(len, _length)
    return _converter(target, WORDS, view)


def _converter(target: Target, given: Any, wanted: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(wanted))

    return target.intrinsic(lambda typing, pointer: (wanted(given), emit))


def _getitem(view: Any, index: Any) -> Any:
    if not isinstance(view, ViewType):
        return None
    read, words_of = view.reader(index), _converter(view.target, view, WORDS)
    return view.target.clone(lambda view, index: read(words_of(view), index))  # pyright: ignore


def _setitem(view: Any, index: Any, value: Any) -> None:
    if isinstance(view, ViewType):
        raise misuse(f"{view.name} is read-only. Copy its cells to an array of the state.")


def _length(view: Any) -> Any:
    if not isinstance(view, ViewType):
        return None
    length = view.length
    return lambda view: length
