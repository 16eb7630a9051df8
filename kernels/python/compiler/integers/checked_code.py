"""Joins the stages, for the functions of one workload."""

import math
import operator
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from ....declaration.workload import Bound
from ....errors import error_at
from ....introspection.dispatcher_internals import decoration_of
from ....introspection.ownership import is_ours
from ...transforms.decorators import ChosenByType
from ..target import Target
from . import typing_internals
from .analysis import Call
from .ir_internals import TypedCode, function_of, original
from .low_bits import note_bits_used
from .promotion import bare, meaning
from .values import Value

_INVERTED_TRUTH = (
    "`~` of a truth value is -1 or -2 for Python's bool, but `not` for NumPy's, and compiled code cannot tell them "
    "apart. Write `not x`, or `~int(x)` for the integer."
)
_FMOD_OF_ARRAY = (
    "fmod of a whole array is wrong for negative integers in compiled code. Loop over the elements."
)


class CheckedCode:
    def __init__(self, target: Target, bound: Bound, transform: Callable[[Any], Any]) -> None:
        self._target, self._has_checks, self._transform = target, bound.has_checks, transform
        # A campaign that began in format 2 or before keeps Numba's integers, and with them its bits.
        self.has_pythons_integers = bound.first_format > 2
        self._lowerings: dict[Any, Any] = {}
        self._typed: dict[Any, TypedCode] = {}

    def watching(self) -> AbstractContextManager[None]:
        """Numba must compile the user's functions within this."""
        return typing_internals.watching(self._target.compiler_classes, self._is_promoted, self._lowerings)

    def typed_forms(self, functions: Collection[FunctionType]) -> list[TypedCode]:
        """One for each signature that one of them was compiled for. Their calls of helpers are not followed."""
        found = (one for one in self._lowerings.values() if function_of(one) in functions)
        return [TypedCode(one, lambda function, _: self._replaced_by(function)) for one in found]

    def analyse(self, compiled: Any, arguments: tuple[Value, ...]) -> Call | None:
        """None if it has Numba's integers, as a function of Slicewise's own does."""
        if not self._is_promoted(function_of(self._lowerings[compiled.fndesc])):
            return None
        with self.watching():  # A helper with several signatures is compiled as it is met.
            call = Call(self._code(compiled))
        call.analyse(arguments)
        if self._has_checks:
            # Masks are told by their ranges. What is then checked has a narrower range than if it wrapped.
            note_bits_used(call)
            call.analyse(arguments)
        return call

    def checked_forms(self) -> list[TypedCode]:
        """Those that have been analysed, with their helpers, unless the workload has turned the checks off."""
        return list(self._typed.values()) if self._has_checks else []

    def _is_promoted(self, function: FunctionType) -> bool:
        return self.has_pythons_integers and not is_ours(function)

    def _code(self, compiled: Any) -> TypedCode:
        key = compiled.fndesc
        if key not in self._typed:
            code = TypedCode(self._lowerings[key], self._callee)
            _refuse_unlike_python(code)
            self._typed[key] = code
        return self._typed[key]

    def _callee(self, function: Any, signature: Any) -> Any:
        """A helper's code, or else the plain function that was replaced, or the function itself."""
        target, told = self._target, decoration_of(function)
        if helper := target.variants.get(function):
            function = target.translate(helper.choose(*signature.args[0]))
        elif told and told.is_ufunc and not any(isinstance(one, types.Array) for one in signature.args):
            # The CPU has left it to Numba, in case it is given arrays.
            helper = self._transform(function)
            is_chosen = isinstance(helper, ChosenByType)
            function = target.translate(helper.variant(*signature.args) if is_chosen else helper)
        if (plain := original(function)) is not function and not is_ours(plain):
            return self._code(target.compile(function, signature.args))
        return self._replaced_by(function)

    def _replaced_by(self, function: Any) -> Any:
        return next((given for given, one in self._target.replacements.items() if one is function), function)


def _refuse_unlike_python(code: TypedCode) -> None:
    """The operations to which compiled code cannot give Python's value."""
    for use in code.uses():
        if use.function is operator.invert and isinstance(bare(use.result), types.Boolean):
            raise error_at(*use.place, _INVERTED_TRUTH)
        is_signed_array = isinstance(use.result, types.Array) and getattr(use.result.dtype, "signed", False)
        if is_signed_array and meaning(original(use.function), use.given) in (np.fmod, math.fmod):
            raise error_at(*use.place, _FMOD_OF_ARRAY)
