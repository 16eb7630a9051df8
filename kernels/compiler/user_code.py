"""The user's functions, from source to checked machine code: rewritten, compiled, and then inspected."""

import warnings
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..declaration.workload import Bound
from ..errors import Caution, WorkloadError
from ..rewriting.array_shapes import ArrayLayout
from ..rewriting.rewriter import Rewriter
from ..source.references import attributes_read
from .checks.inspection import inspect_types
from .diagnostics import explained
from .target import Target


class UserCode:
    def __init__(self, target: Target, bound: Bound) -> None:
        self._target, self._bound = target, bound
        self._rewriter = Rewriter(target.platform)
        self._cautions: list[Caution] = []
        self.floats: set[int] = set()  # The widths of those that it computes with.
        self.dispatchers: dict[Any, Any] = {}  # By the function that was given.

    def compile(self, function: Any, argument_types: tuple[Any, ...]) -> Any:
        """Its last arguments are `s`, if it has one, then `p` and `out`."""
        try:
            return self._compile(self._rewriter, function, argument_types)
        except WorkloadError:
            # numba-cuda's math.floor gives a float, which serves any size of number. Some code needs Python's integer.
            if self._target.platform == "cpu" or not attributes_read(function) & {"floor", "ceil", "trunc"}:
                raise
        return self._compile(Rewriter(self._target.platform, whole_floors=True), function, argument_types)

    def warn(self) -> None:
        for file, line, text, category in dict.fromkeys(self._cautions):
            warnings.warn_explicit(text, category, file, line)

    def _compile(self, rewriter: Rewriter, function: Any, argument_types: tuple[Any, ...]) -> Any:
        target, known = self._target, [_unknown] * len(argument_types)
        known[-3:-1] = self._state if self._bound.state else _unknown, lambda: constant_params(self._bound)
        with explained(self._bound, function):
            self.dispatchers[function] = target.translate(rewriter.rewrite(function, known))
            compiled = target.compile(self.dispatchers[function], argument_types)
        floats, cautions = inspect_types(target, rewriter.functions)
        self.floats |= floats
        self._cautions += rewriter.cautions + cautions
        return compiled

    def _state(self) -> Any:
        arrays = {
            name: ArrayLayout(shape, dtype) for name, (dtype, shape) in self._bound.state.items() if shape
        }
        return SimpleNamespace(**arrays)


def constant_params(bound: Bound) -> Any:
    """`p`, to compute shapes with. Compiled code widens a small integer before it computes, and NumPy does not."""
    visible = {
        name: one.item() if isinstance(one, np.generic) else one for name, one in bound.visible().items()
    }
    return namedtuple("Params", visible)(**visible)  # pyright: ignore


def _unknown() -> Any:
    raise LookupError
