"""The user's functions as plain Python can run them, where they use CUDA's names or Numba's decorators."""

import inspect
import numbers
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from ..errors import NoSource
from ..source.dispatcher_internals import decoration_of
from ..source.ownership import is_ours
from ..source.references import plain_function, references, users_functions
from .definition import read
from .substitutes import substitute
from .syntax import replace_nodes


@cache
def interpreted(value: Any) -> Any:
    """A function that has no use for Numba is left as it is."""
    function = plain_function(value)
    if (
        not function
        or inspect.isgeneratorfunction(function)
        or not any(map(_uses_numba, users_functions(function)))
    ):
        return function or value
    try:
        definition = read(function)
    except NoSource:
        return function
    substitute(definition, "python")

    def change(node: Any) -> Any:
        helper = plain_function(found := definition.static(node))
        return (
            definition.refer(_helper(found), helper.__name__.strip("<>"))
            if helper and not is_ours(helper)
            else None
        )

    replace_nodes(definition.body, change)
    made, only = (
        definition.define(definition.parameters, definition.body),
        function.__code__.co_kwonlyargcount,
    )
    code = made.__code__.replace(co_argcount=made.__code__.co_argcount - only, co_kwonlyargcount=only)
    made.__code__, made.__defaults__, made.__kwdefaults__ = (
        code,
        function.__defaults__,
        function.__kwdefaults__,
    )
    return made


def _uses_numba(function: FunctionType) -> bool:
    homes = (
        getattr(one, "__module__", None) or getattr(one, "__name__", "")
        for one in references(function).values()
    )
    return any(str(home).startswith("numba") for home in homes) or any(
        map(decoration_of, references(function).values())
    )


def _helper(value: Any) -> Any:
    """A function from `njit` means what it gives when it is called: its integers wrap, for one.

    One that is given an array runs as plain Python, to have its indices checked, unless it has a signature.
    """
    decoration = decoration_of(value)
    kinds = (numbers.Number, np.bool_, *([np.ndarray] if decoration and decoration.signatures else []))

    def call(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values())
        if decoration and not decoration.is_cuda and all(isinstance(one, kinds) for one in given):
            try:
                return value(*arguments, **keywords)
            except Exception as error:  # Numba alone cannot call a plain helper, nor one of ours.
                if not isinstance(error, TypeError) and not type(error).__module__.startswith("numba"):
                    raise
        return interpreted(value)(*arguments, **keywords)

    return call
