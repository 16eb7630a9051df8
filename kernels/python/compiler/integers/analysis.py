"""Finds the range of each integer at each statement, for one call of a function and the calls within it."""

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ...transforms.ranges import loop_over
from . import results
from .accesses import index_parts, is_access, part_of
from .arithmetic import intervals
from .arithmetic.intervals import ANY, COMPARISONS, ZERO, Interval, exactly
from .flow import Flow, Required
from .ir_internals import Step, TypedCode
from .promotion import bare, is_arithmetic, is_integer, is_reduction, is_unsigned, limits
from .values import (
    Iteration,
    KnownArray,
    Number,
    Value,
    Variables,
    constant,
    either,
    given_that,
    of_type,
    unrelated,
)

WHOLE = math.inf  # As a number of low bits: the value itself.

Index = tuple[Number, Interval, Step]  # With the values that it may have, and its statement.


class Fact(NamedTuple):
    operands: tuple[Value, ...]
    result: Value
    wraps: bool  # Whether a result that does not fit may lose its high bits.


class Call:
    """One call, with all that is known of its arguments. Each call of a helper within it has its own."""

    def __init__(self, code: TypedCode, bits: dict[Step, float] | None = None) -> None:
        self.code = code
        self.facts: dict[Step, Fact] = {}  # A statement with none is never reached.
        self.calls: dict[Step, Call] = {}
        # How many low bits of each statement's result are used. Until that is known, nothing is checked.
        self.bits = bits
        # For the range of a loop: the values that the indices within it allow, with the statement of each.
        self.hoisted: dict[Step, list[tuple[Interval, Step]]] = {}
        self.required: dict[int, list[Required]] = {}  # The same for a `while`, by its head.
        # For an `&` whose operand may have wrapped: which one is the mask, which must then not be negative.
        self.masks: dict[Step, int] = {}
        self._arguments: tuple[Value, ...] | None = None
        self.result: Value = None

    def analyse(self, arguments: tuple[Value, ...]) -> Value:
        """Gives what it returns."""
        if arguments != self._arguments:
            self._arguments, self.hoisted, self.required = arguments, {}, {}
            flow = self._run()
            if self.bits is not None and self._hoist(flow):
                self._run()
        return unrelated(self.result)

    def check_unless_only(self, bits: dict[Step, float]) -> None:
        """From now on a result that does not fit fails, unless these few of its bits are all that is used."""
        self.bits, self._arguments = bits, None

    def _run(self) -> Flow:
        self.facts.clear()
        flow = Flow(self.code, self._apply, self.required)
        flow.run()
        returned = [fact.operands[0] for step, fact in self.facts.items() if step.kind == "return"]
        self.result = either(*returned) if returned else None
        return flow

    def _apply(self, step: Step, variables: Variables) -> None:
        if step.kind == "del":
            variables.pop(step.detail, None)
            return
        for name in step.operands:
            if variables.get(name) is None:
                variables[name] = of_type(None, self.code.types[name])
        operands, result = tuple(variables[name] for name in step.operands), None
        wraps = self._wraps(step, operands)
        if step.target:
            result = self._value(step, operands)
            if step.signature:
                result = of_type(result, step.signature.return_type, wraps)
            result = variables[step.target] = of_type(result, self.code.types[step.target], self.is_cut(step))
        self.facts[step] = Fact(operands, result, wraps)
        if self.bits is not None and (bounds := tuple(self._indices(step))):
            variables.update(
                given_that(variables, tuple((n, n.range.meet(room) or room) for n, room in bounds))
            )

    def is_cut(self, step: Step, width: int = 64) -> bool:
        """Whether the bits of its result above `width` do not matter."""
        return self.bits is None or self.bits.get(step, WHOLE) <= width

    def _wraps(self, step: Step, operands: tuple[Value, ...]) -> bool:
        result = step.signature.return_type if step.signature else types.int64
        if not is_integer(result):
            return self.bits is None
        width = getattr(bare(result), "bitwidth", 1)
        if isinstance(step.detail, types.Integer) or self.is_cut(step, width):
            return True
        if step.detail is operator.lshift and width <= min(operands[1].range.low, 32):
            return False  # NumPy would give 0, where a wider number is surely meant.
        return is_unsigned(result) and not results.are_plain(operands)

    def _indices(self, step: Step) -> list[tuple[Number, Interval]]:
        """Each integer with which a statement indexes an array, and the values that it may have."""
        if not is_access(step) or not isinstance((operands := self.facts[step].operands)[0], KnownArray):
            return []
        parts = [one for one in index_parts(self.code, step, operands[1]) if isinstance(one.known, Number)]
        return [
            (one.known, Interval(-n, n - 1)) for one in parts if (n := operands[0].shape[one.axis].constant)
        ]

    def _hoist(self, flow: Flow) -> bool:
        """A loop that uses each value of its count as an index may as well fail before it begins."""
        blocks = self.code.blocks
        for head, loop in self.code.loops.items():
            steps = [one for label in blocks if label in loop.certain for one in blocks[label]]
            indices = [(*found, one) for one in steps if one in self.facts for found in self._indices(one)]
            if loop.counted in self.facts:
                self._hoist_from_range(loop.counted, indices)
            elif (test := self.code.bounding_test(loop)) and test in self.facts:
                self.required[head] = list(self._hoisted_from_while(test, flow.counters[head], indices))
        return bool(self.hoisted) or any(self.required.values())

    def _hoist_from_range(self, counted: Any, indices: list[Index]) -> None:
        has_words = any(bare(self.code.types[name]) == types.uint64 for name in counted.operands)
        if has_words or stride_of(self.facts[counted]) not in (exactly(1), exactly(-1)):
            return
        reached = self.facts[counted].result.item.range
        for index, room, step in indices:
            offset = index.offsets.get(counted)
            if offset and offset.constant is not None:
                allowed = intervals.subtract(room, offset)
                if not reached.within(allowed) and (left := reached.meet(allowed)):
                    self.hoisted.setdefault(counted, []).append((allowed, step))
                    reached = left

    def _hoisted_from_while(
        self, test: Step, counters: Variables, indices: list[Index]
    ) -> Iterator[Required]:
        """`test` is `count + ahead < end`. So the count has each value from its first to `end - ahead`."""
        tested, end = self.facts[test].operands[0], test.operands[1]
        for (name, count), (index, room, step) in itertools.product(counters.items(), indices):
            token = next(iter(count.offsets))
            ahead, offset = (one.offsets.get(token, ANY) for one in (tested, index))
            is_tied = ahead.constant is not None and offset.constant is not None
            if is_tied and isinstance(self.code.types[name], types.Integer) and not index.range.within(room):
                allowed = intervals.subtract(room, offset)
                yield Required(name, allowed, step)
                yield Required(end, Interval(ANY.low, allowed.high + ahead.low), step)

    def _value(self, step: Step, operands: tuple[Value, ...]) -> Value:
        match step.kind, *operands:
            case ("const",):
                return constant(step.detail)
            case ("arg",):
                given = self.code.argument_types[step.detail]
                known = constant(given.value) if isinstance(given, types.Omitted) else None
                return known or (self._arguments and unrelated(self._arguments[step.detail]))
            case "copy", value:
                return value
            case ("tuple", *_):
                return operands
            case "member", tuple(members):
                return members[step.detail]
            case "getattr", owner:
                return results.attribute(owner, self.code.types[step.operands[0]], step.detail)
            case "getitem", tuple(members), Number(index) if members:
                is_known = index.constant is not None and -len(members) <= index.low < len(members)
                return members[index.low] if is_known else either(*members)
            case "getitem", KnownArray() as array, index:
                return part_of(array, self.code, step, index)
            case "getiter" | "iternext", value:
                return results.iteration(value)
            case "pair_first", Iteration(item):
                item = unrelated(item)
                counted = self.code.range_of(step)
                return replace(item, offsets={counted: ZERO}) if counted and item else item
            case ("call", *_):
                return self._called(step, operands)
        return None

    def _called(self, step: Step, operands: tuple[Value, ...]) -> Value:
        function, given = step.detail, [self.code.types[name] for name in step.operands]
        if isinstance(function, TypedCode):
            if step not in self.calls:
                self.calls[step] = Call(function, None if self.bits is None else {})
            return self.calls[step].analyse(self._passed(step, operands))
        if step.is_spread:
            return None
        if step in self.masks:
            return Number(
                Interval(0, max(0, operands[self.masks[step]].range.high)), results.are_plain(operands)
            )
        if is_operation(self.code, step):
            found, room = results.of_arithmetic(function, operands), limits(step.signature.return_type)
            factor = operands[0].range.constant or operands[-1].range.constant
            if function is operator.mul and factor and not self._wraps(step, operands):
                # So `3 * n + 1` needs only one check.
                products = intervals.multiply(intervals.factors_within(room, factor), exactly(factor))
                return replace(found, range=found.range.meet(products) or found.range)
            return found
        if (
            function is np.sum
            and is_reduction(given, step.signature.return_type)
            and isinstance(operands[0], KnownArray)
        ):
            return Number(results.of_sum(operands[0], getattr(given[0], "this", given[0]).dtype))
        if function in COMPARISONS and all(map(is_integer, given)):
            return results.of_comparison(function, *operands)
        if function in (range, loop_over) and all(map(is_integer, given)):
            return results.of_range(
                operands, step.signature.return_type, [one for one, _ in self.hoisted.get(step, ())]
            )
        return results.of_floats(step, operands) or results.of_library(function, operands)

    def _passed(self, step: Step, operands: tuple[Value, ...]) -> tuple[Value, ...]:
        """One for each parameter of a helper."""
        if step.is_spread:
            operands = (*operands[:-1], *(operands[-1] or ()))
        declared = step.detail.argument_types
        if step.keywords:
            return tuple(map(dict(zip(step.parameters, operands, strict=True)).get, range(len(declared))))
        if declared and isinstance(declared[-1], types.StarArgTuple | types.StarArgUniTuple):
            operands = (*operands[: len(declared) - 1], operands[len(declared) - 1 :])
        return (*operands, *[None] * (len(declared) - len(operands)))


def is_operation(code: TypedCode, step: Step) -> bool:
    """Whether it is one of `OPERATIONS`, from integers to an integer."""
    if step.kind != "call" or step.is_spread or not is_integer(step.signature.return_type):
        return False
    return is_arithmetic(step.detail, [code.types[name] for name in step.operands])


def stride_of(fact: Fact) -> Interval | None:
    """Of a call of `loop_over`, if that is known to go one way."""
    is_known = isinstance(fact.result, Iteration) and not ZERO.within(fact.operands[2].range)
    return fact.operands[2].range if is_known else None
