"""Runs the checks on the user's functions, once they are compiled."""

from collections.abc import Iterable
from types import FunctionType

from numba import types

from ...errors import Caution, error_at
from ..numba_internals import typed_forms
from ..target import Target
from . import lifetimes, numbers, portability


def inspect_types(target: Target, functions: Iterable[FunctionType]) -> tuple[set[int], list[Caution]]:
    """Raises for what is certainly wrong. Returns the widths of the floats in them, and the warnings."""
    floats, cautions = set(), []
    for function in functions:
        for typed in typed_forms(target.replacements.get(function)):
            parts = [getattr(one, "underlying_float", one) for one in typed.types.values()]
            floats |= {one.bitwidth for one in parts if isinstance(one, types.Float)}
            found = [*lifetimes.findings(typed, function, target), *numbers.findings(typed)]
            for line, cause, category in [
                *found,
                *(portability.findings(typed) if target.platform == "cpu" else ()),
            ]:
                if not category:
                    raise error_at(function.__code__.co_filename, line, cause)
                cautions.append(Caution(function.__code__.co_filename, line, cause, category))
    return floats, cautions
