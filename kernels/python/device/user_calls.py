"""Calls of the user's functions: their `p` and `out`, and the exception that they may raise."""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba.core import cgutils

from ...declaration.items import Items
from ...declaration.workload import Bound
from ...language import outputs
from ...language.randomness import NUMBER
from ..compiler import diagnostics, intrinsics, numba_internals, ranges
from ..compiler.indexing import I32, Indexer
from ..compiler.integers.analysis import Call
from ..compiler.integers.arithmetic.intervals import spanning
from ..compiler.integers.emitting.late import ends_soon
from ..compiler.integers.emitting.lowering import emit_call
from ..compiler.integers.emitting.statements import Exit
from ..compiler.integers.values import KnownArray, Number, Value, constant
from ..compiler.intrinsics import I64, WORD, WORDS, array_over, byte_at
from ..compiler.primitives import atomic_max
from ..compiler.target import Target
from ..compiler.user_code import UserCode
from . import arithmetic, maps, random_streams, records, reductions, top_lists
from .context import ThreadContext, is_out
from .maps import MapUses
from .result_buffer import CHECK_BITS, FAILED_CHECK, ResultLayout
from .spec import input_offsets

_WORD_ARRAY = types.Array(WORD, 1, "C")
THREAD_CONTEXT = types.NamedTuple(
    [_WORD_ARRAY, _WORD_ARRAY, types.Array(types.uint32, 1, "C"), WORDS, WORD, WORD], ThreadContext
)


class Version(NamedTuple):
    """A function, for arguments within certain ranges."""

    call: Any
    compiled: Any  # Numba's result.
    analysed: Call | None


class UserCalls:
    def __init__(self, target: Target, bound: Bound, step_layout: ResultLayout | None = None) -> None:
        intrinsics.install(target)
        self.code = UserCode(target, bound)
        ranges.install(target, promotes=self.code.integers.has_pythons_integers)
        arithmetic.install(target)
        random_streams.install(target)
        reductions.install(target)
        self.row_words = top_lists.row_words(bound.totals, bound.columns)
        records.install(target, bound.columns, self.row_words)
        target.replace_by_type(outputs.total_of, _refusal("total_of() is only for a Simulation."))
        target.replace_by_type(
            outputs.finish, _refusal("This shape has no finish(). To end it early, use `until`.")
        )
        self.target, self.bound = target, bound
        self.layout = ResultLayout.of(bound.totals, target.warp_size, target.block_counters)
        self.maps = maps.places_of(bound)
        self.tables = {f"_axis{axis}": np.array(values) for axis, values in bound.items.coordinates.items()}
        self._offsets, _ = input_offsets(bound.inputs | self.tables)
        # The number of each check of an integer, by what it says if it fails.
        self.checks: dict[str, int] = {}
        self._visible = bound.visible()
        members = [typeof(value) for value in self._visible.values()]
        self._p = types.NamedTuple(members, namedtuple("Params", self._visible))  # pyright: ignore
        self._handles = {
            name: _handle(name, place, of_step)
            for of_step, places in (
                (False, self.layout.places | self.maps),
                (True, step_layout and step_layout.places),
            )
            for name, place in (places or {}).items()
        }
        self._out = _out_type(self._handles)

    def of(
        self,
        function: Any,
        leading: Sequence[Any],
        within: Sequence[Items | range] = (),
        note_late: Callable[[Any, Any], None] | None = None,
    ) -> Any:
        """`raised = call(arguments, ctx, step_ctx, inputs)`, where `arguments` have the types `leading`.

        The first of them must lie `within` these items or ranges, which the function's checks take for granted.
        With `note_late(ctx, number)`, the check of a store into a lane may give it its outcome, and go on.
        """
        return self.versions(function, leading)(within, note_late).call

    def versions(
        self, function: Any, leading: Sequence[Any], uses: MapUses | None = None
    ) -> Callable[..., Version]:
        """Types a function once. What it gives takes the last arguments of `of`, as often as they differ."""
        handles, out = self._handles, self._out
        if uses and uses.places:
            # With types of its own, a pass has its helpers typed again, so `uses` learns of all that they do.
            handles = handles | {name: _handle(name, one, True, uses) for name, one in uses.places.items()}
            out = _out_type(handles)
        compiled = self.code.compile(function, (*leading, self._p, out))
        return partial(self._version, compiled, handles)

    def _version(
        self, compiled: Any, handles: dict[str, Any], within: Sequence[Items | range], note_late: Any = None
    ) -> Version:
        *leading, _, out = compiled.signature.args
        known = [*map(_items, within), *map(self._state, leading[len(within) :])]
        params = tuple(
            KnownArray.of_shape(one.shape) if isinstance(one, np.ndarray) else constant(one)
            for one in self._visible.values()
        )
        analysed = self.code.integers.analyse(compiled, (*known, params, None))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given, ctx, step_ctx, inputs = values
            totals = [
                context.make_tuple(builder, handle, [step_ctx if handle.instance_class.of_step else ctx])
                for handle in handles.values()
            ]
            arguments = [
                *(builder.extract_value(given, n) for n in range(len(leading))),
                self._params(context, builder, inputs),
                context.make_tuple(builder, out, [*totals, ctx]),
            ]
            if not analysed:
                return numba_internals.call_and_catch(context, builder, compiled, arguments)
            return self._emit_checked(
                context, builder, analysed, arguments, ctx, ends_soon(analysed) and note_late
            )

        def definition(typing: Any, given: Any, ctx: Any, step_ctx: Any, inputs: Any) -> Any:
            return types.boolean(types.Tuple(leading), THREAD_CONTEXT, THREAD_CONTEXT, WORDS), emit

        return Version(self.target.intrinsic(definition), compiled, analysed)

    def on_finish(self, finish: Callable[[Any], None]) -> None:
        def choose(*given: Any) -> Any:
            if len(given) != 1 or not is_out(given[0]):
                raise diagnostics.misuse("Write finish(out).")
            return finish

        self.target.replace_by_type(outputs.finish, choose)

    def indexer(self, items: Items, may_grow: bool, shortest_row: int = 1) -> Indexer:
        names = {axis: f"_axis{axis}" for axis in items.coordinates}
        tables = {axis: (self._offsets[name], self.tables[name]) for axis, name in names.items()}
        return Indexer(self.target, items, tables, may_grow, shortest_row)

    def _emit_checked(
        self, context: Any, builder: Any, call: Call, arguments: list[Any], ctx: Any, note_late: Any
    ) -> Any:
        """Gives whether the call raised."""
        failed, end = builder.append_basic_block("failed"), builder.append_basic_block("end")
        status, raised = (
            cgutils.alloca_once(builder, I32),
            cgutils.alloca_once_value(builder, cgutils.false_bit),
        )
        late = cgutils.alloca_once_value(builder, I32(0))

        def tell(function: Any, builder: Any, number: Any) -> None:
            compiled = self.target.compile(self.target.translate(function), (THREAD_CONTEXT, types.uint32))
            numba_internals.call(context, builder, compiled, [ctx, number])

        exit = Exit(failed, status, self.checks, late, note_late and partial(tell, note_late))
        emit_call(self.target, builder, call, arguments, exit)
        builder.branch(end)
        with builder.goto_block(failed):
            if self.checks:
                first = builder.load(late)
                number = builder.select(
                    builder.icmp_unsigned("==", first, I32(0)), builder.load(status), first
                )
                tell(note_check, builder, number)
            builder.store(cgutils.true_bit, raised)
            # The launch will be discarded. Totals that it had to keep for that would cost registers.
            cells = builder.extract_value(ctx, ThreadContext._fields.index("cells"))
            totals = context.make_array(_WORD_ARRAY)(context, builder, cells).data
            cgutils.memset(builder, totals, I64(8 * self.layout.cells), 0)
            builder.branch(end)
        builder.position_at_end(end)
        return builder.load(raised)

    def _state(self, numba_type: Any) -> Value:
        shapes = [self.bound.state[name].shape for name in getattr(numba_type, "fields", ())]
        return tuple(map(KnownArray.of_shape, shapes))

    def _params(self, context: Any, builder: Any, inputs: Any) -> Any:
        """Parameters are constants of the kernel, so the compiler folds whatever depends on them alone."""
        fields = [
            array_over(
                context, builder, numba_type, byte_at(builder, inputs, I64(self._offsets[name])), value.shape
            )
            if isinstance(value, np.ndarray)
            else context.get_constant_generic(builder, numba_type, value.item())
            for (name, value), numba_type in zip(self._visible.items(), self._p, strict=True)
        ]
        return context.make_tuple(builder, self._p, fields)


def _items(given: Items | range) -> Value:
    items = Items((given,), nested=False) if isinstance(given, range) else given
    found = [
        Number(spanning(axis[0], axis[-1])) if axis and n not in items.coordinates else None
        for n, axis in enumerate(items.axes)
    ]
    return tuple(found) if items.nested else found[0]


def note_check(ctx: Any, number: Any) -> None:
    atomic_max(ctx.results, FAILED_CHECK, ~ctx.own[NUMBER] << np.uint64(CHECK_BITS) | number)


def _refusal(message: str) -> Any:
    def choose(*given: Any) -> None:
        raise diagnostics.misuse(message)

    return choose


def _handle(name: str, place: Any, of_step: bool, uses: MapUses | None = None) -> Any:
    """The type of `out.NAME`."""
    marked = _marked("Total", ["ctx"], name=name, place=place, of_step=of_step, uses=uses)
    return types.NamedTuple([THREAD_CONTEXT], marked)


def _out_type(handles: Mapping[str, Any]) -> Any:
    marked = _marked("Out", [*handles, "_"], _is_out=True)
    return types.NamedTuple([*handles.values(), THREAD_CONTEXT], marked)


def _marked(title: str, fields: list[str], /, **marks: Any) -> type:
    """A named tuple whose class tells the output functions, while they are compiled, what it stands for."""
    return type(title, (namedtuple(title, fields, rename=True),), marks)
