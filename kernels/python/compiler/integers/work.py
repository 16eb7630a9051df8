"""Counts the operations of a call that are left once its ranges have decided what they can.

Only the speed depends on this, and never a result.
"""

import math
import operator

from .accesses import index_parts, is_access
from .analysis import Call
from .flow import MOST_TURNS
from .ir_internals import Step
from .values import Iteration, KnownArray, Number


def operations_left(call: Call) -> int:
    """At most, with both arms of a test that may go either way."""
    code, total = call.code, 0
    for label, block in code.blocks.items():
        turns = math.prod(_turns(call, head) for head, loop in code.loops.items() if label in loop.blocks)
        total += turns * sum(_cost(call, step) for step in block if step in call.facts)
    return total


def _turns(call: Call, head: int) -> int:
    facts = [
        call.facts[one] for one in call.code.blocks[head] if one.kind == "iternext" and one in call.facts
    ]
    return min([MOST_TURNS, *(one.result.most for one in facts if isinstance(one.result, Iteration))])


def _cost(call: Call, step: Step) -> int:
    operands, result, _ = call.facts[step]
    if step in call.calls:
        return operations_left(call.calls[step])
    if is_access(step) and isinstance(operands[0], KnownArray):
        indices = [one.known for one in index_parts(call.code, step, operands[1])]
        return 1 + sum(isinstance(one, Number) and one.range.low < 0 for one in indices)
    if step.kind != "call" or step.detail is bool or isinstance(result, Iteration):
        return 0
    if not isinstance(result, Number):
        return 1
    ranges = [one.range for one in operands if isinstance(one, Number)]
    changes_nothing = step.detail in (min, max, operator.mod) and result.range in ranges
    return not (changes_nothing or result.range.constant is not None)
