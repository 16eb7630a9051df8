"""Joins the stages, for the functions of one workload."""

from contextlib import AbstractContextManager
from types import FunctionType
from typing import Any

from ....introspection.references import plain_function
from ..target import USERS, Target
from . import ir_internals
from .analysis import Call
from .ir_internals import TypedCode
from .low_bits import note_bits_used
from .values import Value


class CheckedCode:
    def __init__(self, target: Target, has_checks: bool) -> None:
        self._target, self._has_checks = target, has_checks
        self._lowerings: dict[Any, Any] = {}
        self._typed: dict[Any, TypedCode] = {}

    def watching(self) -> AbstractContextManager[None]:
        """Numba must compile the user's functions within this."""
        return ir_internals.watching(self._target.compiler_classes, self._is_users, self._lowerings)

    def analyse(self, compiled: Any, arguments: tuple[Value, ...]) -> Call | None:
        """None for a function of Slicewise's own."""
        with self.watching():  # A helper with several signatures is compiled as it is met.
            code = self._code(compiled)
        if not code:
            return None
        call = Call(code)
        call.analyse(arguments)
        if self._has_checks:
            # Masks are told by their ranges. What is then checked has a narrower range than if it wrapped.
            note_bits_used(call)
            call.analyse(arguments)
        return call

    def _is_users(self, function: FunctionType) -> bool:
        return bool(function.__globals__.get(USERS))

    def _code(self, compiled: Any) -> TypedCode | None:
        key = compiled.fndesc
        if key in self._lowerings and key not in self._typed:
            self._typed[key] = TypedCode(self._lowerings[key], self._callee)
        return self._typed.get(key)

    def _callee(self, function: Any, signature: Any) -> Any:
        """A helper's code, or else the plain function that was replaced, or the function itself."""
        target = self._target
        if choose := target.variants.get(function):
            function = target.translate(choose(*signature.args[0]))
        if (plain := plain_function(function)) and self._is_users(plain):
            return self._code(target.compile(function, signature.args))
        return next((given for given, one in target.replacements.items() if one is function), function)
