"""The compiled form of `random_stream`. The draws themselves are compiled from their plain Python."""

from typing import Any

from numba import types
from numba.core import cgutils

from ...language import randomness
from ..compiler.intrinsics import I64, WORD, WORDS, require_integers
from ..compiler.target import Target
from .context import ThreadContext, is_out

STREAM = types.NamedUniTuple(WORDS, 1, randomness.RandomStream)


def install(target: Target) -> None:
    target.replace(randomness.random_stream, target.intrinsic(_random_stream))


def _random_stream(typing: Any, seed: Any, number: Any) -> Any:
    is_own = is_out(number)
    require_integers("random_stream", seed, *([] if is_own else [number]))

    def new(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.alloca_once(builder, I64, size=4)
        for index, value in enumerate([*values, I64(0), I64(0)]):
            builder.store(value, builder.gep(words, [I64(index)]))
        return context.make_tuple(builder, STREAM, [words])

    def own(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = builder.extract_value(values[1], [len(number) - 1, ThreadContext._fields.index("own")])
        words = context.make_array(types.Array(WORD, 1, "C"))(context, builder, array).data
        builder.store(values[0], builder.gep(words, [I64(randomness.SEED)]))
        position = builder.gep(words, [I64(randomness.POSITION)])
        builder.store(builder.and_(builder.add(builder.load(position), I64(1)), I64(-2)), position)
        return context.make_tuple(builder, STREAM, [words])

    return (STREAM(WORD, number), own) if is_own else (STREAM(WORD, WORD), new)
