"""Runs the checks on the user's functions, once they are compiled."""

from collections.abc import Iterable
from types import FunctionType

from numba import types

from ....errors import error_at
from ....faults import Caution
from ..numba_internals import typed_forms
from ..target import Target
from . import lifetimes, numbers, portability


def inspect_types(
    target: Target, functions: Iterable[FunctionType], has_numbas_integers: bool
) -> tuple[set[int], list[Caution]]:
    """Raises for what is certainly wrong. Returns the widths of the floats in them, and what may be wrong."""
    floats, cautions = set(), []
    for function in functions:
        for typed in typed_forms(target.replacements.get(function)):
            parts = [getattr(one, "underlying_float", one) for one in typed.types.values()]
            floats |= {one.bitwidth for one in parts if isinstance(one, types.Float)}
            found = [*lifetimes.objections(typed, function, target), *numbers.objections(typed)]
            found += numbers.mixed_signs(typed) if has_numbas_integers else ()
            found += portability.objections(typed) if target.platform == "cpu" else ()
            for line, cause, kind, is_cpu_only in found:
                if not (kind or is_cpu_only):
                    raise error_at(function.__code__.co_filename, line, cause)
                cautions.append(Caution(function.__code__.co_filename, line, cause, kind))
    return floats, cautions
