"""The LLVM for each operation on integers, in as few bits and with as few checks as their ranges allow."""

import operator
import struct
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..arithmetic import intervals
from ..arithmetic.intervals import (
    INT32,
    INT64,
    NOT_NEGATIVE,
    OPERATIONS,
    UINT32,
    UINT64,
    ZERO,
    Interval,
    exactly,
)
from ..promotion import limits
from . import failures

I32, I64 = ir.IntType(32), ir.IntType(64)

_RING = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = {operator.and_: "and_", operator.or_: "or_", operator.xor: "xor"}
PREDICATES = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}
PREDICATES |= {operator.eq: "==", operator.ne: "!="}

Failure = tuple[str, str]


class Operand(NamedTuple):
    """The low 64 bits of an integer. Where the range lies within an int64 or a uint64, they are all of it."""

    bits: Any
    range: Interval
    given: Any = None  # The bits before they were narrowed.

    @property
    def wide(self) -> Any:
        """The form in which LLVM sees that the addresses of `a[i]` and `a[i + 1]` differ by a constant."""
        return self.given or self.bits


def literal(value: int) -> Operand:
    return Operand(I64(value % 2**64), exactly(value))


def size_for(*ranges: Interval) -> Any:
    """32 bits if one reading of them, signed or unsigned, holds all these."""
    both = reduce(Interval.hull, ranges)
    return I32 if both.within(INT32) or both.within(UINT32) else I64


class Operations:
    """`require(condition, failure)` ends the function unless the condition holds."""

    def __init__(self, builder: Any, require: Callable[[Any, Failure], None]) -> None:
        self._builder, self._require = builder, require

    def narrowed(self, word: Operand) -> Operand:
        """The same value, in a form from which LLVM sees how few bits it has."""
        if word.range.constant is not None:
            return literal(word.range.constant)
        if size_for(word.range) == I32:
            return self._widened(self._builder.trunc(word.bits, I32), word.range)._replace(given=word.wide)
        return word

    def limited(self, word: Operand, room: Interval, failure: Failure) -> Operand:
        """Fails unless it is within `room`."""
        kept = word.range.meet(room)
        if not kept:
            self._require(cgutils.false_bit, failure)
        elif kept != word.range:
            self._require(self.is_within(word, kept), failure)
        return self.narrowed(Operand(word.bits, kept or room))

    def is_within(self, word: Operand, room: Interval) -> Any:
        above = self.compare(operator.ge, word, literal(room.low))
        return self._builder.and_(above, self.compare(operator.le, word, literal(room.high)))

    def compare(self, function: Any, a: Operand, b: Operand) -> Any:
        builder, both = self._builder, a.range.hull(b.range)
        for certain, opposite in ((True, intervals.OPPOSITES[function]), (False, function)):
            if not intervals.satisfying(opposite, a.range, b.range):
                return ir.IntType(1)(certain)
        for room, size in ((INT32, I32), (UINT32, I32), (INT64, I64), (UINT64, I64)):
            if both.within(room):
                icmp = builder.icmp_signed if room.low else builder.icmp_unsigned
                return icmp(PREDICATES[function], builder.trunc(a.bits, size), builder.trunc(b.bits, size))
        # One may be negative, and the other 2**63 or more.
        is_negative = builder.icmp_signed("<", (a if a.range.low < 0 else b).bits, I64(0))
        if_negative = ir.IntType(1)(function(0, 1) if a.range.low < 0 else function(1, 0))
        return builder.select(
            is_negative, if_negative, builder.icmp_unsigned(PREDICATES[function], a.bits, b.bits)
        )

    def converted(self, word: Operand, kind: Any) -> Operand:
        """Fails unless the type holds it."""
        by_type = {types.int64: failures.NOT_SIGNED, types.uint64: failures.NOT_UNSIGNED}
        return self.limited(word, limits(kind), by_type.get(kind) or failures.too_small(kind))

    def fits(self, real: Any, room: Interval) -> Any:
        """Whether a float's whole part is within the limits of a type. For one test to serve, the least is left out."""
        builder, (size, form) = self._builder, (I64, ">d") if real.type == ir.DoubleType() else (I32, ">f")
        # The limit is a power of two, so the upper 32 bits decide. Most GPUs are slow to compare a float64.
        upper = builder.trunc(builder.lshr(builder.bitcast(real, size), size(size.width - 32)), I32)
        limit = int.from_bytes(struct.pack(form, room.high + 1)[:4])
        is_small = builder.icmp_unsigned("<", builder.and_(upper, I32(INT32.high)), I32(limit))
        if room.low:
            return is_small
        return builder.and_(is_small, builder.fcmp_ordered(">", real, real.type(-1)))

    def position(self, index: Operand, length: Operand) -> tuple[Operand, Any]:
        """Where an index lies from the start of its axis, and whether it is on the axis, unless that is certain."""
        builder, (shortest, longest) = self._builder, length.range
        is_certain = index.range.within(Interval(-shortest, shortest - 1))
        if index.range.low < 0:
            from_end = self._ring(operator.add, index, length, None)
            either = Interval(index.range.low, max(index.range.high, longest))
            index = self._select(self.compare(operator.lt, index, literal(0)), from_end, index, either)
        size, room = size_for(index.range, length.range), Interval(0, max(0, longest - 1))
        is_within = builder.icmp_unsigned("<", *(builder.trunc(one.bits, size) for one in (index, length)))
        position = self.narrowed(Operand(index.wide, index.range.meet(room) or room))
        return position, None if is_certain else is_within

    def apply(self, function: Any, operands: list[Operand], kind: Any, wraps: bool) -> Operand:
        """One of `OPERATIONS`, with a result of the type `kind`. Unless it `wraps`, one that does not fit fails."""
        a, b = operands[0], operands[-1]
        if function in (min, max):
            found = reduce(lambda one, other: self._extremum(function, one, other, kind), operands)
        elif function in (operator.floordiv, operator.mod):
            found = self._divide(function, a, b)
        elif function is operator.rshift:
            found = self._shift_right(a, self.limited(b, NOT_NEGATIVE, failures.NEGATIVE_SHIFT))
        elif function is abs:
            found = self._times_sign(a, a, intervals.absolute(a.range))
        elif function is np.fmod:
            size = self._divide(operator.mod, *(self.apply(abs, [one], None, True) for one in operands))
            found = self._times_sign(size, a, intervals.truncated_remainder(a.range, b.range))
        else:
            found = self._upward(function, a, b, None if wraps else UINT64 if kind == types.uint64 else INT64)
        if wraps:
            return found
        if kind == types.int64 and all(one.range.within(INT64) for one in operands):
            return self.limited(found, INT64, failures.OVERFLOW)
        return self.converted(found, kind)

    def _times_sign(self, word: Operand, of: Operand, result: Interval) -> Operand:
        negated = self._ring(operator.sub, literal(0), word, None)
        return self._select(self.compare(operator.lt, of, literal(0)), negated, word, result)

    def _upward(self, function: Any, a: Operand, b: Operand, room: Interval | None) -> Operand:
        """An operation that is right in its low bits, whatever the high ones are. They must fit in any `room`."""
        if function is operator.pos:
            return a
        if function in (operator.neg, operator.invert):
            return self._ring(operator.sub, literal(function(0)), a, room)
        if function is operator.pow:
            return self._power(a, self.limited(b, NOT_NEGATIVE, failures.NEGATIVE_POWER), room)
        if function is operator.lshift:
            return self._shift_left(a, self.limited(b, NOT_NEGATIVE, failures.NEGATIVE_SHIFT), room)
        return self._ring(function, a, b, room)

    def _ring(self, function: Any, a: Operand, b: Operand, room: Interval | None) -> Operand:
        builder, exact = self._builder, OPERATIONS[function](a.range, b.range)
        name = (_RING | _BITWISE)[function]
        if room and not exact.within(room):
            if function in _RING:
                return self._checked(function, a, b, room)
            a, b = (self.converted(one, types.int64 if room.low else types.uint64) for one in (a, b))
            exact = OPERATIONS[function](a.range, b.range)
        everything = exact.hull(a.range).hull(b.range)
        has_constant = a.range.constant is not None or b.range.constant is not None
        if function in _RING and (function is not operator.mul or has_constant):
            # LLVM follows linear arithmetic only if it is not narrowed. An upper half that nothing reads is dropped.
            bits = getattr(builder, name)(a.wide, b.wide, flags=["nsw"] if everything.within(INT64) else [])
            return Operand(bits, exact)
        size = size_for(exact)
        flags = ["nsw"] if function in _RING and everything.within(INT32 if size == I32 else INT64) else []
        bits = getattr(builder, name)(builder.trunc(a.bits, size), builder.trunc(b.bits, size), flags=flags)
        return self._widened(bits, exact)

    def _checked(self, function: Any, a: Operand, b: Operand, room: Interval) -> Operand:
        failure = failures.OVERFLOW if room.low else failures.NOT_PLAIN
        if function is not operator.sub and a.range.constant is not None:
            a, b = b, a
        if (factor := b.range.constant) is not None:
            # A test of the operand costs less than one of the result.
            if function is operator.mul:
                allowed = intervals.factors_within(room, factor)
            else:
                allowed = (intervals.subtract if function is operator.add else intervals.add)(room, b.range)
            a = self.limited(a, allowed, failure)
            return self._ring(function, a, b, None)
        a, b = (self.converted(one, types.int64 if room.low else types.uint64) for one in (a, b))
        exact = OPERATIONS[function](a.range, b.range)
        if exact.within(room) or exact.within(UINT64):
            return self.limited(self._ring(function, a, b, None), room, failure)
        operation = getattr(self._builder, f"{'s' if room.low else 'u'}{_RING[function]}_with_overflow")
        both = operation(a.bits, b.bits)
        self._require(self._builder.not_(self._builder.extract_value(both, 1)), failure)
        return Operand(self._builder.extract_value(both, 0), exact.meet(room) or room)

    def _power(self, base: Operand, exponent: Operand, room: Interval | None) -> Operand:
        builder, exact = self._builder, intervals.power(base.range, exponent.range)
        room = None if room and exact.within(room) else room
        if exponent.range.constant is not None:
            result = literal(1)
            for digit in f"{exponent.range.constant:b}":
                result = self._product(result, result, room)
                result = self._product(result, base, room) if digit == "1" else result
            return result
        if base.range == exactly(2):
            return self._shift_left(literal(1), exponent, room)
        # From the exponent's top bit down, no product is larger than the last.
        total, any_power = cgutils.alloca_once_value(builder, I64(1)), room or INT64
        digits = builder.sub(I64(64), builder.ctlz(exponent.bits, cgutils.false_bit))
        with cgutils.for_range(builder, digits) as loop:
            digit = builder.lshr(exponent.bits, builder.sub(builder.sub(digits, I64(1)), loop.index))
            factor = self._select(
                builder.trunc(digit, ir.IntType(1)), base, literal(1), base.range.hull(exactly(1))
            )
            so_far = Operand(builder.load(total), any_power)
            builder.store(self._product(self._product(so_far, so_far, room), factor, room).bits, total)
        return Operand(builder.load(total), (exact.meet(room) or room) if room else exact)

    def _product(self, a: Operand, b: Operand, room: Interval | None) -> Operand:
        found = self._ring(operator.mul, a, b, room)
        return found._replace(range=found.range.meet(intervals.ANY) or intervals.ANY)

    def _shift_left(self, a: Operand, count: Operand, room: Interval | None) -> Operand:
        if count.range.constant is not None:
            return self._ring(operator.mul, a, literal(2 ** min(count.range.constant, intervals.FAR)), room)
        builder, exact = self._builder, intervals.shift_left(a.range, count.range)
        size = size_for(exact) if count.range.high < 32 else I64
        shifted = self._widened(
            builder.shl(builder.trunc(a.bits, size), builder.trunc(count.bits, size)), exact
        )
        found = self._select(self.compare(operator.lt, count, literal(64)), shifted, literal(0), exact)
        if room and not exact.within(room):
            back = self._shift_right(Operand(found.bits, room), count)
            self._require(
                self.compare(operator.eq, back, a), failures.OVERFLOW if room.low else failures.NOT_PLAIN
            )
            return Operand(found.bits, exact.meet(room) or room)
        return found

    def _shift_right(self, a: Operand, count: Operand) -> Operand:
        builder, exact = self._builder, intervals.shift_right(a.range, count.range)
        size = size_for(a.range) if count.range.high < 32 else I64
        shift, value = builder.ashr if a.range.low < 0 else builder.lshr, builder.trunc(a.bits, size)
        shifted = self._widened(shift(value, builder.trunc(count.bits, size)), exact)
        beyond = Operand(builder.ashr(a.bits, I64(63)), exact) if a.range.low < 0 else literal(0)
        return self._select(self.compare(operator.lt, count, literal(64)), shifted, beyond, exact)

    def _divide(self, function: Any, a: Operand, b: Operand) -> Operand:
        builder = self._builder
        b = self.divisor(b)
        if function is operator.mod and (n := b.range.constant) and n > 0:
            if n.bit_count() == 1 and not a.range.within(Interval(0, n - 1)):
                return self._ring(operator.and_, a, literal(n - 1), None)
            if a.range.within(Interval(-n, 2 * n - 1)):
                return self._wrapped_once(a, b)
        if not a.range.hull(b.range).within(INT64):
            a, b = self.converted(a, types.uint64), self.converted(b, types.uint64)
        exact, both = OPERATIONS[function](a.range, b.range), a.range.hull(b.range)
        if both.low >= 0:
            size = size_for(both)
            divide = builder.urem if function is operator.mod else builder.udiv
            return self._widened(divide(builder.trunc(a.bits, size), builder.trunc(b.bits, size)), exact)
        if function is operator.floordiv and (n := b.range.constant) and n > 0 and n.bit_count() == 1:
            return self._shift_right(a, literal(n.bit_length() - 1))
        size = I32 if both.within(INT32) and a.range.low > INT32.low else I64
        if a.range.low == INT64.low and exactly(-1).within(b.range):
            return self._divide_by_any(function, a, b, exact)
        return self._widened(
            self._floored(function, builder.trunc(a.bits, size), builder.trunc(b.bits, size)), exact
        )

    def _divide_by_any(self, function: Any, a: Operand, b: Operand, exact: Interval) -> Operand:
        """A CPU traps at -2**63 / -1, whose quotient does not fit."""
        is_minus_one = self.compare(operator.eq, b, literal(-1))
        found = self._floored(function, a.bits, self._builder.select(is_minus_one, I64(1), b.bits))
        if function is operator.floordiv:
            is_least = self.compare(operator.eq, a, literal(INT64.low))
            self._require(self._builder.not_(self._builder.and_(is_minus_one, is_least)), failures.OVERFLOW)
            found = self._builder.select(is_minus_one, self._builder.neg(found), found)
        return Operand(found, exact.meet(INT64) or INT64)

    def _floored(self, function: Any, x: Any, y: Any) -> Any:
        """LLVM rounds toward zero, and Python downward."""
        builder, zero = self._builder, x.type(0)
        quotient = builder.sdiv(x, y)
        rest = builder.sub(x, builder.mul(quotient, y))
        is_off = builder.and_(
            builder.icmp_signed("!=", rest, zero), builder.icmp_signed("<", builder.xor(rest, y), zero)
        )
        if function is operator.mod:
            return builder.select(is_off, builder.add(rest, y), rest)
        return builder.sub(quotient, builder.zext(is_off, x.type))

    def _wrapped_once(self, a: Operand, n: Operand) -> Operand:
        """`a % n` without a division, as for the neighbours on a periodic grid."""
        room = Interval(0, n.range.low - 1)
        found = self._select(self.compare(operator.ge, a, n), self._ring(operator.sub, a, n, None), a, room)
        return self._select(
            self.compare(operator.lt, a, literal(0)), self._ring(operator.add, a, n, None), found, room
        )

    def divisor(self, word: Operand) -> Operand:
        """Fails if it is zero. If the workload is unchecked, a CPU must still not trap."""
        if not ZERO.within(word.range):
            return word
        is_sound = self.compare(operator.ne, word, literal(0))
        self._require(is_sound, failures.ZERO_DIVISOR)
        others = Interval(word.range.low or 1, max(word.range.high, 1))
        return self._select(is_sound, word, literal(1), others)

    def _extremum(self, function: Any, a: Operand, b: Operand, kind: Any) -> Operand:
        exact = OPERATIONS[function](a.range, b.range)
        if not (exact.within(INT64) or exact.within(UINT64)):
            return self._extremum(function, self.converted(a, kind), self.converted(b, kind), kind)
        return self._select(self.compare(operator.lt if function is min else operator.gt, b, a), b, a, exact)

    def _select(self, condition: Any, a: Operand, b: Operand, result: Interval) -> Operand:
        if isinstance(condition, ir.Constant):  # LLVM would fold it, but then no longer see what is linear.
            return Operand((a if condition.constant else b).wide, result)
        builder, size = self._builder, size_for(result)
        return self._widened(
            builder.select(condition, builder.trunc(a.bits, size), builder.trunc(b.bits, size)), result
        )

    def _widened(self, bits: Any, known: Interval) -> Operand:
        return Operand((self._builder.sext if known.within(INT32) else self._builder.zext)(bits, I64), known)
