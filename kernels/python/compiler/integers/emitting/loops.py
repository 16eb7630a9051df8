"""Counts the loops over a `range` as C does, in 32 bits if they fit, and checks indices before their loop."""

import operator
from functools import cached_property
from typing import Any

from numba import types
from numba.core import cgutils

from ..analysis import stride_of
from ..arithmetic import intervals
from ..arithmetic.intervals import INT32, INT64
from ..ir_internals import Step
from . import failures
from .operations import I32, I64
from .statements import Held, Statements


class Loops(Statements):
    blkmap: dict[int, Any]

    def emit_count(self, step: Step) -> bool:
        """Whether it is a part of a loop that is counted here, and has been emitted."""
        counted = self.call.code.range_of(step) if step.kind in ("getiter", "iternext") else step
        if counted not in self._counters:
            return False
        if step.kind == "iternext":
            self._count(counted)
            return True
        if step is counted:
            self._begin(step)
        self.storevar(self.context.get_constant_null(self.call.code.types[step.target]), step.target)
        return True

    def go_on(self, step: Step) -> None:
        """Counts on at the foot of a loop. Otherwise one with a `break` at its foot is not unrolled."""
        code, builder, blocks = self.call.code, self.builder, []
        for label in step.detail:
            blocks.append(self.blkmap[label])
            loop = code.loops.get(label)
            if loop and step in loop.feet and (cells := self._counters.get(loop.counted)):
                blocks[-1] = builder.append_basic_block("foot")
                with builder.goto_block(blocks[-1]):
                    following = builder.add(builder.load(cells[0]), builder.load(cells[2]), flags=["nsw"])
                    builder.store(following, cells[0])
                    builder.branch(self.blkmap[label])
            elif loop and self.call.required.get(label) and step not in loop.feet:
                blocks[-1] = self._entrance(label)
        if step.kind == "jump":
            builder.branch(*blocks)
        else:
            test = step.operands[0]
            builder.cbranch(
                self.context.cast(builder, self.loadvar(test), code.types[test], types.boolean), *blocks
            )

    def _entrance(self, head: int) -> Any:
        """A block that makes the checks which were taken out of a `while`, and then begins it."""
        with self.builder.goto_block(entrance := self.builder.append_basic_block("entrance")):
            for name, allowed, access in self.call.required[head]:
                word = self.word(Held(self.loadvar(name), self.call.code.types[name]))
                self.require(self.operations.is_within(word, allowed), failures.OUTSIDE, access)
            self.builder.branch(self.blkmap[head])
        return entrance

    @cached_property
    def _counters(self) -> dict[Step | None, tuple[Any, ...]]:
        """For each range that is counted here: the next value, the stop and the stride."""
        found = {}
        for loop in self.call.code.loops.values():
            if loop.counted and (fact := self.call.facts.get(loop.counted)) and (stride := stride_of(fact)):
                values = fact.result.item.range
                reach = values.hull(intervals.add(values, stride)).hull(stride)
                if reach.within(INT64) and all(one.range.within(INT64) for one in fact.operands):
                    size = I32 if reach.within(INT32) else I64
                    found[loop.counted] = tuple(cgutils.alloca_once(self.builder, size) for _ in range(3))
        return found

    def _begin(self, step: Step) -> None:
        builder, operations, cells = self.builder, self.operations, self._counters[step]
        start, stop, stride = map(self.word, step.operands[:3])
        goes_up, size = stride.range.low > 0, cells[0].allocated_type
        is_empty = operations.compare(operator.ge if goes_up else operator.le, start, stop)
        for allowed, access in self.call.hoisted.get(step, ()):
            ends = (
                operations.is_within(start, allowed),
                operations.is_within(stop, intervals.add(allowed, stride.range)),
            )
            self.require(builder.or_(is_empty, builder.and_(*ends)), failures.OUTSIDE, access)
        first, end, by = (builder.trunc(one.bits, size) for one in (start, stop, stride))
        if size == I32 and not start.range.hull(stop.range).within(INT32):
            end = builder.select(is_empty, first, end)
        for cell, value in zip(cells, (first, end, by), strict=True):
            builder.store(value, cell)

    def _count(self, counted: Any) -> None:
        builder, cells, fact = self.builder, self._counters[counted], self.call.facts[counted]
        value, stop = map(builder.load, cells[:2])
        goes_on = builder.icmp_signed("<" if fact.operands[2].range.low > 0 else ">", value, stop)
        kind = self.call.code.types[self.step.target]
        item = self.context.cast(builder, builder.sext(value, I64), types.int64, kind.first_type)
        self.storevar(self.context.make_tuple(builder, kind, [item, goes_on]), self.step.target)
