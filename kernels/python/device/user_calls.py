"""Calls of the user's functions: their `p` and `out`, and the exception that they may raise."""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import typeof, types

from ...declaration.items import Items
from ...declaration.workload import Bound
from ...language import outputs
from ..compiler import diagnostics, intrinsics, numba_internals, ranges
from ..compiler.indexing import Indexer
from ..compiler.intrinsics import I64, WORD, WORDS, array_over, byte_at
from ..compiler.target import Target
from ..compiler.user_code import UserCode
from . import arithmetic, maps, random_streams, records, reductions, top_lists
from .context import ThreadContext, is_out
from .maps import MapUses
from .result_buffer import ResultLayout
from .spec import input_offsets

_WORD_ARRAY = types.Array(WORD, 1, "C")
THREAD_CONTEXT = types.NamedTuple(
    [_WORD_ARRAY, _WORD_ARRAY, types.Array(types.uint32, 1, "C"), WORDS, WORD, WORD], ThreadContext
)


class UserCalls:
    def __init__(self, target: Target, bound: Bound, step_layout: ResultLayout | None = None) -> None:
        intrinsics.install(target)
        ranges.install(target)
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
        self.code = UserCode(target, bound)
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

    def of(self, function: Any, leading: Sequence[Any], uses: MapUses | None = None) -> Any:
        """`raised = call(arguments, ctx, step_ctx, inputs)`, where `arguments` have the types `leading`."""
        handles, out = self._handles, self._out
        if uses and uses.places:
            # With types of its own, a pass has its helpers typed again, so `uses` learns of all that they do.
            handles = handles | {name: _handle(name, one, True, uses) for name, one in uses.places.items()}
            out = _out_type(handles)
        compiled = self.code.compile(function, (*leading, self._p, out))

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
            return numba_internals.call_and_catch(context, builder, compiled, arguments)

        def definition(typing: Any, given: Any, ctx: Any, step_ctx: Any, inputs: Any) -> Any:
            return types.boolean(types.Tuple(leading), THREAD_CONTEXT, THREAD_CONTEXT, WORDS), emit

        return self.target.intrinsic(definition)

    def on_finish(self, finish: Callable[[Any], None]) -> None:
        def choose(*given: Any) -> Any:
            if len(given) != 1 or not is_out(given[0]):
                raise diagnostics.misuse("Write finish(out).")
            return finish

        self.target.replace_by_type(outputs.finish, choose)

    def indexer(self, items: Items, may_grow: bool) -> Indexer:
        names = {axis: f"_axis{axis}" for axis in items.coordinates}
        tables = {axis: (self._offsets[name], self.tables[name]) for axis, name in names.items()}
        return Indexer(self.target, items, tables, may_grow)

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
