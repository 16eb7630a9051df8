"""The compiler's stages, joined."""

from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ....language.state import Variable
from .codegen import AT, start, step_function
from .liveness import analyse
from .lowering import lower
from .state_layout import Inference, plan_storage


class Resumable(NamedTuple):
    start: Any
    step: Any
    state: dict[str, Variable]
    yields: tuple[str, ...]  # Where each is, and what it keeps. A store holds these, to refuse any others.
    holds_own_stream: bool


def compile_generator(function: FunctionType, infer: Inference) -> Resumable:
    generator = lower(function)
    points = analyse(generator)
    storage = plan_storage(generator, points, infer)
    stored = {*storage.declared, *storage.arrays, *storage.streams, *storage.own_streams}
    yields = tuple(
        f"{place}: {', '.join(sorted(points[number].kept & stored)) if number in points else ''}"
        for number, place in enumerate(generator.places, start=1)
    )
    state = {**storage.state, AT: Variable(np.dtype(np.int32), ())}
    return Resumable(
        start, step_function(generator, points, storage), state, yields, bool(storage.own_streams)
    )
