"""Emits a call again, with what is known of its integers. Numba emits each statement that has none."""

import math
import operator
from functools import cached_property, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ....transforms import stand_ins
from ...target import Target
from ..accesses import is_access
from ..analysis import Call, Fact, is_operation
from ..arithmetic.intervals import COMPARISONS, NOT_NEGATIVE, UINT64, Interval
from ..ir_internals import FILLERS, STORES, Step, arguments_of, handler, leave
from ..promotion import bare, is_inexact, is_integer, is_reduction, is_unsigned, limits
from ..results import GCDS
from . import failures
from .arrays import Arrays
from .floats import are_comparable, may_be_misjudged
from .loops import Loops
from .operations import I32, Operand
from .sequences import Sequences
from .statements import Exit

# NumPy refuses a negative integer beside a uint64. In these, the result would not be Python's either.
_WITH_SIGNS = (operator.add, operator.mul, operator.floordiv, operator.or_, operator.xor)


def emit_call(
    target: Target, builder: Any, call: Call, arguments: list[Any], exit: Exit, on_raise: Any = None
) -> Any:
    """Emits the whole call in place, with those within it. Gives its result."""

    class Builder(ir.IRBuilder):
        def ret(self, value: Any) -> Any:
            self.store(I32(0), exit.status)
            return self.branch(on_raise or exit.block)

    own = Builder(builder.block)
    result = call.code.lower_again(
        own, arguments, _Changes, target=target, call=call, exit=exit, on_raise=on_raise
    )
    builder.position_at_end(own.block)
    return result


class _Changes(Loops, Arrays, Sequences):
    """What differs from Numba's class `Lower`."""

    on_raise: Any

    def lower_inst(self, node: Any) -> None:
        # A statement that nothing leads to is not among the steps.
        step = self.step = self._steps.get(id(node)) or Step("other")
        fact = self.call.facts.get(step)
        known = self.known = dict(zip(step.operands, fact.operands, strict=True)) if fact else {}
        if step.kind == "return":
            leave(self, step.operands[0])
        elif step.kind in ("jump", "branch"):
            self.go_on(step)
        elif not (fact and self._emit(step, fact)):
            super().lower_inst(node)  # pyright: ignore[reportAttributeAccessIssue]
            if fact and step.kind == "call":
                self.known = known
                self.check_not_rounded(step, fact)
                self.check_atomic_sum(step)

    @cached_property
    def _steps(self) -> dict[int, Step]:
        return {id(step.node): step for step in self.call.code.steps}

    def _emit(self, step: Step, fact: Fact) -> bool:
        """Whether it has done the whole statement. If not, it has done the checks."""
        wanted = self.call.code.types.get(step.target)
        if inner := self.call.calls.get(step):
            on_raise = handler(self.builder) or self.on_raise
            found = emit_call(self.target, self.builder, inner, arguments_of(self, step), self.exit, on_raise)
            return self.assign(found, inner.code.result_type, inner.result)
        if self.emit_count(step):
            return True
        if is_access(step) or step.kind in STORES:
            return self.emit_access(step, fact)
        if step.kind in ("copy", "list") and not fact.wraps:
            for name in step.operands:
                self.check_conversion(self.as_it_is(name), wanted.dtype if step.kind == "list" else wanted)
        return step.kind == "call" and self._emit_call(step, fact)

    def _emit_call(self, step: Step, fact: Fact) -> bool:
        code, function, result = self.call.code, step.detail, step.signature.return_type
        given = [bare(code.types[name]) for name in step.operands]
        if is_operation(code, step):
            return self.assign_word(self._operate(step, fact))
        if function in (min, max) or (function is round and is_inexact(result)):
            for name in step.operands:
                self.check_conversion(self.as_it_is(name), result)
        checks = {range: self.check_range, enumerate: self.check_enumerate}
        checks |= dict.fromkeys(FILLERS, self.check_filling)
        if check := checks.get(function):
            check(step)
            return False
        if step.is_spread or not given:
            return False
        is_sum = function is sum and result == types.int64 and isinstance(given[0], types.IterableType)
        if (is_sum or (function in (np.sum, np.prod) and is_reduction(given, result))) and not fact.wraps:
            return self.emit_reduction(step)
        if function in COMPARISONS:
            return self._emit_comparison(step, given)
        if function is operator.contains:
            return self._emit_search(step, *given)
        if function is slice or function in (math.ldexp, np.ldexp):  # Numba would cut these integers short.
            for name, kind in zip(step.operands, step.signature.args, strict=True):
                self.check_conversion(self.as_it_is(name), kind if is_integer(kind) else None)
        elif step in self.tallies:
            self._join_checks(step, *self.tallies[step])
        elif len(given) == 1 and isinstance(given[0], types.Float):
            self.check_of_float(step)
        elif all(map(is_integer, given)):
            return self._emit_of_integers(step, fact, given)
        return False

    def _operate(self, step: Step, fact: Fact) -> Operand:
        function, result, operations = step.detail, step.signature.return_type, self.operations
        words = list(map(self.word, step.operands))
        if result == types.uint64 and function in _WITH_SIGNS and fact.wraps and not self.call.is_cut(step):
            words = [operations.converted(one, result) for one in words]
        if (place := self.call.masks.get(step)) is not None:
            words[place] = operations.limited(words[place], NOT_NEGATIVE, failures.NEGATIVE_MASK)
        found = operations.apply(function, words, result, fact.wraps)
        if step in self.failed_late:  # Its result is used before the failure is seen, and must be defined.
            return found._replace(bits=operations.apply(function, words, result, True).bits, given=None)
        return found

    def _emit_comparison(self, step: Step, given: list[Any]) -> bool:
        if not are_comparable(*given):
            return False
        a, b = map(self.held, step.operands)
        is_mixed = may_be_misjudged(a, b) or may_be_misjudged(b, a)
        if is_mixed or isinstance(a.kind, types.BaseTuple) or all(map(is_integer, given)):
            return self.assign(self.compare(step.detail, a, b), types.boolean)
        return False

    def _emit_search(self, step: Step, holder: Any, sought: Any) -> bool:
        """`in`, with these types."""
        if isinstance(holder, types.RangeType):
            return self.emit_range_search(step)
        if isinstance(holder, types.List | types.Set):
            self.check_conversion(self.as_it_is(step.operands[1]), holder.dtype)
        kinds = holder.types if isinstance(holder, types.BaseTuple) else ()
        if not (kinds and all(are_comparable(one, sought) for one in kinds)):
            return False
        members, value = self.members(self.held(step.operands[0])), self.held(step.operands[1])
        found = reduce(self.builder.or_, [self.compare(operator.eq, one, value) for one in members])
        return self.assign(found, types.boolean)

    def _emit_of_integers(self, step: Step, fact: Fact, given: list[Any]) -> bool:
        function, result, operations = step.detail, step.signature.return_type, self.operations
        if function is int:
            word = self.word(step.operands[0])
            return self.assign_word(word if fact.wraps else operations.converted(word, types.int64))
        if function is divmod:
            words, kind = list(map(self.word, step.operands)), result.dtype
            both = [operations.apply(one, words, kind, False) for one in (operator.floordiv, operator.mod)]
            members = [self.builder.trunc(one.bits, ir.IntType(kind.bitwidth)) for one in both]
            return self.assign(self.context.make_tuple(self.builder, result, members), result, fact.result)
        if function is operator.truediv:
            return self.divide(*map(self.held, step.operands))
        if function is math.fmod:
            operations.divisor(self.word(step.operands[1]))
        elif function in GCDS and types.uint64 in given and not all(map(is_unsigned, given)):
            # Numba would take the uint64 for a signed integer, or for a float.
            a, b = map(self.word, step.operands)
            found = Operand(self.call_own(stand_ins.gcd, a, b), UINT64)
            return self.assign(operations.converted(found, types.int64).bits, types.int64)
        elif function in GCDS and not is_unsigned(result):  # The least of a type has no `abs` in it.
            for name, kind in zip(step.operands, given, strict=True):
                room = Interval(-limits(kind).high, limits(kind).high)
                operations.limited(self.word(name), room, failures.OVERFLOW)
        return False

    def _join_checks(self, step: Step, bins: Interval, leading: list[Step]) -> None:
        """One branch serves the late checks before a `tally`, and its own test, which LLVM then finds needless."""
        if self.failed_late.isdisjoint(leading):
            return
        builder = self.builder
        is_sound = builder.icmp_unsigned("==", builder.load(self.exit.late), I32(0))
        is_inside = self.operations.is_within(self.word(step.operands[1]), bins)
        self.require(builder.select(is_sound, is_inside, is_sound), failures.OUTSIDE)
        builder.store(I32(0), self.exit.late)
