"""Calls of the user's functions: their `p` and `out`, their index, and the exception that they may raise."""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numpy.typing import NDArray

from .. import verbs
from ..items import Items, length
from ..stepped import packed
from ..workload import Bound
from . import accumulate, arithmetic, diagnostics, intrinsics, records
from .frame import FRAME, WORD, WORDS
from .intrinsics import I64, array_over
from .ledger import Layout
from .target import Target


def input_offsets(inputs: Mapping[str, NDArray[Any]]) -> tuple[dict[str, int], int]:
    """Where each input starts in the one allocation that holds them all, and its size."""
    return packed({name: array.nbytes for name, array in inputs.items()})


class Calls:
    def __init__(self, target: Target, bound: Bound, step_layout: Layout | None = None) -> None:
        intrinsics.install(target)
        arithmetic.install(target)
        accumulate.install(target)
        records.install(target, bound.columns)
        for verb, shape in ((verbs.finish, "Chains"), (verbs.total_of, "a Simulation")):
            target.replace_by_type(verb, _refusal(f"{verb.__name__}() is only for {shape}."))
        self.target, self.bound = target, bound
        self.layout = Layout.of(bound.totals, target.lanes, target.block_counters)
        self.floats: set[int] = set()
        self._visible = bound.visible()
        members = [typeof(value) for value in self._visible.values()]
        self._p = types.NamedTuple(members, namedtuple("Params", self._visible))  # pyright: ignore
        self._handles = [
            types.NamedTuple([FRAME], _marked("Total", ["frame"], name=name, place=place, of_step=of_step))
            for of_step, layout in ((False, self.layout), (True, step_layout))
            for name, place in (layout.places.items() if layout else ())
        ]
        names = [handle.instance_class.name for handle in self._handles]
        self._out = types.NamedTuple(
            [*self._handles, FRAME], _marked("Out", [*names, "_"], _out_of=bound.shape)
        )

    def of(self, function: Any, leading: Sequence[Any]) -> Any:
        """`raised = call(arguments, frame, step_frame, inputs)`, where `arguments` have the types `leading`."""
        target = self.target
        with diagnostics.explained(self.bound, function):
            compiled = target.compile(target.translate(function), (*leading, self._p, self._out))
        self.floats |= diagnostics.inspect_types(target, function)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given, frame, step_frame, inputs = values
            totals = [
                context.make_tuple(builder, handle, [step_frame if handle.instance_class.of_step else frame])
                for handle in self._handles
            ]
            arguments = [
                *(builder.extract_value(given, n) for n in range(len(leading))),
                self._params(context, builder, inputs),
                context.make_tuple(builder, self._out, [*totals, frame]),
            ]
            context.add_linking_libs([compiled.library])
            return target.call_status(context, builder, compiled, arguments).is_error

        def definition(typing: Any, given: Any, frame: Any, step_frame: Any, inputs: Any) -> Any:
            return types.boolean(types.Tuple(leading), FRAME, FRAME, WORDS), emit

        return target.intrinsic(definition)

    def indexer(self, items: Items) -> tuple[Any, Any]:
        """`Items.__getitem__` in LLVM, and the type of an item."""
        kind = types.UniTuple(types.int64, len(items.axes)) if items.nested else types.int64
        # The outermost length is left out, since a sweep may be extended. A pass is not.
        word = ir.IntType(32 if self.bound.shape != "sweep" and items.count < 2**32 else 64)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            index, found = builder.trunc(values[0], word), []
            for depth, axis in reversed(list(enumerate(items.axes))):
                position, count = index, word(max(1, length(axis)))
                if depth:
                    position, index = builder.urem(index, count), builder.udiv(index, count)
                stride = builder.mul(builder.zext(position, I64), I64(axis.step % 2**64))
                found.insert(0, builder.add(I64(axis.start % 2**64), stride))
            return context.make_tuple(builder, kind, found) if items.nested else found[0]

        return self.target.intrinsic(lambda typing, index: (kind(WORD), emit)), kind

    def _params(self, context: Any, builder: Any, inputs: Any) -> Any:
        """Parameters are constants of the kernel, so the compiler folds whatever depends on them alone."""
        offsets, _ = input_offsets(self.bound.inputs)
        fields = [
            array_over(context, builder, kind, byte_at(builder, inputs, I64(offsets[name])), value.shape)
            if isinstance(value, np.ndarray)
            else context.get_constant_generic(builder, kind, value.item())
            for (name, value), kind in zip(self._visible.items(), self._p, strict=True)
        ]
        return context.make_tuple(builder, self._p, fields)


def byte_at(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(builder.bitcast(pointer, ir.IntType(8).as_pointer()), [offset])


def _refusal(message: str) -> Any:
    def choose(*given: Any) -> None:
        raise diagnostics.misuse(message)

    return choose


def _marked(title: str, fields: list[str], /, **marks: Any) -> type:
    """A named tuple whose class tells the verbs, while they are compiled, what it stands for."""
    return type(title, (namedtuple(title, fields, rename=True),), marks)
