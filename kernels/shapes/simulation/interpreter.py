"""Steps of chains and of simulations in plain Python. Each changes the arrays of `state` in place."""

from collections import namedtuple
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from ...errors import suggest
from ...interpreter import Out, Outcome, plain_params, python_value
from ...language.randomness import POSITION
from ..chains.workload import DRAWS, FINISHED_BIT, KEPT_WORDS, PLACE, BoundChains
from .workload import MOST_DRAWS, TURNS_PER_STEP, BoundSimulation, due_turn, first_turn

State = Mapping[str, NDArray[Any]]


def run_lane(bound: BoundChains, state: State, lane: int, stop: int) -> Iterator[Outcome]:
    """Take one lane up to step `stop`. `state` is that lane's alone, with arrays of no dimensions for scalars."""
    (start, step), s, p, place = bound.parts, _Lane(state), plain_params(bound), state[PLACE]
    kept = list(KEPT_WORDS[: len(state[DRAWS])])
    while place <= stop:
        n = int(place) - 1
        out, arguments = Out(bound, n), (step, lane, n) if n >= 0 else (start, lane)
        out._stream[kept] = state[DRAWS]
        out._call(*arguments, s, p, stream=(lane, int(state[DRAWS][0])), emits=bound.workload.emits)
        place[()], state[DRAWS][:] = n + 2 + FINISHED_BIT * out._finished, out._stream[kept]
        yield out._outcome


def run_steps(bound: BoundSimulation, state: State, steps: range) -> Iterator[Outcome]:
    s, p = namedtuple("State", state)(**state), plain_params(bound)  # pyright: ignore
    every = tuple(one.every for one in bound.passes)
    turn = due_turn(first_turn(steps.start), every)
    while (step := turn // TURNS_PER_STEP - 1) < steps.stop:
        out = Out(bound, step, bound.step_totals)
        while turn // TURNS_PER_STEP - 1 == step:
            one = bound.passes[turn % TURNS_PER_STEP]
            if one.indices is None:
                one.function(step, s, p, None)
            else:
                for index in range(one.indices.count):
                    arguments, stream = (one.indices[index], step, s, p), (index, turn * MOST_DRAWS)
                    out._call(one.function, *arguments, stream=stream, emits=bound.workload.emits)
                    if int(out._stream[POSITION]) - stream[1] > MOST_DRAWS:
                        raise ValueError(f"one index may draw {MOST_DRAWS:,} random numbers in a pass")
            for name in bound.step_totals:
                getattr(out, name).settled = len(out._outcome.totals[name])
            turn = due_turn(turn + 1, every)
        yield out._outcome


class _Lane:
    def __init__(self, state: State) -> None:
        vars(self)["_state"] = state

    def __getattr__(self, name: str) -> Any:
        state = vars(self)["_state"]
        if name not in state:
            raise AttributeError(f"There is no state variable {name}. {suggest(name, state)}")
        return state[name] if state[name].ndim else python_value(state[name][()])

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        vars(self)["_state"][name][()] = value
