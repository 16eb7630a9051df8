"""`Chains`: independent lanes that each carry state through a long loop."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...cache import cached
from ...declaration.items import Items
from ...declaration.shape import Shape
from ...declaration.stepped import Stepped
from ...declaration.validation import check_function, given, given_count
from ...declaration.workload import Given
from ...errors import WorkloadError
from ...introspection.exact import exact_key
from ...introspection.references import plain_function
from ...language.state import Variable
from ...python.interpreter.outputs import Outcome
from ...python.transforms.cost import is_long
from .bound import DRAWS, KEPT_WORDS, PLACE, BoundChains
from .interpreter import run_lane

MOST_LANES = 2**32
MOST_STEPS = 2**62
MOST_LANE_BYTES = 65_536
WINDOW_BYTES, WIDEST_WINDOW = 2**30, 2**22


@dataclass(frozen=True, eq=False)
class Chains(Stepped):
    """Lanes that each run a long loop, which is written in one of two ways.

    `Chains(walk, ...)` takes a generator function of `(lane, p, out)`. Each `yield` marks where it may pause, and
    ends a step. Its state is its own variables, and a lane ends when it returns.

    `Chains(start, step, state=..., ...)` calls `start(lane, s, p, out)` once, and then `step(lane, n, s, p, out)`
    for each step n. They read and assign `s.NAME`. `finish(out)` ends the lane after the present call.

    Args:
        lanes: How many there are, or a function from `p` to that.
        steps: How many each takes, likewise. With None, each goes on until it finishes. A generator always
            does, so for one this is only how many yields to expect, by which progress is shown.
        round: Records are ordered by rounds of this many steps, then by lane. By default a lane is one round.

    It also takes `emits` and `check`, and what every shape does.
    """

    start: Callable[..., object]
    step: Callable[[Any, Any, Any, Any, Any], object] | None = None
    _: KW_ONLY
    lanes: Given[int]
    steps: Given[int | None] = None
    round: Given[int | None] = None

    def __post_init__(self) -> None:
        if self.step is not None:
            check_function("The first argument of Chains", self.start, "lane, s, p, out")
            check_function("The second argument of Chains", self.step, "lane, step, s, p, out")
        elif not inspect.isgeneratorfunction(plain_function(self.start)):
            raise WorkloadError(
                "Chains takes a function that has a `yield`, or two functions: start and step."
            )
        elif self.state or self.extend:
            raise WorkloadError(
                "A generator declares no `state`, and has no `extend`: its own code decides both."
            )
        else:
            check_function("The generator of Chains", self.start, "lane, p, out", may_yield=True)
        super().__post_init__()

    def _anchor(self) -> object:
        return self.start

    def _bind(self, p: Any, common: dict[str, Any]) -> BoundChains:
        lanes = given_count("lanes", self.lanes, p, MOST_LANES)
        steps, round_steps = given("steps", self.steps, p), given("round", self.round, p)
        round_steps = 0 if round_steps is None else given_count("round", round_steps, p, MOST_STEPS)
        # A record's place in the order, round * lanes + lane, must fit in a word.
        most = min(MOST_STEPS, (round_steps or MOST_STEPS) * (2**63 // lanes))
        steps = 0 if steps is None else given_count("steps", steps, p, most)
        every = common["until_every"]
        if every and self.records and lanes > 1 and (not round_steps or every % round_steps):
            raise WorkloadError(
                "Records are ordered by round and then by lane, so chains can stop only where a round ends. "
                f"Declare a `round` that divides `until_every`, which is {every:,}."
            )
        bound = BoundChains(
            **common,
            functions=(self.start, self.step) if self.step else (self.start,),
            items=Items.of(range(lanes)),
            shape=ChainsShape(),
            emits=self.emits,
            check=self.check,
            lanes=lanes,
            length=steps if steps and self.step else most,
            round=round_steps,
            open_ended=not (steps and self.step),
            expected=0 if self.step else steps,
            parts=(self.start, self.step),
        )
        state, kept_words = (self._variables(p), 1) if self.step else ({}, 1)
        if not self.step:
            from .generators.compiler import compile_generator

            infer = partial(_variable_types, bound)
            made = compile_generator(plain_function(self.start), bound.constant_params(), infer)  # pyright: ignore
            state, kept_words = made.state, len(KEPT_WORDS) if made.holds_own_stream else 1
            ignored = tuple(f"the type that `{name}` has before a yield" for name in made.widened)
            bound = replace(
                bound,
                parts=(made.start, made.step),
                yields=made.yields,
                read_before_loops=made.read_before_loops,
                faults=made.faults,
                ignored_in_format_1=ignored,
            )
        word = np.dtype(np.uint64)
        state = {**state, PLACE: Variable(word, ()), DRAWS: Variable(word, (kept_words,))}
        if (size := sum(variable.nbytes for variable in state.values())) > MOST_LANE_BYTES:
            raise WorkloadError(
                f"A lane's state is {size:,} bytes, and the limit is {MOST_LANE_BYTES:,}. "
                "Large arrays belong in a Simulation."
            )
        return replace(bound, state=state, window=min(lanes, WIDEST_WINDOW, WINDOW_BYTES // size))


def _variable_types(bound: BoundChains, function: Any) -> Any:
    """Every process that binds a generator asks this. With the answer in the cache, it needs no Numba."""

    def infer() -> Any:
        from .inference import variable_types

        return variable_types(bound, function)

    return cached(exact_key("variable types", function, bound.compiled_from()), infer)


class ChainsShape(Shape):
    stored_as, has_independent_items, index_name, thread_work = "chains", False, "step", "lanes"

    def build_kernel(self, target: Any, bound: BoundChains) -> tuple[Any, Any]:
        from .kernel import build

        return build(target, bound)

    def has_long_calls(self, bound: BoundChains) -> bool:
        counts = (3,) if len(bound.functions) == 1 else (4, 5)  # A generator, or a start and a step.
        return any(is_long(one, bound, count) for one, count in zip(bound.functions, counts, strict=True))

    def launcher(self, bound: BoundChains) -> Callable[..., Any]:
        from .launcher import ChainsLauncher

        return ChainsLauncher

    def interpret(
        self, bound: BoundChains, work: range, lanes: range, state: Mapping[str, Any]
    ) -> Iterator[Outcome]:
        for row, lane in enumerate(lanes):
            yield from run_lane(
                bound, {name: array[row, ...] for name, array in state.items()}, lane, work.stop
            )
