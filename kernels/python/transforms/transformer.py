"""Applies the steps to a function, and to every helper that it reaches."""

import ast
import inspect
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from ...errors import NoSource
from ...faults import Caution
from ...introspection.dispatcher_internals import Decoration, decoration_of
from ...introspection.ownership import is_ours
from ...introspection.references import plain_function
from . import decorators, unassigned
from .array_shapes import Arguments, KnownValues, fix_shapes
from .definition import Definition, is_made, read
from .keywords import make_positional, name_dtypes
from .ranges import count_exactly
from .substitutes import ROUNDING, Platform, library_name, objections, substitute
from .syntax import replace_nodes, within


class _Transformed(NamedTuple):
    function: Any
    is_open: bool = False  # It makes an array whose shape might follow from its arguments.


class Transformer:
    """Transforms each helper once, but again for a call whose arguments may decide the shape of one of its arrays."""

    def __init__(
        self, platform: Platform, first_format: int, whole_floors: bool = False, ignore_types: bool = False
    ) -> None:
        self._platform: Platform = platform
        self._first_format = first_format
        self._whole_floors, self._ignore_types = whole_floors, ignore_types
        self._has_floors = self._has_types = False
        self._done: dict[Any, _Transformed] = {}
        self._under_way: list[Any] = []
        self.functions: list[FunctionType] = []  # All that it has given.
        self.cautions: list[Caution] = []

    def transform(self, value: Any, arguments: list[Any] | None = None) -> Any:
        """A plain function. Each of `arguments` gives the value of one when it is called, or raises."""
        return self._for_arguments(value, arguments).function

    def alternatives(self) -> Iterator["Transformer"]:
        """What to try if the code is refused as it was transformed.

        numba-cuda's `math.floor` gives a float, which serves any size of number, but some code needs Python's integer.
        And campaigns were begun in formats 1 and 2 that compile only without the signatures of their helpers.
        """
        if self._has_floors and self._platform == "gpu":
            yield Transformer(self._platform, self._first_format, whole_floors=True)
        if self._has_types and self._first_format <= 2:
            yield Transformer(self._platform, self._first_format, ignore_types=True)

    def _for_arguments(self, value: Any, arguments: list[Any] | None) -> _Transformed:
        if value in self._under_way:
            return _Transformed(value)  # The compiler refuses a recursion.
        self._under_way.append(value)
        try:
            if value not in self._done:
                self._done[value] = self._decorated(value, None)
            return (
                self._decorated(value, arguments)
                if self._done[value].is_open and arguments is not None
                else self._done[value]
            )
        finally:
            self._under_way.pop()

    def _decorated(self, value: Any, arguments: list[Any] | None) -> _Transformed:
        decoration = decoration_of(value) or Decoration(value, [], {}, {})
        self.cautions += decorators.ignored_options(decoration)
        if decoration.signatures or decoration.locals:
            self._has_types = True
            if self._ignore_types:
                self.cautions.append(decorators.ignored_types(decoration))
                decoration = decoration._replace(signatures=[], locals={})
        variants = [self._plain(decoration, arguments, one) for one in decoration.signatures or [None]]
        self.functions += [one.function for one in variants]
        if len(variants) == 1:
            return variants[0]
        chosen = decorators.ChosenByType(decoration, [one.function for one in variants])
        return _Transformed(chosen, variants[0].is_open)

    def _plain(self, decoration: Decoration, arguments: list[Any] | None, signature: Any) -> _Transformed:
        function = decoration.function
        try:
            definition = read(function)
        except NoSource:
            return _Transformed(function)  # The fingerprint reports that its changes go unnoticed.
        self.cautions += objections(definition, self._platform)
        self._has_floors |= any(
            library_name(definition.static(n)) in ROUNDING for n in within(definition.body)
        )
        substitute(definition, self._platform, self._whole_floors)
        make_positional(definition, _has_signatures)
        if self._first_format > 2:
            name_dtypes(definition)
        values = KnownValues(definition, {} if arguments is None else _with_omitted(definition, arguments))
        is_open = not fix_shapes(definition, values)
        is_open |= self._transform_helpers(definition, values)
        count_exactly(definition)
        if not is_made(function):
            unassigned.check_function(definition)
        decorators.convert_as_declared(definition, decoration, signature)
        return _Transformed(
            _with_defaults(definition.define(definition.parameters, definition.body), function), is_open
        )

    def _transform_helpers(self, definition: Definition, values: KnownValues) -> bool:
        """Puts each helper's transformed form in its place. Returns whether any makes an array of unknown shape."""
        found: dict[ast.AST, _Transformed] = {}
        for node in ast.walk(ast.Module(definition.body, [])):
            if isinstance(node, ast.Call) and self._is_helper(callee := definition.static(node.func)):
                is_plain = not any(isinstance(one, ast.Starred) for one in node.args)
                arguments = [partial(values.constant, one) for one in node.args] if is_plain else None
                found[node.func] = self._for_arguments(callee, arguments)
            elif node not in found and self._is_helper(helper := definition.static(node)):
                found[node] = self._for_arguments(helper, None)
        replace_nodes(
            definition.body, lambda node: definition.refer(found[node].function) if node in found else None
        )
        return any(one.is_open for one in found.values())

    def _is_helper(self, value: Any) -> bool:
        decoration = decoration_of(value)
        if decoration and decoration.is_ufunc and self._platform == "cpu":
            return False  # There it may be given arrays too.
        function = plain_function(decoration.function if decoration else value)
        return bool(function and not is_ours(function) and not inspect.isgeneratorfunction(function))


def _with_omitted(definition: Definition, arguments: list[Any]) -> Arguments:
    parameters = inspect.signature(definition.function, follow_wrapped=False).parameters
    defaults = {
        name: lambda one=one: one.default for name, one in parameters.items() if one.default is not one.empty
    }
    return defaults | dict(zip(definition.parameters, arguments, strict=False))


def _has_signatures(value: Any) -> bool:
    return bool((decoration := decoration_of(value)) and decoration.signatures)


def _with_defaults(function: FunctionType, original: FunctionType) -> FunctionType:
    """Numba needs a default for each parameter that follows one."""
    keywords, code = original.__kwdefaults__ or {}, original.__code__
    last = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    if original.__defaults__ or keywords:
        function.__defaults__ = (*(original.__defaults__ or ()), *map(keywords.get, last))
    return function
