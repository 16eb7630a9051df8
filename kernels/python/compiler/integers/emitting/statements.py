"""What the parts of the lowering share: reading a statement's operands, assigning its result, and failing."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ... import numba_internals
from ...target import Target
from ..analysis import Call
from ..arithmetic.intervals import EXACT, INT32, INT64, Interval
from ..ir_internals import Step
from ..promotion import bare, is_inexact, is_integer
from ..values import Number, Value, of_type
from . import failures, late
from .operations import I32, I64, Failure, Operand, Operations, size_for


class Exit(NamedTuple):
    """Where a call goes if it fails. A GPU's optimiser would not join the tests of a status after each helper."""

    block: Any
    status: Any  # The address of the number of the check that failed, which is 0 for an exception.
    checks: dict[str, int]  # The number of each check's message. It gains those that are emitted.
    late: Any  # The address of the number of the first late check that failed, or of 0. That one comes first.
    tell_late: Any  # Of a builder and that number, if the caller takes the late checks of a lane.


class Held(NamedTuple):
    """A value in LLVM, with its type and what is known of it."""

    value: Any
    kind: Any
    known: Value = None


class Statements:
    """`lowering.py` puts this and its subclasses before Numba's class `Lower`."""

    target: Target
    call: Call
    exit: Exit
    builder: Any
    context: Any
    step: Step
    known: dict[str, Value] = {}  # noqa: RUF012

    def loadvar(self, name: str) -> Any:
        kind = self.call.code.types[name]
        if name in self._registers:
            cell, known = self._registers[name]
            extend = self.builder.sext if known.within(INT32) else self.builder.zext
            value = extend(self.builder.load(cell), I64)
        else:
            value = super().loadvar(name)  # pyright: ignore[reportAttributeAccessIssue]
        is_word = types.unliteral(kind) in (types.int64, types.uint64)
        gives_float = isinstance(self.call.code.types.get(self.step.target), types.Float | types.Complex)
        # A GPU converts 32 bits to a float sooner than 64.
        if is_word and gives_float and self.step.kind != "getitem" and (known := self.known.get(name)):
            return self.operations.narrowed(Operand(value, known.range)).bits
        return value

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        self.known = {}
        if name in self._registers:
            self.builder.store(self.builder.trunc(value, I32), self._registers[name][0])
        else:
            super().storevar(value, name, argidx)  # pyright: ignore[reportAttributeAccessIssue]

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
    def operations(self) -> Operations:
        return Operations(self.builder, self.require)

    @cached_property
    def tallies(self) -> dict[Step, late.Tally]:
        return late.before_tallies(self.call)

    @cached_property
    def _into_lane(self) -> set[Step]:
        return late.into_lane(self.call) if self.exit.tell_late else set()

    @cached_property
    def failed_late(self) -> set[Step]:
        """The steps for which a late check has been emitted."""
        return set()

    def require(self, condition: Any, failure: Failure, step: Step | None = None) -> None:
        """The item fails unless the condition holds, at the line of `step` or else of this statement."""
        if self.call.bits is None:
            return
        builder, checks = self.builder, self.exit.checks
        number = I32(
            checks.setdefault(failures.message(failure, *(step or self.step).place), len(checks) + 1)
        )
        if self.step in self._into_lane or any(self.step in one.leading for one in self.tallies.values()):
            self.failed_late.add(self.step)
            first, own = builder.load(self.exit.late), builder.select(condition, I32(0), number)
            first = builder.select(builder.icmp_unsigned("==", first, I32(0)), own, first)
            builder.store(first, self.exit.late)
            if self.step in self._into_lane:
                self.exit.tell_late(builder, first)
        else:
            with self.unless(condition):
                builder.store(number, self.exit.status)
                builder.branch(self.exit.block)

    def held(self, name: str) -> Held:
        """An operand that must have a value, as Numba requires it to."""
        kind = self.call.code.types[name]
        return Held(
            self.context.cast(self.builder, self.loadvar(name), kind, bare(kind)),
            bare(kind),
            self.known[name],
        )

    def as_it_is(self, name: str) -> Held:
        """One that may be None."""
        return Held(self.loadvar(name), self.call.code.types[name], self.known[name])

    def word(self, given: Held | str) -> Operand:
        value, kind, known = self.held(given) if isinstance(given, str) else given
        extend = self.builder.sext if getattr(bare(kind), "signed", False) else self.builder.zext
        return self.operations.narrowed(Operand(extend(value, I64), of_type(known, kind).range))

    def members(self, given: Held) -> list[Held]:
        """Of a tuple."""
        value, kind, known = given
        return [
            Held(self.builder.extract_value(value, n), one, known and known[n]) for n, one in enumerate(kind)
        ]

    def arguments(self, step: Step) -> list[Held]:
        """Of a call, in the order of its parameters."""
        given = [self.held(name) for _, name in sorted(zip(step.parameters, step.operands, strict=True))]
        return [*given[:-1], *self.members(given[-1])] if step.is_spread else given

    def call_own(self, function: Any, *words: Operand) -> Any:
        """Emits a call of one of Slicewise's plain functions, with the magnitude of each of `words`."""
        compiled = self.target.compile(self.target.translate(function), (types.uint64,) * len(words))
        magnitudes = [self.operations.apply(abs, [one], None, True).bits for one in words]
        return numba_internals.call(self.context, self.builder, compiled, magnitudes)

    @contextmanager
    def unless(self, condition: Any) -> Iterator[None]:
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            yield

    def assign(self, value: Any, kind: Any = None, known: Value = None) -> bool:
        """Gives the statement its result, and so ends it."""
        step = self.step
        kind, wanted = kind or step.signature.return_type, self.call.code.types[step.target]
        if not self.call.is_cut(step):
            self.check_conversion(Held(value, kind, known), wanted)
        self.storevar(self.context.cast(self.builder, value, kind, wanted), step.target)
        return True

    def assign_word(self, word: Operand) -> bool:
        kind = self.step.signature.return_type
        return self.assign(self.builder.trunc(word.wide, ir.IntType(kind.bitwidth)), kind, Number(word.range))

    def check_conversion(self, given: Held, wanted: Any) -> None:
        """Of one that the user did not write: a value has one type on one path, and another on the next."""
        if isinstance(given.kind, types.Optional):  # Its data are zeros if it is None.
            data = self.context.make_helper(self.builder, given.kind, given.value).data
            given = Held(data, given.kind.type, given.known)
        if isinstance(given.kind, types.BaseTuple) and given.kind != (wanted := bare(wanted)):
            kinds = wanted.types if isinstance(wanted, types.BaseTuple) else [wanted] * len(given.kind)
            for member, kind in zip(self.members(given), kinds, strict=True):
                self.check_conversion(member, kind)
        elif is_integer(given.kind) and isinstance(bare(wanted), types.Integer):
            self.operations.converted(self.word(given), bare(wanted))
        elif is_integer(given.kind) and is_inexact(wanted):
            word = self.word(given)
            if word.range.constant is None or float(word.range.low) != word.range.low:
                self.operations.limited(word, EXACT, failures.NOT_EXACT)
