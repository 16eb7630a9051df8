"""The compiler's stages, joined."""

from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ....faults import CodeFault
from ....language.state import Variable
from ....python.transforms.array_shapes import KnownValues, fix_shapes
from ....python.transforms.substitutes import substitute
from .codegen import AT, start, step_function
from .flags import add_flags
from .liveness import analyse
from .lowered import read_before_loops
from .lowering import lower
from .merges import convert_at_merges, types_at_merges
from .state_layout import plan_storage
from .value_types import Inference


class Resumable(NamedTuple):
    start: Any
    step: Any
    state: dict[str, Variable]
    yields: tuple[str, ...]  # Where each is, and what it keeps. A store holds these, to refuse any others.
    holds_own_stream: bool
    widened: list[str]  # The variables that are narrow on one path, and are converted where paths merge.
    read_before_loops: frozenset[str]
    faults: tuple[CodeFault, ...]


def compile_generator(function: FunctionType, p: Any, infer: Inference) -> Resumable:
    generator = lower(function)
    read_once = read_before_loops(generator)
    substitute(generator, "any")
    fix_shapes(generator, KnownValues(generator, {generator.parameters[1]: lambda: p}))
    liveness = analyse(generator)
    points = liveness.points
    storage = plan_storage(generator, liveness, infer)
    merges = types_at_merges(generator, liveness, storage.versions, infer)
    flags = add_flags(generator, liveness)
    convert_at_merges(generator, merges)
    stored = {*storage.declared, *storage.arrays, *storage.streams, *storage.own_streams}
    yields = tuple(
        f"{place}: {', '.join(sorted(points[number].kept & stored)) if number in points else ''}"
        for number, place in enumerate(generator.places, start=1)
    )
    state = {**storage.state, AT: Variable(np.dtype(np.int32), ())}
    step = step_function(generator, liveness, storage, flags)
    merged = {name for types in merges.values() for name in types if name[0] != "_"}
    widened = sorted(
        name for name in merged if set(storage.versions[name]) - set(map(np.dtype, (bool, int, float)))
    )
    return Resumable(
        start, step, state, yields, bool(storage.own_streams), widened, read_once, flags.faults(generator)
    )
