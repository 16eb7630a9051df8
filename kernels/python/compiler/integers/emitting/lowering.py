"""Emits a call again, with what is known of its integers. Numba emits each statement that has none."""

import operator
from functools import cached_property, reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import for_iter

from .. import intervals
from ..accesses import index_parts, is_access
from ..analysis import Call, Fact, is_operation, stride_of
from ..intervals import COMPARISONS, INT32, INT64, Interval
from ..ir_internals import STORES, Step, arguments_of, handler, leave
from ..promotion import bare, is_integer, is_unsigned, limits
from ..reals import ROUNDINGS
from ..results import GCDS
from ..values import KnownArray, Number, Value, of_type
from . import failures
from .operations import I32, I64, NOT_NEGATIVE, Failure, Operand, Operations, literal, size_for

# NumPy refuses a negative integer beside a uint64. In these, the result would not be Python's either.
_WITH_SIGNS = (operator.add, operator.mul, operator.floordiv, operator.or_, operator.xor)


class Exit(NamedTuple):
    """Where a call goes if it fails. A GPU's optimiser would not join the tests of a status after each helper."""

    block: Any
    status: Any  # The address of the number of the check that failed, which is 0 for an exception.
    checks: dict[str, int]  # The number of each check's message. It gains those that are emitted.


def emit_call(builder: Any, call: Call, arguments: list[Any], exit: Exit, on_raise: Any = None) -> Any:
    """Emits the whole call in place, with those within it. Gives its result."""

    class Builder(ir.IRBuilder):
        def ret(self, value: Any) -> Any:
            self.store(I32(0), exit.status)
            return self.branch(on_raise or exit.block)

    own = Builder(builder.block)
    result = call.code.lower_again(own, arguments, _Changes, call=call, exit=exit, on_raise=on_raise)
    builder.position_at_end(own.block)
    return result


def _has_integers(kind: Any) -> bool:
    """Whether it is a tuple of them."""
    members = kind.types if isinstance(kind, types.BaseTuple) else ()
    return bool(members) and all(isinstance(one, types.Integer | types.Boolean) for one in members)


class _Changes:
    """What differs from Numba's class `Lower`."""

    call: Call
    exit: Exit
    on_raise: Any
    builder: Any
    context: Any
    blkmap: dict[int, Any]
    _step: Step
    _known: dict[str, Value] = {}  # noqa: RUF012

    def lower_inst(self, node: Any) -> None:
        # A statement that nothing leads to is not among the steps.
        step = self._step = self._steps.get(id(node)) or Step("other")
        fact = self.call.facts.get(step)
        self._known = dict(zip(step.operands, fact.operands, strict=True)) if fact else {}
        if step.kind == "return":
            leave(self, step.operands[0])
        elif step.kind in ("jump", "branch"):
            self._go_on(step)
        elif not (fact and self._emit(step, fact)):
            super().lower_inst(node)  # pyright: ignore[reportAttributeAccessIssue]

    def loadvar(self, name: str) -> Any:
        kind = self.call.code.types[name]
        if name in self._registers:
            cell, known = self._registers[name]
            value = (self.builder.sext if known.within(INT32) else self.builder.zext)(
                self.builder.load(cell), I64
            )
        else:
            value = super().loadvar(name)  # pyright: ignore[reportAttributeAccessIssue]
        is_word = types.unliteral(kind) in (types.int64, types.uint64)
        gives_float = isinstance(self.call.code.types.get(self._step.target), types.Float | types.Complex)
        # A GPU converts 32 bits to a float sooner than 64.
        if is_word and gives_float and self._step.kind != "getitem" and (known := self._known.get(name)):
            return self._operations.narrowed(Operand(value, known.range)).bits
        return value

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        self._known = {}
        if name in self._registers:
            self.builder.store(self.builder.trunc(value, I32), self._registers[name][0])
        else:
            super().storevar(value, name, argidx)  # pyright: ignore[reportAttributeAccessIssue]

    @cached_property
    def _steps(self) -> dict[int, Step]:
        return {id(step.node): step for step in self.call.code.steps}

    @cached_property
    def _operations(self) -> Operations:
        return Operations(self.builder, self._require)

    @cached_property
    def _registers(self) -> dict[str, tuple[Any, Interval]]:
        """The variables in which paths meet, if 32 bits hold them."""
        found, code = {}, self.call.code
        for name, steps in code.definitions.items():
            if len(steps) > 1 and code.types.get(name) in (types.int64, types.uint64):
                ranges = [self.call.facts[one].result.range for one in steps if one in self.call.facts]
                known = reduce(Interval.hull, ranges) if ranges else INT64
                if size_for(known) == I32:
                    found[name] = cgutils.alloca_once(self.builder, I32), known
        return found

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

    def _require(self, condition: Any, failure: Failure, step: Step | None = None) -> None:
        if self.call.bits is not None:
            message, checks = failures.message(failure, *(step or self._step).place), self.exit.checks
            with self.builder.if_then(self.builder.not_(condition), likely=False):
                self.builder.store(I32(checks.setdefault(message, len(checks) + 1)), self.exit.status)
                self.builder.branch(self.exit.block)

    def _emit(self, step: Step, fact: Fact) -> bool:
        """Whether it has done the whole statement. If not, it has done the checks."""
        code = self.call.code
        given = [bare(code.types[name]) for name in step.operands]
        if step.kind == "call" and not step.is_spread and self._emit_call(step, fact, given):
            return True
        if inner := self.call.calls.get(step):
            on_raise = handler(self.builder) or self.on_raise
            return self._assign(emit_call(self.builder, inner, arguments_of(self, step), self.exit, on_raise))
        if step.kind in ("getiter", "iternext") and (counted := code.range_of(step)) in self._counters:
            return self._count(counted) if step.kind == "iternext" else self._assign_nothing()
        if step.kind == "copy" and not fact.wraps:
            self._check_conversion(
                self._load(step.operands[-1]), given[-1], fact.operands[-1], code.types[step.target]
            )
        cell = self._checked_cell(step, fact, given) if is_access(step) else None
        if step.kind in STORES:
            self._check_store(
                self._load(step.operands[-1]), given[-1], fact.operands[-1], code.stored_type(step)
            )
        if cell and step.kind == "getitem":
            return self._assign(self.context.unpack_value(self.builder, given[0].dtype, cell), given[0].dtype)
        if cell and step.kind == "setitem":
            value = self.context.cast(self.builder, self._load(step.operands[2]), given[2], given[0].dtype)
            self.context.pack_value(self.builder, given[0].dtype, value, cell)
            return True
        return False

    def _emit_call(self, step: Step, fact: Fact, given: list[Any]) -> bool:
        function, result, operations = step.detail, step.signature.return_type, self._operations
        if is_operation(self.call.code, step):
            words = list(map(self._word, step.operands))
            if (
                result == types.uint64
                and function in _WITH_SIGNS
                and fact.wraps
                and not self.call.is_cut(step)
            ):
                words = [operations.converted(one, result) for one in words]
            if (place := self.call.masks.get(step)) is not None:
                words[place] = operations.limited(words[place], NOT_NEGATIVE, failures.NEGATIVE_MASK)
            return self._assign_word(operations.apply(function, words, result, fact.wraps))
        if step in self._counters:
            return self._begin_count(step, fact)
        if (
            function is sum
            and result == types.int64
            and isinstance(given[0], types.IterableType)
            and not fact.wraps
        ):
            return self._assign_word(self._sum(step, given[0]))
        # Within a tuple, Numba would compare a uint64 with a signed integer as floats.
        if function is operator.contains and _has_integers(given[0]) and is_integer(given[1]):
            word = self._word(step.operands[1])
            tests = [operations.compare(operator.eq, one, word) for one in self._words(step.operands[0])]
            return self._assign(reduce(self.builder.or_, tests), types.boolean)
        if function in COMPARISONS and all(map(_has_integers, given)) and len(set(map(len, given))) == 1:
            return self._assign(
                operations.compare_all(function, *map(self._words, step.operands)), types.boolean
            )
        if len(given) == 1 and isinstance(given[0], types.Float) and isinstance(result, types.Integer):
            if function in ROUNDINGS or isinstance(function, types.Integer):
                self._check_store(self._load(step.operands[0]), given[0], fact.operands[0], result)
        elif given and all(map(is_integer, given)):
            if function in COMPARISONS:
                return self._assign(
                    operations.compare(function, *map(self._word, step.operands)), types.boolean
                )
            if function is int:
                word = self._word(step.operands[0])
                return self._assign_word(word if fact.wraps else operations.converted(word, types.int64))
            if function is divmod:
                words, kind = list(map(self._word, step.operands)), result.dtype
                both = [
                    operations.apply(one, words, kind, False) for one in (operator.floordiv, operator.mod)
                ]
                members = [self.builder.trunc(one.bits, ir.IntType(kind.bitwidth)) for one in both]
                return self._assign(self.context.make_tuple(self.builder, result, members))
            if function in GCDS and types.uint64 in given and not all(map(is_unsigned, given)):
                # Numba would take the uint64 for a signed integer, or for a float.
                found = operations.gcd(*map(self._word, step.operands))
                return self._assign(operations.converted(found, types.int64).bits, types.int64)
            if function is operator.truediv:
                operations.divisor(self._word(step.operands[1]))
        return False

    def _sum(self, step: Step, kind: Any) -> Operand:
        builder, operations = self.builder, self._operations
        start = self._word(step.operands[1]) if step.operands[1:] else literal(0)
        total = cgutils.alloca_once_value(builder, operations.converted(start, types.int64).bits)
        with for_iter(self.context, builder, kind, self._load(step.operands[0])) as turn:
            both = [
                Operand(builder.load(total), INT64),
                self._as_word(turn.value, kind.iterator_type.yield_type, None),
            ]
            builder.store(operations.apply(operator.add, both, types.int64, False).bits, total)
        return Operand(builder.load(total), INT64)

    def _load(self, name: str) -> Any:
        kind = self.call.code.types[name]
        return self.context.cast(self.builder, self.loadvar(name), kind, bare(kind))

    def _word(self, name: str) -> Operand:
        return self._as_word(self._load(name), bare(self.call.code.types[name]), self._known[name])

    def _as_word(self, value: Any, kind: Any, known: Value) -> Operand:
        extend = self.builder.sext if getattr(bare(kind), "signed", False) else self.builder.zext
        return self._operations.narrowed(Operand(extend(value, I64), of_type(known, kind).range))

    def _members(self, value: Any, kind: Any, known: Value) -> list[tuple[Any, Any, Value]]:
        """Those of a tuple, each with its type and what is known of it."""
        return [(self.builder.extract_value(value, n), one, known and known[n]) for n, one in enumerate(kind)]

    def _words(self, name: str) -> list[Operand]:
        """The members of a tuple of integers."""
        kind = bare(self.call.code.types[name])
        return [self._as_word(*one) for one in self._members(self._load(name), kind, self._known[name])]

    def _assign(self, value: Any, kind: Any = None, known: Value = None) -> bool:
        step = self._step
        kind, wanted = kind or step.signature.return_type, self.call.code.types[step.target]
        if not self.call.is_cut(step):
            self._check_conversion(value, kind, known, wanted)
        self.storevar(self.context.cast(self.builder, value, kind, wanted), step.target)
        return True

    def _assign_word(self, word: Operand) -> bool:
        kind = self._step.signature.return_type
        return self._assign(
            self.builder.trunc(word.wide, ir.IntType(kind.bitwidth)), kind, Number(word.range)
        )

    def _assign_nothing(self) -> bool:
        self.storevar(
            self.context.get_constant_null(self.call.code.types[self._step.target]), self._step.target
        )
        return True

    def _check_conversion(self, value: Any, given: Any, known: Value, wanted: Any) -> None:
        """A variable that is a uint64 on one path takes a signed integer on another."""
        if isinstance(given, types.BaseTuple) and isinstance(wanted, types.BaseTuple) and given != wanted:
            for member, kind in zip(self._members(value, given, known), wanted.types, strict=True):
                self._check_conversion(*member, kind)
        elif is_integer(given) and bare(wanted) == types.uint64:
            self._operations.converted(self._as_word(value, given, known), types.uint64)

    def _check_store(self, value: Any, given: Any, known: Value, cell: Any) -> None:
        if not isinstance(cell, types.Integer):
            return
        if isinstance(given, types.BaseTuple):
            for member in self._members(value, given, known):
                self._check_store(*member, cell)
        elif isinstance(given, types.Float):
            if known and known.rounded(int).within(limits(cell)):
                return
            self._require(self._operations.fits(value, limits(cell)), failures.not_whole(cell))
        elif is_integer(given) and not (is_unsigned(given) and is_unsigned(cell)):
            self._operations.limited(
                self._as_word(value, given, known), limits(cell), failures.not_stored(cell)
            )

    def _checked_cell(self, step: Step, fact: Fact, given: list[Any]) -> Any:
        """Checks each index. Gives the address too, if they name one number in an array of a known shape."""
        if not isinstance(known := fact.operands[0], KnownArray):
            return None
        builder, operations, (kind, index_type, *_) = self.builder, self._operations, given
        if isinstance(kind, types.NumpyFlatType):  # Numba does not count its indices from the end.
            flat = self.context.make_helper(builder, kind, self._load(step.operands[0]))
            size = self.context.make_array(kind.array_type)(self.context, builder, flat.array).nitems
            index = operations.limited(self._word(step.operands[1]), NOT_NEGATIVE, failures.OUTSIDE)
            if is_within := operations.position(index, Operand(size, known.shape[0].meet(INT64) or INT64))[1]:
                self._require(is_within, failures.OUTSIDE)
            return None
        array = self.context.make_array(kind)(self.context, builder, self._load(step.operands[0]))
        lengths = [
            operations.narrowed(Operand(builder.extract_value(array.shape, axis), one))
            for axis, one in enumerate(known.shape)
        ]
        index, place, integers, is_inside = self._load(step.operands[1]), I64(0), 0, []
        for part in index_parts(self.call.code, step, fact.operands[1]):
            value, length = (
                index if part.place is None else builder.extract_value(index, part.place),
                lengths[part.axis],
            )
            if isinstance(part.kind, types.Array):
                self._check_each(value, part.kind, lengths[part.axis :])
                continue
            position, is_within = operations.position(self._as_word(value, part.kind, part.known), length)
            place = builder.add(builder.mul(place, length.wide, flags=["nsw"]), position.wide, flags=["nsw"])
            is_inside += [is_within] if is_within else []
            integers += 1
        if is_inside:
            self._require(reduce(builder.and_, is_inside), failures.OUTSIDE)
        members = len(index_type) if isinstance(index_type, types.BaseTuple) else 1
        is_number = isinstance(kind.dtype, types.Number | types.Boolean)
        if is_number and kind.layout == "C" and integers == members == kind.ndim:
            return builder.gep(array.data, [place], inbounds=True)
        return None

    def _check_each(self, indices: Any, kind: Any, lengths: list[Operand]) -> None:
        """Of an array that is an index. `lengths` are those of its axis, and the later ones."""
        builder = self.builder
        if not isinstance(kind, types.Array):
            _, is_within = self._operations.position(self._as_word(indices, kind, None), lengths[0])
            self._require(is_within or cgutils.true_bit, failures.OUTSIDE)
        elif kind.dtype == types.boolean:
            shape = cgutils.unpack_tuple(
                builder, self.context.make_array(kind)(self.context, builder, indices).shape
            )
            for own, length in zip(shape, lengths, strict=False):
                self._require(builder.icmp_signed("==", own, length.bits), failures.OUTSIDE)
        elif kind.ndim:
            with for_iter(self.context, builder, kind, indices) as turn:
                self._check_each(turn.value, kind.iterator_type.yield_type, lengths)

    def _begin_count(self, step: Step, fact: Fact) -> bool:
        builder, operations, cells = self.builder, self._operations, self._counters[step]
        start, stop, stride = map(self._word, step.operands[:3])
        goes_up, size = stride.range.low > 0, cells[0].allocated_type
        is_empty = operations.compare(operator.ge if goes_up else operator.le, start, stop)
        for allowed, access in self.call.hoisted.get(step, ()):
            ends = (
                operations.is_within(start, allowed),
                operations.is_within(stop, intervals.add(allowed, stride.range)),
            )
            self._require(builder.or_(is_empty, builder.and_(*ends)), failures.OUTSIDE, access)
        first, end, by = (builder.trunc(one.bits, size) for one in (start, stop, stride))
        if size == I32 and not start.range.hull(stop.range).within(INT32):
            end = builder.select(is_empty, first, end)
        for cell, value in zip(cells, (first, end, by), strict=True):
            builder.store(value, cell)
        return self._assign_nothing()

    def _go_on(self, step: Step) -> None:
        """Counts on at the foot of a loop, as C does. Otherwise one with a `break` at its foot is not unrolled."""
        code, builder, blocks = self.call.code, self.builder, []
        for label in step.detail:
            blocks.append(self.blkmap[label])
            if (
                label in code.loops
                and step in code.loops[label].feet
                and (cells := self._counters.get(code.loops[label].counted))
            ):
                blocks[-1] = builder.append_basic_block("foot")
                with builder.goto_block(blocks[-1]):
                    builder.store(
                        builder.add(builder.load(cells[0]), builder.load(cells[2]), flags=["nsw"]), cells[0]
                    )
                    builder.branch(self.blkmap[label])
        if step.kind == "jump":
            builder.branch(*blocks)
        else:
            test = step.operands[0]
            builder.cbranch(
                self.context.cast(builder, self.loadvar(test), code.types[test], types.boolean), *blocks
            )

    def _count(self, counted: Any) -> bool:
        builder, cells, fact = self.builder, self._counters[counted], self.call.facts[counted]
        value, stop = map(builder.load, cells[:2])
        goes_on = builder.icmp_signed("<" if fact.operands[2].range.low > 0 else ">", value, stop)
        kind = self.call.code.types[self._step.target]
        item = self.context.cast(builder, builder.sext(value, I64), types.int64, kind.first_type)
        self.storevar(self.context.make_tuple(builder, kind, [item, goes_on]), self._step.target)
        return True
