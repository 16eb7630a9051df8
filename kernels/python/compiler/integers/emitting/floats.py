"""Where integers meet floats. Python compares and divides them exactly, and Numba rounds the integers first."""

import operator
from functools import cached_property, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..analysis import Fact
from ..arithmetic.intervals import EXACT, INT64, Interval, of_bits
from ..arithmetic.reals import ROUNDINGS
from ..ir_internals import STORES, Step
from ..promotion import bare, is_inexact, is_integer, limits
from ..results import of_mixed_arithmetic
from ..values import Mixed, bounds_of, of_type
from . import failures
from .operations import I64, PREDICATES, Operand, literal
from .quotients import rounded_quotient
from .statements import Held, Statements

F64 = ir.DoubleType()
ROUNDED_BITS = 11  # Without these lowest ones, a float64 holds any word.


class Floats(Statements):
    @cached_property
    def _before_abs(self) -> dict[str, Any]:
        """For each `abs` of a float, the float. Only a test of its bits would make a GPU compute the `abs`."""
        return {}

    def check_of_float(self, step: Step) -> None:
        """A call whose one argument is a float."""
        (name,), function, result = step.operands, step.detail, step.signature.return_type
        if function is abs and len(self.call.code.definitions[step.target]) == 1:
            self._before_abs[step.target] = self.held(name).value
        elif is_integer(result) and (function in ROUNDINGS or isinstance(function, types.Integer)):
            self.check_whole_part(self.held(name), result, name)

    def check_whole_part(self, given: Held, kind: Any, name: str = "") -> None:
        """Of a float that becomes an integer of this type. `name` is that of its variable."""
        room, bounds = limits(kind), bounds_of(given.known)
        if not (bounds and bounds.rounded(int).within(room)):
            real = self._before_abs.get(name, given.value) if room.low else given.value
            self.require(self.operations.fits(real, room), failures.not_whole(kind))

    def compare(self, function: Any, a: Held, b: Held) -> Any:
        """Of two values that `are_comparable`. In tuples, the first members that differ decide."""
        if isinstance(a.kind, types.BaseTuple):
            found = ir.IntType(1)(function(len(a.kind), len(b.kind)))
            for pair in reversed(list(zip(self.members(a), self.members(b), strict=False))):
                found = self.builder.select(
                    self.compare(operator.eq, *pair), found, self.compare(function, *pair)
                )
            return found
        if is_integer(a.kind) and is_integer(b.kind):
            return self.operations.compare(function, self.word(a), self.word(b))
        sides = [cgutils.alloca_once_value(self.builder, self._as_float(one)) for one in (a, b)]
        for place, (integer, real) in enumerate([(a, b), (b, a)]):
            if may_be_misjudged(integer, real):
                self._move_upper_bits(self.word(integer), sides[place], sides[1 - place])
        fcmp = self.builder.fcmp_unordered if function is operator.ne else self.builder.fcmp_ordered
        return fcmp(PREDICATES[function], *map(self.builder.load, sides))

    def _move_upper_bits(self, word: Operand, own: Any, other: Any) -> None:
        """Takes them from both sides of a comparison. That is exact if the sides are close, and else harmless."""
        builder = self.builder
        with self.unless(self.operations.is_within(word, EXACT)):
            lower = builder.and_(word.bits, I64(2**ROUNDED_BITS - 1))
            convert = builder.sitofp if word.range.within(INT64) else builder.uitofp
            builder.store(convert(lower, F64), own)
            builder.store(
                builder.fsub(builder.load(other), convert(builder.sub(word.bits, lower), F64)), other
            )

    def divide(self, a: Held, b: Held) -> bool:
        """`a / b` of integers. Whether it has been emitted, and not only checked."""
        builder, operations = self.builder, self.operations
        words = [self.word(a), operations.divisor(self.word(b))]
        # NumPy's unsigned integers are rounded in Python too. Dividing by a power of two rounds no further.
        is_rounded = not all(of_type(one.known, one.kind).is_plain for one in (a, b))
        is_scaled = abs(words[1].range.constant or 0).bit_count() == 1
        if is_rounded or is_scaled or all(one.range.within(EXACT) for one in words):
            return False
        found = cgutils.alloca_once_value(builder, builder.fdiv(self._as_float(a), self._as_float(b)))
        with self.unless(builder.and_(*(operations.is_within(one, EXACT) for one in words))):
            size = self.call_own(rounded_quotient, *words)
            is_negative = builder.xor(*(operations.compare(operator.lt, one, literal(0)) for one in words))
            builder.store(builder.select(is_negative, builder.fsub(F64(-0.0), size), size), found)
        return self.assign(builder.load(found), types.float64)

    def check_not_rounded(self, step: Step, fact: Fact) -> None:
        """After arithmetic on floats that Python may have as integers."""
        kind, exact = self.call.code.types[step.target], of_mixed_arithmetic(step.detail, fact.operands)
        if not (exact and isinstance(kind, types.Float)):
            return
        if all(self._rounds_anyway(one) for one in self.call.facts if step.target in one.operands):
            return
        builder, room = self.builder, of_bits(54 if kind == types.float64 else 25, signed=True)
        operands = list(map(self.held, step.operands))
        tests = [] if exact.within(room) else [self.operations.fits(self.loadvar(step.target), room)]
        if step.detail not in (operator.mul, operator.pow):  # In those, a large operand gives a large result.
            words = [self.word(one) for one in operands if is_integer(one.kind)]
            tests += [self.operations.is_within(one, EXACT) for one in words if not one.range.within(EXACT)]
        if tests:
            with self.unless(reduce(builder.and_, tests)):
                floats = [
                    self._is_outside(one, one.known.range) for one in operands if isinstance(one.known, Mixed)
                ]
                self.require(reduce(builder.or_, floats), failures.NOT_EXACT)

    def _rounds_anyway(self, reader: Step) -> bool:
        """Whether Python too makes a float of an integer here, as it does in `x - n * math.floor(x / n)`."""
        if reader.kind in STORES:
            code = self.call.code
            return is_inexact(code.stored_type(reader)) and not code.is_in_list(reader)
        is_library = reader.kind == "call" and reader not in self.call.calls
        gives_float = is_library and is_inexact(reader.signature.return_type)
        return gives_float and not isinstance(self.call.facts[reader].result, Mixed)

    def _is_outside(self, given: Held, integers: Interval) -> Any:
        """Then it is a float in Python too."""
        real = self._as_float(given)
        is_below = self.builder.fcmp_unordered("<", real, F64(float(integers.low)))
        return self.builder.or_(is_below, self.builder.fcmp_ordered(">", real, F64(float(integers.high))))

    def _as_float(self, given: Held) -> Any:
        return self.context.cast(self.builder, given.value, given.kind, types.float64)


def are_comparable(a: Any, b: Any) -> bool:
    """Whether these are the types of real numbers, or of tuples of them that are nested alike."""
    if isinstance(a, types.BaseTuple) and isinstance(b, types.BaseTuple):
        return all(map(are_comparable, a.types, b.types))
    return all(
        isinstance(one, types.Integer | types.Boolean | types.Float | types.IntEnumMember) for one in (a, b)
    )


def may_be_misjudged(integer: Held, real: Held) -> bool:
    """Whether rounding the first, if it is one of Python's integers, could change a comparison with the second."""
    if not is_integer(integer.kind) or not isinstance(bare(real.kind), types.Float):
        return False
    known, bounds = of_type(integer.known, integer.kind), bounds_of(real.known)
    is_small = bounds and max(-bounds.low, bounds.high) < EXACT.high
    return known.is_plain and not (is_small or known.range.within(EXACT))
