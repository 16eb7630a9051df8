"""The call of the user's `visit`: its three arguments, and the exception that it may raise."""

from collections import namedtuple
from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numpy.typing import NDArray

from ..items import Items, length
from ..sweep import BoundSweep
from . import diagnostics
from .frame import FRAME
from .intrinsics import I64, WORD, array_over
from .ledger import Layout
from .target import Target

ALIGNMENT = 256


def input_offsets(inputs: Mapping[str, NDArray[Any]]) -> tuple[dict[str, int], int]:
    """Where each input starts in the one allocation that holds them all, and its size."""
    offsets, size = {}, 0
    for name, array in inputs.items():
        offsets[name] = size
        size += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    return offsets, size


def build_visitor(target: Target, bound: BoundSweep, layout: Layout) -> tuple[Any, bool]:
    """`raised = visitor(frame, inputs)`, and whether the user's code computes with floats."""
    visible = bound.visible()
    offsets, _ = input_offsets(bound.inputs)
    item_type = types.UniTuple(types.int64, len(bound.items.axes)) if bound.items.nested else types.int64
    p_type = _tuple_type(namedtuple("Params", visible), [typeof(value) for value in visible.values()])  # pyright: ignore
    handles = [
        _tuple_type(type("Total", (namedtuple("Total", "frame"),), {"name": name, "place": place}), [FRAME])
        for name, place in layout.places.items()
    ]
    out_class = type("Out", (namedtuple("Out", [*layout.places, "_"], rename=True),), {"is_out": True})
    out_type = _tuple_type(out_class, [*handles, FRAME])

    with diagnostics.explained(bound):
        compiled = target.compile(target.translate(bound.sweep.visit), (item_type, p_type, out_type))
    uses_floats = diagnostics.inspect_types(target, bound)

    def definition(typing: Any, frame: Any, inputs: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            frame, inputs = values
            base = builder.bitcast(inputs, ir.IntType(8).as_pointer())
            # Parameters are constants of the kernel, so the compiler folds whatever depends on them alone.
            fields = [
                array_over(context, builder, kind, builder.gep(base, [I64(offsets[name])]), value.shape)
                if isinstance(value, np.ndarray)
                else context.get_constant_generic(builder, kind, value.item())
                for (name, value), kind in zip(visible.items(), p_type, strict=True)
            ]
            item = _item(builder, bound.items, builder.extract_value(frame, 0))
            totals = [context.make_tuple(builder, handle, [frame]) for handle in handles]
            arguments = [
                context.make_tuple(builder, item_type, item) if bound.items.nested else item[0],
                context.make_tuple(builder, p_type, fields),
                context.make_tuple(builder, out_type, [*totals, frame]),
            ]
            context.add_linking_libs([compiled.library])
            return target.call_status(context, builder, compiled, arguments).is_error

        return types.boolean(FRAME, types.CPointer(WORD)), emit

    return target.intrinsic(definition), uses_floats


def _tuple_type(cls: type, members: list[Any]) -> Any:
    return types.NamedTuple(members, cls)


def _item(builder: Any, items: Items, index: Any) -> list[Any]:
    """`Items.__getitem__` in LLVM. The outermost length is left out, since a campaign may be extended."""
    values = []
    for depth, axis in reversed(list(enumerate(items.axes))):
        position, count = index, I64(max(1, length(axis)))
        if depth:
            position, index = builder.urem(index, count), builder.udiv(index, count)
        values.append(builder.add(I64(axis.start % 2**64), builder.mul(position, I64(axis.step % 2**64))))
    return values[::-1]
