"""Loops over ranges of any length. Numba counts a range in a signed word, and runs a longer one no times.

The functions here state the meaning. `compiler/ranges.py` compiles them.
"""

import ast
from collections.abc import Iterable
from typing import Any

from ...declaration.items import length
from .definition import Definition
from .syntax import within

MOST_TURNS = 2**63 - 1


def loop_over(start: Any, stop: Any, step: Any, written: int) -> Iterable[int]:
    """`written` is how many bounds the user gave, on which the type of the values depends."""
    return range(start, stop, step)


def count_of(values: range, start: Any, stop: Any, step: Any) -> int:
    """The length of `values`, which is `range(start, stop, step)`, or more turns than will ever be taken."""
    return min(length(values), MOST_TURNS)


def count_exactly(definition: Definition) -> None:
    """Only where the range is iterated on the spot, since what takes its place is an iterator."""
    iterated = [
        node.iter for node in within(definition.body) if isinstance(node, ast.For | ast.comprehension)
    ]
    for call in iterated:
        if isinstance(call, ast.Call) and not call.keywords:
            callee = definition.static(call.func)
            if callee is enumerate or callee is zip:
                iterated += call.args
            elif (
                callee is range
                and 1 <= len(call.args) <= 3
                and not any(isinstance(one, ast.Starred) for one in call.args)
            ):
                call.func, call.args = (
                    definition.refer(loop_over),
                    [*bounds_of(call.args), ast.Constant(len(call.args))],
                )


def bounds_of(arguments: list[ast.expr]) -> list[ast.expr]:
    """The start, the stop and the step that the arguments of `range` give."""
    return [*([ast.Constant(0)] if len(arguments) == 1 else []), *arguments, ast.Constant(1)][:3]
