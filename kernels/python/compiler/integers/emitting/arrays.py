"""Checks the indices of arrays, the integers that are stored in them, and their sums."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import for_iter

from ..accesses import atomic_of, index_parts, is_access
from ..analysis import Fact
from ..arithmetic.intervals import INT64, NOT_NEGATIVE
from ..ir_internals import FILLERS, STORES, Step
from ..promotion import bare, is_integer, is_unsigned, limits
from ..results import of_sum
from ..values import KnownArray, of_type
from . import failures
from .floats import Floats
from .operations import I64, Operand, literal
from .statements import Held

_ATOMIC_SUMS = {"add": operator.add, "sub": operator.sub}


class Arrays(Floats):
    def emit_access(self, step: Step, fact: Fact) -> bool:
        """Whether it has done the whole statement. If not, it has done the checks."""
        code = self.call.code
        owner = bare(code.types[step.operands[0]])
        cell = self._checked_cell(step, fact, owner) if is_access(step) else None
        if step.kind in STORES and code.is_in_list(step):
            self.check_conversion(self.as_it_is(step.operands[-1]), code.stored_type(step))
        elif step.kind in STORES:
            self._check_store(self.held(step.operands[-1]), code.stored_type(step))
        elif atomic_of(step) in ("max", "min", "exch") and not is_unsigned(owner.dtype):
            self._check_store(self.held(step.operands[-1]), owner.dtype)
        if cell and step.kind == "getitem":
            return self.assign(self.context.unpack_value(self.builder, owner.dtype, cell), owner.dtype)
        if cell and step.kind == "setitem":
            value, kind, _ = self.held(step.operands[2])
            self.context.pack_value(
                self.builder, owner.dtype, self.context.cast(self.builder, value, kind, owner.dtype), cell
            )
            return True
        return False

    def check_filling(self, step: Step) -> None:
        """Of a call of one of `FILLERS`. Given an array, they cast it."""
        given = self.arguments(step)[FILLERS[step.detail]]
        if not isinstance(given.kind, types.Array):
            self._check_store(given, step.signature.return_type.dtype)

    def check_atomic_sum(self, step: Step) -> None:
        """After it has been made, from the value that it found."""
        if not (function := _ATOMIC_SUMS.get(atomic_of(step))):
            return
        cell, amount = self.call.code.types[step.operands[0]].dtype, self.held(step.operands[-1])
        if getattr(cell, "signed", False) and is_integer(amount.kind):
            words = [self.word(Held(self.loadvar(step.target), cell)), self.word(amount)]
            total = self.operations.apply(function, words, types.int64, False)
            self.operations.limited(total, limits(cell), failures.not_stored(cell))

    def emit_reduction(self, step: Step) -> bool:
        """`sum`, `np.sum` or `np.prod`, unless it cannot overflow."""
        values, kind, known = self.held(step.operands[0])
        kind, function = getattr(kind, "this", kind), operator.mul if step.detail is np.prod else operator.add
        if (
            step.detail is np.sum
            and isinstance(known, KnownArray)
            and of_sum(known, kind.dtype).within(INT64)
        ):
            return False
        builder, operations = self.builder, self.operations
        start = self.word(step.operands[1]) if step.operands[1:] else literal(int(function is operator.mul))
        total = cgutils.alloca_once_value(builder, operations.converted(start, types.int64).bits)
        with self._each(Held(values, kind)) as member:
            both = [Operand(builder.load(total), INT64), self.word(member)]
            builder.store(operations.apply(function, both, types.int64, False).bits, total)
        return self.assign_word(Operand(builder.load(total), INT64))

    @contextmanager
    def _each(self, given: Held) -> Iterator[Held]:
        """A loop over its members, or over all the cells of an array."""
        context, (value, kind, _) = self.context, given
        if isinstance(kind, types.Array):
            value = context.get_getattr(kind, "flat")(context, self.builder, kind, value, "flat")
            kind = types.NumpyFlatType(kind)
        with for_iter(context, self.builder, kind, value) as turn:
            yield Held(turn.value, kind.iterator_type.yield_type)
            self.decref(kind.iterator_type.yield_type, turn.value)  # pyright: ignore[reportAttributeAccessIssue]
        if isinstance(given.kind, types.Array):
            self.decref(kind, value)  # pyright: ignore[reportAttributeAccessIssue]

    def _check_store(self, given: Held, cell: Any) -> None:
        if not isinstance(cell, types.Integer):
            return
        if isinstance(given.kind, types.BaseTuple):
            for member in self.members(given):
                self._check_store(member, cell)
        elif isinstance(given.kind, types.Array | types.List):
            with self._each(given) as member:
                self._check_store(member, cell)
        elif isinstance(given.kind, types.Float):
            self.check_whole_part(given, cell)
        elif is_integer(given.kind) and (cell.signed or of_type(given.known, given.kind).is_plain):
            self.operations.limited(self.word(given), limits(cell), failures.not_stored(cell))

    def _checked_cell(self, step: Step, fact: Fact, kind: Any) -> Any:
        """Checks each index. Gives the address too, if they name one number in an array of a known shape."""
        builder, operations = self.builder, self.operations
        index_type = bare(self.call.code.types[step.operands[1]])
        if not isinstance(known := fact.operands[0], KnownArray):
            if index_type == types.uint64:  # Numba would count it from the end of a tuple or a list.
                operations.limited(self.word(step.operands[1]), INT64, failures.OUTSIDE)
            return None
        if isinstance(kind, types.NumpyFlatType):  # Numba does not count its indices from the end.
            flat = self.context.make_helper(builder, kind, self.held(step.operands[0]).value)
            size = self.context.make_array(kind.array_type)(self.context, builder, flat.array).nitems
            index = operations.limited(self.word(step.operands[1]), NOT_NEGATIVE, failures.OUTSIDE)
            if is_within := operations.position(index, Operand(size, known.shape[0].meet(INT64) or INT64))[1]:
                self.require(is_within, failures.OUTSIDE)
            return None
        array = self.context.make_array(kind)(self.context, builder, self.held(step.operands[0]).value)
        lengths = [
            operations.narrowed(Operand(builder.extract_value(array.shape, axis), one))
            for axis, one in enumerate(known.shape)
        ]
        index, place, integers, is_inside = self.held(step.operands[1]).value, I64(0), 0, []
        for part in index_parts(self.call.code, step, fact.operands[1]):
            given = Held(
                index if part.place is None else builder.extract_value(index, part.place),
                part.kind,
                part.known,
            )
            if isinstance(part.kind, types.Array):
                self._check_indices(given, lengths[part.axis :])
                continue
            length = lengths[part.axis]
            position, is_within = operations.position(self.word(given), length)
            place = builder.add(builder.mul(place, length.wide, flags=["nsw"]), position.wide, flags=["nsw"])
            is_inside += [is_within] if is_within else []
            integers += 1
        if is_inside:
            self.require(reduce(builder.and_, is_inside), failures.OUTSIDE)
        members = len(index_type) if isinstance(index_type, types.BaseTuple) else 1
        is_number = isinstance(kind.dtype, types.Number | types.Boolean)
        if is_number and kind.layout == "C" and integers == members == kind.ndim:
            return builder.gep(array.data, [place], inbounds=True)
        return None

    def _check_indices(self, indices: Held, lengths: list[Operand]) -> None:
        """Of an array that is an index. `lengths` are those of its axis, and the later ones."""
        builder = self.builder
        if indices.kind.dtype == types.boolean:
            shape = self.context.make_array(indices.kind)(self.context, builder, indices.value).shape
            for own, length in zip(cgutils.unpack_tuple(builder, shape), lengths, strict=False):
                self.require(builder.icmp_signed("==", own, length.bits), failures.OUTSIDE)
            return
        with self._each(indices) as index:
            _, is_within = self.operations.position(self.word(index), lengths[0])
            self.require(is_within or cgutils.true_bit, failures.OUTSIDE)
