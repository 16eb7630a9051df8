"""Steps of one lane in plain Python."""

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from ...errors import suggest
from ...python.interpreter.outputs import Out, Outcome, plain_params, python_value
from .bound import DRAWS, FINISHED_BIT, KEPT_WORDS, PLACE, BoundChains


def run_lane(
    bound: BoundChains, state: Mapping[str, NDArray[Any]], lane: int, stop: int
) -> Iterator[Outcome]:
    """Take one lane up to step `stop`. `state` is that lane's alone, with arrays of no dimensions for scalars."""
    (start, step), s, p, place = bound.parts, _Lane(state), plain_params(bound), state[PLACE]
    kept = list(KEPT_WORDS[: len(state[DRAWS])])
    while place <= stop:
        n = int(place) - 1
        out = Out(bound, f"lane {lane}, step {n}", n)
        arguments = (step, lane, n) if n >= 0 else (start, lane)
        out._stream[kept] = state[DRAWS]
        out._call(*arguments, s, p, stream=(lane, int(state[DRAWS][0])), emits=bound.emits)
        place[()], state[DRAWS][:] = n + 2 + FINISHED_BIT * out._finished, out._stream[kept]
        yield out._outcome


class _Lane:
    def __init__(self, state: Mapping[str, NDArray[Any]]) -> None:
        vars(self)["_state"] = state

    def __getattr__(self, name: str) -> Any:
        state = vars(self)["_state"]
        if name not in state:
            raise AttributeError(f"There is no state variable {name}. {suggest(name, state)}")
        return state[name] if state[name].ndim else python_value(state[name][()])

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)
        vars(self)["_state"][name][()] = value
