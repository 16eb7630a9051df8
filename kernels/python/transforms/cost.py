"""How much work one call of a function can be at most, read from its syntax and the parameters.

Only the speed and the length of launches depend on this, and never a result.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ...cpp.function import CFunction
from ...declaration.workload import Bound
from ...errors import NoSource
from ...introspection.ownership import is_ours
from ...introspection.references import plain_function
from .array_shapes import KnownValues, known_arguments
from .definition import Definition, read
from .ranges import bounds_of
from .syntax import assignments, within

# In operations. Light work waits mostly for memory, or for the loop around it. Short work makes no launch late.
LIGHT, SHORT = 128, 8192

_YIELDS = ast.Yield | ast.YieldFrom
_OPERATIONS = ast.BinOp | ast.UnaryOp | ast.Compare | ast.AugAssign | ast.Subscript


def most_operations(function: Any, bound: Bound, arguments: int) -> float:
    """Of a function of the workload, with so many `arguments`. Infinite if a loop has no known bound."""
    return operations_of(function, known_arguments(bound, arguments), math.inf)


def is_long(function: Any, bound: Bound, arguments: int) -> bool:
    """Whether those of its loops that have a known bound are enough to make a launch late."""
    return operations_of(function, known_arguments(bound, arguments), 1) > SHORT


def operations_of(
    function: Any, arguments: Sequence[Callable[[], Any]], unknown: float, callers: Sequence[Any] = ()
) -> float:
    """Each of `arguments` gives the value of one, or raises. A loop with no known bound counts as `unknown` turns."""
    if isinstance(function, CFunction) or function in callers:
        return unknown
    try:
        definition = read(plain_function(function) or function)
    except NoSource:
        return unknown
    return _Cost(definition, arguments, unknown, (*callers, function)).of(*definition.body)


class _Cost(KnownValues):
    def __init__(
        self, definition: Definition, arguments: Sequence[Any], unknown: float, callers: Sequence[Any]
    ) -> None:
        super().__init__(definition, dict(zip(definition.parameters, arguments, strict=False)))
        self._unknown, self._callers = unknown, callers

    def of(self, *nodes: ast.AST) -> float:
        return sum(map(self._of, nodes))

    def _of(self, node: ast.AST) -> float:
        match node:
            case ast.While() | ast.For() if any(isinstance(one, _YIELDS) for one in within(node.body)):
                return self._of_parts(node)  # Its turns are shared out among steps.
            case ast.While():
                return max(self._unknown, self._counted_turns(node)) * (1 + self._of_parts(node))
            case ast.For(iter=values, body=body, orelse=after):
                return self.of(values, *after) + self._turns(values) * (1 + self.of(*body))
            case ast.ListComp(generators=loops) | ast.GeneratorExp(generators=loops):
                return math.prod(self._turns(one.iter) for one in loops) * (1 + self._of_parts(node))
            case ast.Call():
                return self._of_call(node, self._unknown) + self.of(*node.args, *node.keywords)
            case ast.Name() | ast.Attribute() if self._is_helper(helper := self._definition.static(node)):
                # It is passed on, to be called elsewhere.
                return operations_of(helper, [], self._unknown, self._callers)
        return isinstance(node, _OPERATIONS) + self._of_parts(node)

    def _of_parts(self, node: ast.AST) -> float:
        return self.of(*ast.iter_child_nodes(node))

    def _of_call(self, call: ast.Call, unknown: float) -> float:
        if not self._is_helper(callee := self._definition.static(call.func)):
            return 1 + self.of(call.func)
        is_plain = not any(isinstance(one, ast.Starred) for one in call.args)
        arguments = [partial(self.constant, one) for one in call.args] if is_plain else []
        return operations_of(callee, arguments, unknown, self._callers)

    def _is_helper(self, value: Any) -> bool:
        """The functions that Slicewise gives its users count as one operation."""
        if not (function := plain_function(value)):
            return isinstance(value, CFunction)
        return not is_ours(function) or function.__module__ == self._definition.function.__module__

    def _turns(self, values: ast.expr) -> float:
        return self._unknown if (turns := self._length(values)) == math.inf else turns

    def _counted_turns(self, loop: ast.While) -> int:
        """The most that a variable which it counts by ones is compared with, or is given."""
        counters = set[str]()
        for node in within(loop.body):
            match node:
                case ast.AugAssign(ast.Name(name), ast.Add() | ast.Sub(), ast.Constant(1)):
                    counters.add(name)
                case ast.Assign(
                    [ast.Name(name)], ast.BinOp(ast.Name(same), ast.Add() | ast.Sub(), ast.Constant(1))
                ) if name == same:
                    counters.add(name)
        given, most = assignments(self._definition.body), 0
        limits = [one for name in counters for one in given[name] if one]
        for node in within([loop]):
            if isinstance(node, ast.Compare) and any(
                getattr(one, "id", None) in counters for one in (node.left, *node.comparators)
            ):
                limits += [node.left, *node.comparators]
        for limit in limits:
            with suppress(Exception):
                most = max(most, operator.index(self.constant(limit)))
        return most

    def _length(self, values: ast.expr) -> float:
        """The most of them, but at least one."""
        with suppress(Exception):
            return max(1, len(values.elts if isinstance(values, ast.Tuple) else self.evaluate(values)))
        callee = self._definition.static(values.func) if isinstance(values, ast.Call) else None
        given: list[ast.expr] = getattr(values, "args", [])
        if given and (callee is enumerate or callee is zip):
            return min(map(self._length, given[:1] if callee is enumerate else given))
        if callee is range and 1 <= len(given) <= 2:  # As in range(max(i - 2, 0), min(i + 3, n)).
            start, stop, _ = bounds_of(given)
            starts, stops = list(self._limits(start, max)), list(self._limits(stop, min))
            spans = (max(1, end - first) for base, first in starts for other, end in stops if base == other)
            return min(spans, default=math.inf)
        return math.inf

    def _limits(self, bound: ast.expr, extreme: Any) -> Iterator[tuple[str, int]]:
        """What `bound` is the `extreme` of, each as the text of an unknown, and a number that is added to that."""
        with suppress(Exception):
            yield "", int(self.constant(bound))
        match bound:
            case ast.Call(callee, given) if self._definition.static(callee) is extreme:
                yield from (limit for one in given for limit in self._limits(one, extreme))
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                with suppress(Exception):
                    offset = int(self.constant(right)) * (1 if isinstance(sign, ast.Add) else -1)
                    yield from ((base, number + offset) for base, number in self._limits(left, extreme))
            case _:
                yield ast.dump(bound), 0

    def evaluate(self, expression: ast.expr) -> Any:
        """It runs no helper that may take long."""
        if any(
            isinstance(one, ast.Call) and self._of_call(one, math.inf) > SHORT for one in within([expression])
        ):
            raise LookupError
        return super().evaluate(expression)
