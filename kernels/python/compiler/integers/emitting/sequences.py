"""`enumerate`, and a `range` that is not directly in a `for`. Numba counts both in words that wrap."""

import operator

from numba import types

from ..arithmetic.intervals import INT64, UINT64, ZERO, Interval, absolute, subtract
from ..flow import MOST_TURNS
from ..ir_internals import Step
from ..promotion import is_integer
from ..results import iteration
from . import failures
from .floats import Floats
from .operations import Operand, literal
from .statements import Held


class Sequences(Floats):
    def check_enumerate(self, step: Step) -> None:
        """Before its loop, so that no turn needs a check."""
        values, *start = self.arguments(step)
        most = len(values.kind) if isinstance(values.kind, types.BaseTuple) else iteration(values.known).most
        room = Interval(INT64.low, INT64.high - max(0, min(most, MOST_TURNS) - 1))
        for one in start:
            self.operations.limited(self.word(one), room, failures.LATE_START)

    def check_range(self, step: Step) -> None:
        """Numba counts it rightly if it can subtract the start from the stop."""
        code, operations, bounds = self.call.code, self.operations, self.arguments(step)
        if code.is_only_counted(step) or not all(is_integer(one.kind) for one in bounds):
            return
        words = [
            operations.converted(self.word(one), kind)
            for one, kind in zip(bounds, step.signature.args, strict=True)
        ]
        start, stop, stride = [*([literal(0)] if len(words) == 1 else []), *words, literal(1)][:3]
        if ZERO.within(stride.range):
            self.require(operations.compare(operator.ne, stride, literal(0)), failures.ZERO_STEP)
        readers = [one for one in code.steps if step.target in one.operands]
        if not all(self._is_searched_here(one) for one in readers):
            operations.converted(stride, types.int64)
            operations.limited(self._distance(start, stop), INT64, failures.WIDE_RANGE)

    def emit_range_search(self, step: Step) -> bool:
        """`x in range(...)`, for a range of any width."""
        builder, operations = self.builder, self.operations
        values, sought = map(self.held, step.operands)
        if not self._is_searched_here(step):
            if isinstance(sought.kind, types.Float):
                self.check_whole_part(sought, types.int64)
            return False
        x, kind = self.word(sought), values.kind.dtype
        start, stop, stride = (
            self.word(Held(builder.extract_value(values.value, n), kind)) for n in range(3)
        )
        is_between = builder.select(
            operations.compare(operator.gt, stride, literal(0)),
            builder.and_(operations.compare(operator.le, start, x), operations.compare(operator.lt, x, stop)),
            builder.and_(operations.compare(operator.lt, stop, x), operations.compare(operator.le, x, start)),
        )
        size = operations.apply(max, [operations.apply(abs, [stride], None, True), literal(1)], None, True)
        rest = Operand(builder.urem(self._distance(start, x).bits, size.bits), UINT64)
        is_met = operations.compare(operator.eq, rest, literal(0))
        return self.assign(builder.and_(is_between, is_met), types.boolean)

    def _is_searched_here(self, step: Step) -> bool:
        return step.detail is operator.contains and is_integer(self.call.code.types[step.operands[1]])

    def _distance(self, a: Operand, b: Operand) -> Operand:
        """`abs(a - b)`, where that is below 2**64."""
        builder, exact = self.builder, absolute(subtract(a.range, b.range))
        is_less = self.operations.compare(operator.lt, a, b)
        bits = builder.select(is_less, builder.sub(b.bits, a.bits), builder.sub(a.bits, b.bits))
        return Operand(bits, exact.meet(UINT64) or UINT64)
