"""The user's functions as plain Python can run them, where they use CUDA's names or Numba's decorators."""

import inspect
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from ...errors import NoSource
from ...introspection.dispatcher_internals import decoration_of
from ...introspection.ownership import is_ours
from ...introspection.references import plain_function, references, users_functions
from ..transforms.definition import read
from ..transforms.substitutes import substitute
from ..transforms.syntax import replace_nodes
from .arithmetic import widen_arithmetic

_widening = ContextVar("widening", default=False)


@contextmanager
def with_compiled_widths() -> Iterator[None]:
    """Meanwhile, functions are interpreted as `arithmetic.py` says."""
    token = _widening.set(True)
    try:
        yield
    finally:
        _widening.reset(token)


def interpreted(value: Any) -> Any:
    """The function to call for one of the user's. As a rule that is itself, to be read in a debugger."""
    return _interpreted(value, _widening.get())


@cache
def _interpreted(value: Any, widens: bool) -> Any:
    function = plain_function(value)
    if not function or inspect.isgeneratorfunction(function):
        return function or value
    if not (widens or any(map(_uses_numba, users_functions(function)))):
        return function
    try:
        definition = read(function)
    except NoSource:
        return function
    substitute(definition, "python")

    def change(node: Any) -> Any:
        found = definition.static(node)
        helper = plain_function(found)
        return (
            definition.refer(_helper(found), helper.__name__.strip("<>"))
            if helper and not is_ours(helper)
            else None
        )

    replace_nodes(definition.body, change)
    if widens:
        widen_arithmetic(definition)
    made = definition.define(definition.parameters, definition.body)
    only = function.__code__.co_kwonlyargcount
    made.__code__ = made.__code__.replace(
        co_argcount=made.__code__.co_argcount - only, co_kwonlyargcount=only
    )
    made.__defaults__, made.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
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
