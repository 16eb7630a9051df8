"""Refuses the operations on integers that compiled code cannot give Python's value."""

import math
import operator

import numpy as np
from numba import types

from ....errors import error_at
from .ir_internals import TypedCode, original
from .promotion import bare, meaning

_INVERTED_TRUTH = (
    "`~` of a truth value is -1 or -2 for Python's bool, but `not` for NumPy's, and compiled code cannot tell them "
    "apart. Write `not x`, or `~int(x)` for the integer."
)
_FMOD_OF_ARRAY = (
    "fmod of a whole array is wrong for negative integers in compiled code. Loop over the elements."
)


def refuse_unlike_python(code: TypedCode) -> None:
    for use in code.uses():
        if use.function is operator.invert and isinstance(bare(use.result), types.Boolean):
            raise error_at(*use.place, _INVERTED_TRUTH)
        is_signed_array = isinstance(use.result, types.Array) and getattr(use.result.dtype, "signed", False)
        if is_signed_array and meaning(original(use.function), use.given) in (np.fmod, math.fmod):
            raise error_at(*use.place, _FMOD_OF_ARRAY)
