"""Whether code has floats, whose last bits may depend on the compiler and the card."""

import re
from collections.abc import Iterable

from .syntax import Function

_FLOAT = re.compile(r"(b|t)?f\d+(x2)?|e\dm\d(x2)?")


def has_floats(functions: Iterable[Function]) -> bool:
    instructions = (one for function in functions for one in function.instructions())
    return any(_FLOAT.fullmatch(modifier) for one in instructions for modifier in one.modifiers)
