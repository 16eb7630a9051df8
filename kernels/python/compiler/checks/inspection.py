"""Runs the checks on the user's functions, once they are compiled."""

from collections.abc import Iterable

from numba import types

from ....errors import error_at
from ....faults import Caution
from ...transforms.substitutes import Platform
from ..integers.ir_internals import TypedCode
from . import lifetimes, numbers, portability


def inspect_types(
    forms: Iterable[TypedCode], platform: Platform, has_pythons_integers: bool
) -> tuple[set[int], list[Caution]]:
    """Raises for what is certainly wrong. Returns the widths of the floats in them, and what may be wrong."""
    floats, cautions = set(), []
    for code in forms:
        parts = [getattr(one, "underlying_float", one) for one in code.types.values()]
        floats |= {one.bitwidth for one in parts if isinstance(one, types.Float)}
        found = [*lifetimes.objections(code, platform), *numbers.objections(code)]
        found += () if has_pythons_integers else numbers.mixed_signs(code)
        found += portability.objections(code) if platform == "cpu" else ()
        file = code.function.__code__.co_filename
        for line, cause, kind, is_cpu_only in found:
            if not (kind or is_cpu_only):
                raise error_at(file, line, cause)
            cautions.append(Caution(file, line, cause, kind))
    return floats, cautions
