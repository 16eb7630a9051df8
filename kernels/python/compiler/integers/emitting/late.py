"""Finds the checks that need no branch of their own, since a test that is there anyway can take their result.

A branch costs a GPU more than the arithmetic that it guards: the assembler moves nothing across it. Up to the
test that takes it, what follows a late check runs on a wrong value, so that must be harmless.
"""

import operator
from typing import NamedTuple

from numba import types

from .....language.outputs import tally
from ..analysis import Call, is_operation
from ..arithmetic.intervals import Interval
from ..arithmetic.reals import ROUNDINGS
from ..ir_internals import Step, TypedCode
from ..promotion import is_integer
from ..values import Iteration

FEW_TURNS = 2**10


class Tally(NamedTuple):
    bins: Interval
    leading: list[Step]  # The statements that lead straight to it, as `int(x)` does.


def before_tallies(call: Call) -> dict[Step, Tally]:
    """Each call of `tally` that must test its bin."""
    found, code = {}, call.code
    for block in code.blocks.values():
        leading: list[Step] = []
        for step in block:
            if step.detail is tally and step.kind == "call" and not step.is_spread and step in call.facts:
                bins = Interval(0, code.types[step.operands[0]].instance_class.place.size - 1)
                if not call.facts[step].operands[1].range.within(bins):
                    found[step] = Tally(bins, leading)
            leading = [*leading, step] if _only_computes(code, step) else []
    return found


def _only_computes(code: TypedCode, step: Step) -> bool:
    if step.kind == "call":
        are_numbers = all(isinstance(code.types[name], types.Number) for name in step.operands)
        is_cast = isinstance(step.detail, types.Integer) or step.detail in ROUNDINGS
        return are_numbers and (
            is_cast or step.detail in (abs, min, max, operator.mul, operator.add, operator.sub)
        )
    return step.kind in ("const", "getattr", "del")


def into_lane(call: Call) -> set[Step]:
    """The stores into a lane's numbers, and the sums that only they take, as in `s.count += 1`.

    Whatever reads such a number expects any value of its type.
    """
    code = call.code
    stores = {one for one in code.steps if one.kind == "setattr" and is_integer(code.types[one.operands[-1]])}
    read = {name for one in code.steps if one not in stores for name in one.operands}
    sums = [
        one for one in code.steps if is_operation(code, one) and one.detail in (operator.add, operator.sub)
    ]
    return stores | {one for one in sums if one.target not in read}


def ends_soon(call: Call) -> bool:
    """Whether it does so whatever its numbers are."""
    ranges = [
        call.facts[one.counted].result if one.counted in call.facts else None
        for one in call.code.loops.values()
    ]
    are_short = all(isinstance(one, Iteration) and one.most <= FEW_TURNS for one in ranges)
    return are_short and all(map(ends_soon, call.calls.values()))
