"""A lane's `s`: registers while the lane runs, and a row of each of the state's arrays between launches.

`s` is a record whose arrays are only descriptors, of memory apart from it. An array that is indexed at run
time must lie in memory, and would otherwise take the scalars there with it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils

from ...python.compiler.intrinsics import I64, WORD, WORDS, array_over, byte_at
from ...python.compiler.target import Target
from .bound import DRAWS, PLACE, BoundChains


class LaneRecord(types.Record):
    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy has no type for a descriptor, and Numba asks only for the size."""
        return np.dtype(f"V{self.size}")


class LaneState(NamedTuple):
    numba_type: Any
    new: Any  # new()
    load: Any  # load(s, state, row)
    store: Any  # store(s, state, row)


def lane_state(target: Target, bound: BoundChains) -> LaneState:
    variables = {name: variable for name, variable in bound.state.items() if name not in (PLACE, DRAWS)}
    (offsets, _), fields, size = bound.offsets(), [], 0
    for name, (dtype, shape) in variables.items():
        member = types.Array(from_dtype(dtype), len(shape), "C") if shape else from_dtype(dtype)
        fields.append((name, {"type": member, "offset": size}))
        size += 8 * (5 + 2 * len(shape)) if shape else 16  # An array's descriptor, or the largest number.
    target.like_a_record(LaneRecord)
    numba_type = LaneRecord(fields, size, aligned=True)

    def member_at(context: Any, builder: Any, s: Any, name: str) -> Any:
        return cgutils.get_record_member(
            builder, s, numba_type.offset(name), context.get_data_type(numba_type.typeof(name))
        )

    def new(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        s = builder.bitcast(
            cgutils.alloca_once(builder, ir.ArrayType(I64, size // 8)), context.get_value_type(numba_type)
        )
        for name, (_, shape) in variables.items():
            if shape:
                array = numba_type.typeof(name)
                data = cgutils.alloca_once(
                    builder, ir.ArrayType(context.get_data_type(array.dtype), math.prod(shape))
                )
                context.pack_value(
                    builder,
                    array,
                    array_over(context, builder, array, data, shape),
                    member_at(context, builder, s, name),
                )
        return s

    def copier(is_load: bool) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            s, state, row = values
            for name, variable in variables.items():
                held = member_at(context, builder, s, name)
                if variable.shape:
                    array = context.unpack_value(builder, numba_type.typeof(name), held)
                    held = context.make_array(numba_type.typeof(name))(context, builder, array).data
                offset = builder.add(I64(offsets[name]), builder.mul(row, I64(variable.nbytes)))
                kept = builder.bitcast(byte_at(builder, state, offset), held.type)
                _copy(builder, *((kept, held) if is_load else (held, kept)), math.prod(variable.shape))
            return context.get_dummy_value()

        return target.intrinsic(lambda typing, s, state, row: (types.none(numba_type, WORDS, WORD), emit))

    return LaneState(
        numba_type, target.intrinsic(lambda typing: (numba_type(), new)), copier(True), copier(False)
    )


def _copy(builder: Any, source: Any, destination: Any, count: int) -> None:
    def one(index: Any) -> None:
        builder.store(builder.load(builder.gep(source, [index])), builder.gep(destination, [index]))

    if count <= 32:  # Constant indices let a small array stay in registers.
        for index in range(count):
            one(I64(index))
    else:
        with cgutils.for_range(builder, I64(count)) as loop:
            one(loop.index)
