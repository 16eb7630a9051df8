"""Steps of a simulation in plain Python. They change the arrays of `state` in place."""

from collections import namedtuple
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from ...language.randomness import POSITION
from ...python.interpreter.outputs import Out, Outcome, plain_params
from .bound import MOST_DRAWS, PASSES_PER_STEP, BoundSimulation, first_pass, next_due_pass


def run_steps(bound: BoundSimulation, state: Mapping[str, NDArray[Any]], steps: range) -> Iterator[Outcome]:
    s, p = namedtuple("State", state)(**state), plain_params(bound)  # pyright: ignore
    every = tuple(one.every for one in bound.passes)
    pass_index = next_due_pass(first_pass(steps.start), every)
    stop = steps.stop
    while (step := pass_index // PASSES_PER_STEP - 1) < stop:
        out = Out(bound, f"step {step}")
        while pass_index // PASSES_PER_STEP - 1 == step:
            one = bound.passes[pass_index % PASSES_PER_STEP]
            if one.indices is None:
                one.function(step, s, p, None)
            else:
                for index in range(one.indices.count):
                    arguments, stream = (one.indices[index], step, s, p), (index, pass_index * MOST_DRAWS)
                    out._call(one.function, *arguments, stream=stream, emits=bound.emits)
                    if int(out._stream[POSITION]) - stream[1] > MOST_DRAWS:
                        raise ValueError(f"one index may draw {MOST_DRAWS:,} random numbers in a pass")
            for name in bound.step_totals:
                getattr(out, name).settle()
            pass_index = next_due_pass(pass_index + 1, every)
        if out._finished:
            stop = min(stop, max(step, 0) + 1)  # The start belongs to step 0.
        yield out._outcome
