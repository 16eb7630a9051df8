"""Writes the shape and the type of each scratch array as constants, if they follow from parameters and constants."""

import ast
import math
import numbers
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...declaration.workload import Bound
from ...language.outputs import local_array
from .definition import Definition
from .stand_ins import MOST_CUDA_LOCAL_BYTES, cuda_local_array, filled, number_type, zeros
from .substitutes import library_name
from .syntax import assignments, blocks, copied, item, within

Arguments = Mapping[str, Callable[[], Any]]  # By parameter. Each raises if its value is not known.


class ArrayLayout:
    """Stands for an array whose elements are not known."""

    def __init__(self, shape: Any, dtype: Any) -> None:
        self.shape = tuple(map(operator.index, shape if isinstance(shape, tuple) else (shape,)))
        self.dtype, self.ndim, self.size = number_type(dtype), len(self.shape), math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]


_CONSTANT = (
    numbers.Number | np.generic | np.dtype | str | range | ArrayLayout | SimpleNamespace | ModuleType | None
)


def _like(model: Any, dtype: Any = None) -> ArrayLayout:
    return ArrayLayout(model.shape, dtype or model.dtype)


# The layout that each function's arguments give, and the value of its elements.
_NUMPY = {
    **{
        f"numpy.{name}": (lambda shape, dtype=float: ArrayLayout(shape, dtype), name == "ones")
        for name in ("zeros", "empty", "ones")
    },
    **{f"numpy.{name}_like": (_like, name == "ones") for name in ("zeros", "empty", "ones")},
}


def known_arguments(bound: Bound, count: int) -> list[Callable[[], Any]]:
    """Those of a function of the workload, whose last are `s`, if it has one, then `p` and `out`."""

    def unknown() -> Any:
        raise LookupError

    def state() -> Any:
        arrays = {name: ArrayLayout(shape, dtype) for name, (dtype, shape) in bound.state.items() if shape}
        return SimpleNamespace(**arrays)

    return [*[unknown] * (count - 3), state if bound.state else unknown, bound.constant_params, unknown]


def fix_shapes(definition: Definition, known: "KnownValues") -> bool:
    """Writes each shape that is known as numbers, and returns whether all were. The compiler explains any other."""
    calls = [
        node for node in within(definition.body) if isinstance(node, ast.Call) and _maker(definition, node)
    ]
    layouts = {}
    for call in calls:
        with suppress(Exception):
            layouts[call] = known.evaluate(call)
    for call, layout in layouts.items():
        maker, _, is_ones = _maker(definition, call)
        if maker is not zeros or 0 < layout.size * layout.dtype.itemsize <= MOST_CUDA_LOCAL_BYTES:
            shape = ast.Tuple([ast.Constant(extent) for extent in layout.shape], ast.Load())
            made = definition.call(maker, shape, definition.refer(layout.dtype.type))
            vars(call).update(vars(definition.call(filled, made, ast.Constant(1)) if is_ones else made))
    return len(layouts) == len(calls)


def _maker(definition: Definition, call: ast.Call) -> Any:
    """If the call makes an array: what does so on a device, what gives its layout, and whether it holds ones."""
    callee = definition.static(call.func)
    if any(callee is one for one in (local_array, cuda_local_array, zeros)):
        return callee, lambda shape, dtype, alignment=None: ArrayLayout(shape, dtype), False
    return (zeros, *found) if (found := _NUMPY.get(library_name(callee))) else None


class KnownValues(dict[str, Any]):
    """The values of globals, arguments and variables that are assigned once, each computed when first read."""

    def __init__(self, definition: Definition, arguments: Arguments) -> None:
        super().__init__(
            {n: value for n, value in definition.namespace.items() if n not in definition.variables}
        )
        self._definition, assigned = definition, assignments(definition.body)
        once = {name for name, found in assigned.items() if len(found) == 1} - set(definition.parameters)
        self._sources = {name: source for name, source in arguments.items() if name not in assigned}
        for node in (statement for block in blocks(definition.body) for statement in block):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._note(target, node.value, once)

    def _note(self, target: ast.expr, value: ast.expr, once: set[str]) -> None:
        """Follows `a = b = ...`, `a, b = 1, x` and `rows, columns = p.a.shape`."""
        if isinstance(target, ast.Name) and target.id in once:
            self._sources[target.id] = partial(self.constant, value)
        elif isinstance(target, ast.Tuple):
            members = (
                value.elts
                if isinstance(value, ast.Tuple)
                else [item(value, n) for n in range(len(target.elts))]
            )
            if not any(isinstance(one, ast.Starred) for one in (*target.elts, *members)):
                for pair in zip(target.elts, members, strict=False):
                    self._note(*pair, once)

    def __missing__(self, name: str) -> Any:
        if name in self._definition.namespace and name not in self._definition.variables:  # Added since.
            return self._definition.namespace[name]
        return self.setdefault(name, self._sources[name]())

    def constant(self, expression: ast.expr) -> Any:
        """Its value, unless that could change before it is read, as a list, a stream or a new array could."""
        if not self._is_constant(value := self.evaluate(expression)):
            raise LookupError
        return value

    def _is_constant(self, value: Any) -> bool:
        if isinstance(value, np.ndarray):
            arrays = (one for one in self._definition.namespace.values() if isinstance(one, np.ndarray))
            return not value.flags.writeable or any(np.may_share_memory(value, one) for one in arrays)
        if isinstance(value, tuple):
            return all(map(self._is_constant, value))
        return isinstance(value, _CONSTANT) or callable(value)

    def evaluate(self, expression: ast.expr) -> Any:
        if isinstance(expression, ast.Call) and (found := _maker(self._definition, expression)):
            keywords = {str(keyword.arg): self.evaluate(keyword.value) for keyword in expression.keywords}
            return found[1](*map(self.evaluate, expression.args), **keywords)
        if isinstance(expression, ast.Call) and self._definition.static(expression.func) is filled:
            return self.evaluate(expression.args[0])
        code = compile(ast.fix_missing_locations(ast.Expression(_unplaced(expression))), "", "eval")
        with np.errstate(all="raise"):
            return eval(code, {"__builtins__": {}}, self)


def _unplaced(expression: ast.expr) -> ast.expr:
    expression = copied(expression)
    for node in ast.walk(expression):
        vars(node).update(dict.fromkeys(node._attributes, 1))
    return expression
