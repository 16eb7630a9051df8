"""Refuses the operations on integers that compiled code cannot give Python's value."""

import operator

from numba import types

from ....errors import error_at
from .ir_internals import TypedCode
from .promotion import bare

_INVERTED_TRUTH = (
    "`~` of a truth value is -1 or -2 for Python's bool, but `not` for NumPy's, and compiled code cannot tell them "
    "apart. Write `not x`, or `~int(x)` for the integer."
)


def refuse_unlike_python(code: TypedCode) -> None:
    for use in code.uses():
        if use.function is operator.invert and isinstance(bare(use.result), types.Boolean):
            raise error_at(*use.place, _INVERTED_TRUTH)
