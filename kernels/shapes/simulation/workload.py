"""`Simulation`: named arrays, advanced by passes in order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ...cuda_kernels.arrays import variables_of
from ...cuda_kernels.bound import bind_kernel, dimensions
from ...cuda_kernels.declaration import KernelPass, KernelReference
from ...cuda_kernels.host_kernels import ReachedKernels, bind_host_kernel
from ...declaration.items import Items
from ...declaration.shape import Shape
from ...declaration.stepped import Stepped
from ...declaration.validation import check_function, check_step_totals, check_totals, given, given_count
from ...declaration.workload import Given
from ...errors import WorkloadError, suggest
from ...faults import CodeFault
from ...introspection.ownership import is_ours
from ...introspection.references import plain_function, reaches
from ...language.outputs import finish
from ...language.state import Variable
from ...language.totals import Total, top_lists
from ...python.interpreter.outputs import Outcome
from ...python.transforms.cost import is_long
from .bound import MOST_STEPS, PASSES_PER_STEP, BoundPass, BoundSimulation
from .interpreter import run_steps
from .sorting import SortPass, sorting_passes

MOST_FRAME_BYTES = 2**31


@dataclass(frozen=True, eq=False)
class Pass:
    """Calls `function(index, step, s, p, out)` for each index, in any order.

    No index may read what another index of the same pass writes.

    Args:
        over: A count, a range, a tuple of those for nested loops, or a function from `p` to any of these.
        every: Run only in each step that completes this many: steps `every - 1`, `2 * every - 1` and so on.
    """

    function: Callable[[Any, Any, Any, Any, Any], object]
    _: KW_ONLY
    over: Given[int | range | tuple[int | range, ...]] = 1
    every: Given[int] = 1

    def __post_init__(self) -> None:
        check_function("A Pass's first argument", self.function, "index, step, s, p, out")


@dataclass(frozen=True, eq=False)
class HostPass:
    """Calls `function(step, s, p, stream)` on the host, to launch kernels of your own on `stream`.

    On a GPU the arrays in `s` and `p` are Numba device arrays, which `cupy.asarray` takes too. On the CPU
    they are NumPy's, and `stream` is None. All that the function carries between steps must be in `s`.
    """

    function: Callable[[Any, Any, Any, Any], object]
    _: KW_ONLY
    every: Given[int] = 1

    def __post_init__(self) -> None:
        check_function("A HostPass's first argument", self.function, "step, s, p, stream")


DeclaredPass = Pass | HostPass | KernelPass | SortPass
HostFunction = Callable[[int, Any, Any, Any], object]
AnyPass = DeclaredPass | HostFunction


@dataclass(frozen=True, eq=False)
class Simulation(Stepped):
    """Runs `passes` in order for each step. They read and write the arrays `s.NAME`.

    A plain function of `(step, s, p, out)` is a pass too, and may stand alone. Such a *host step* launches `Kernel`s,
    and reads the state to decide what comes next.

    Args:
        steps: How many to take, or a function from `p` to that. `finish(out)` in a pass makes that step the last.
            With None, only that or `until` ends it.
        start: Passes that run once before step 0, as step -1.
        step_totals: Totals that begin afresh at each step. A later pass reads them with `total_of`.
            It may be a function from `p` to them.
        frames: The arrays to keep snapshots of.
        frame_every: The steps between snapshots, or a function from `p` to that. With 0 there are none.

    It also takes `state`, `emits` and `check`, and what every shape does. With CUDA kernels, the state may also have
    structs, types of C++ by name, and arrays to start as.
    """

    passes: Sequence[AnyPass] | HostFunction  # One host step may be given alone.
    _: KW_ONLY
    steps: Given[int | None]
    start: Sequence[AnyPass] = ()
    step_totals: Given[Mapping[str, Total]] = field(default_factory=dict)
    frames: Sequence[str] = ()
    frame_every: Given[int] = 1

    def __post_init__(self) -> None:
        if callable(self.passes) and not isinstance(self.passes, KernelReference):
            object.__setattr__(self, "passes", [self.passes])
        for what, passes in (("A Simulation's first argument", self.passes), ("`start`", self.start)):
            if not isinstance(passes, Sequence) or not all(
                isinstance(p, DeclaredPass) or callable(p) for p in passes
            ):
                raise WorkloadError(f"{what} is a list of passes, like [Pass(function, over=100)].")
            for function in filter(callable, passes):
                check_function("Unless it is in a Pass(...), a pass", function, "step, s, p, out")
        if not self.passes:
            raise WorkloadError("A Simulation needs at least one pass.")
        if (count := len(self.start) + len(self._step_passes)) > PASSES_PER_STEP:
            raise WorkloadError(f"A Simulation has at most {PASSES_PER_STEP} passes, not {count}.")
        if not callable(self.step_totals):
            check_step_totals(self.step_totals)
        super().__post_init__()

    @property
    def _step_passes(self) -> Sequence[AnyPass]:
        assert isinstance(self.passes, Sequence)
        return self.passes

    def _anchor(self) -> object:
        passes = [one for one in (*self._step_passes, *self.start) if not isinstance(one, SortPass)]
        functions = [
            one._anchor() if isinstance(one, KernelPass) else getattr(one, "function", one) for one in passes
        ]
        return next(filter(plain_function, functions), None)

    def _state(
        self, common: dict[str, Any], launched: list[Any]
    ) -> tuple[dict[str, Variable], dict[str, Any]]:
        """Its variables, and the arrays that some begin as."""
        p, passes = common["p"], (*self.start, *self._step_passes)
        if not (kernels := [*launched, *(one for one in passes if isinstance(one, KernelPass))]):
            if any(map(callable, passes)):
                raise WorkloadError(
                    "This Simulation has a host step, and no kernel. Make each kernel that the step launches a "
                    'Kernel outside the function, as in `relax = Kernel("solver.cu:relax")` or `Kernel(jitted)`.'
                )
            return self._variables(p), {}
        # A kernel may do nothing but print, and a checkpoint needs some state.
        declared = self._declared_state(p, may_be_empty=True) or {"unused": (np.uint8, 1)}
        return variables_of(declared, kernels, common)

    def _bind(self, p: Any, common: dict[str, Any]) -> BoundSimulation:
        totals = common["totals"] | common["maps"]
        step_totals = dict(given("step_totals", self.step_totals, p))
        check_totals({**totals, **step_totals})
        check_step_totals(step_totals)
        if ranked := top_lists(totals):
            raise WorkloadError(
                f"A top list ranks items or lanes, and a Simulation has neither. Emit {min(ranked)} instead."
            )
        if both := totals.keys() & step_totals.keys():
            raise WorkloadError(f"{min(both)} names both a total and a step total. Rename one.")
        limit = given("steps", self.steps, p)
        reached = ReachedKernels([*filter(callable, (*self.start, *self._step_passes))])
        launched = [bind_host_kernel(one, common) for one in reached.kernels]
        # Their order gives each source's variables their address, so it must not be that of a set.
        launched.sort(key=lambda one: (one.name, repr(one.digests())))
        state, initial = self._state(common, [one.declared for one in launched])
        steps = MOST_STEPS if limit is None else given_count("steps", limit, p, MOST_STEPS)
        for name, variable in state.items():
            if not variable.shape:
                raise WorkloadError(
                    f"A Simulation's state is arrays. Give {name} a shape: ({variable.dtype}, 1)."
                )
        passes = [each for one in self.start for each in _bind_passes(one, p, state, common, is_start=True)]
        passes += [
            each for one in self._step_passes for each in _bind_passes(one, p, state, common, is_start=False)
        ]
        if len(passes) > PASSES_PER_STEP:
            raise WorkloadError(
                f"A Simulation has at most {PASSES_PER_STEP} passes, not {len(passes)}. A SortPass counts as 7."
            )
        if not any(one.every == 1 for one in passes):
            raise WorkloadError("A Simulation needs a pass that runs at every step.")
        has_hits = reached.can_finish or any(reaches(one.function, finish) for one in passes if one.indices)
        if limit is None and not (has_hits or self.until):
            raise WorkloadError(
                "With steps=None this Simulation would never end. Call finish(out) in a Pass, or give it an `until`."
            )
        every = given("frame_every", self.frame_every, p) if self.frames else 0
        every = every and given_count("frame_every", every, p, MOST_STEPS)
        frames = tuple(dict.fromkeys([self.frames] if isinstance(self.frames, str) else self.frames))
        for name in frames:
            if name not in state:
                raise WorkloadError(
                    f"`frames` names {name}, which is not in the state. {suggest(name, state)}"
                )
        if every and (size := sum(state[name].nbytes for name in frames)) > MOST_FRAME_BYTES:
            raise WorkloadError(
                f"A frame is {size / 2**30:.1f} GiB, and the limit is 2. Keep a smaller array."
            )
        return BoundSimulation(
            **common,
            functions=tuple(
                f for one in passes for f in (one.kernel.functions if one.kernel else [one.function])
            ),
            items=Items.of(range(-1, steps)),
            state=state,
            shape=SimulationShape(),
            length=steps,
            has_limit=limit is not None,
            has_hits=has_hits,
            emits=self.emits,
            check=self.check,
            passes=tuple(passes),
            step_totals=step_totals,
            frames=frames if every else (),
            frame_every=every,
            initial=initial,
            launched=tuple(launched),
        )


class SimulationShape(Shape):
    stored_as, has_independent_items, index_name, thread_work = "simulation", False, "step", "indices"

    def build_kernel(self, target: Any, bound: BoundSimulation) -> tuple[Any, Any]:
        from .kernel.turns import build

        return build(target, bound)

    def compile_kernels(self, capability: tuple[int, int] | None, bound: BoundSimulation) -> dict[int, Any]:
        if not bound.kernels:
            return {}
        from ...cuda_kernels.compiling import CompiledKernel, compile_kernels

        compiled = compile_kernels(bound.kernels, capability, bound.addresses, bound.will_run)
        forms = [one.pausable for one in compiled.values() if isinstance(one, CompiledKernel)]
        line = next(filter(None, (one.shared_pointer for one in forms)), None)
        if line and len({one.variables.address for one in forms}) > 1:
            raise WorkloadError(
                f"{line} stores a pointer to __constant__ data, which the kernels of another source could not follow. "
                "Store an index, or give all passes one source and the same options."
            )
        return compiled

    def has_long_calls(self, bound: BoundSimulation) -> bool:
        users = [one.function for one in bound.passes if one.indices and not is_ours(one.function)]
        return any(is_long(function, bound, 5) for function in users)

    def launcher(self, bound: BoundSimulation) -> Callable[..., Any]:
        from .launcher import Schedule, SimulationLauncher

        every, on_host = zip(*((one.every, not one.indices) for one in bound.passes), strict=True)
        schedule = Schedule(every, on_host, bound.frames, bound.frame_every, bound.has_hits)
        if not bound.kernels:
            return partial(SimulationLauncher, schedule=schedule)
        from .kernel_passes.launcher import KernelPassLauncher

        return partial(KernelPassLauncher, schedule=schedule)

    def interpret(
        self, bound: BoundSimulation, work: range, lanes: range, state: Mapping[str, Any]
    ) -> Iterator[Outcome]:
        return run_steps(bound, {name: array[0] for name, array in state.items()}, work)

    def faults(self, bound: BoundSimulation, size: int) -> Iterator[CodeFault]:
        from .races import find_races

        return find_races(bound, size)

    def faults_at(
        self, bound: BoundSimulation, size: int, step: int, read: Callable[[str, Any], Any], has_ended: bool
    ) -> Iterator[CodeFault]:
        from .races import find_races_at

        return find_races_at(bound, size, step, read, has_ended)


def _bind_passes(
    declared: AnyPass, p: Any, state: Mapping[str, Variable], common: Mapping[str, Any], is_start: bool
) -> list[BoundPass]:
    if not isinstance(declared, DeclaredPass):
        return [BoundPass(declared, None, int(not is_start), is_step=True)]
    every = 0 if is_start else given_count("every", declared.every, p, MOST_STEPS)
    if isinstance(declared, SortPass):
        return sorting_passes(declared, state, every)
    if isinstance(declared, KernelPass):
        grid = dimensions("grid", given("grid", declared.grid, p))
        return [BoundPass(None, None, every, bind_kernel(declared, common, state, grid, first=every - 1))]
    if isinstance(declared, HostPass):
        return [BoundPass(declared.function, None, every)]
    over = given("over", declared.over, p)
    axes = [
        range(n) if isinstance(n, int | np.integer) else n
        for n in (over if isinstance(over, tuple) else (over,))
    ]
    if not axes or not all(isinstance(axis, range) for axis in axes):
        raise WorkloadError(f"`over` must give a count, a range or a tuple of those, not {over!r:.80}.")
    items = Items.of(tuple(axes) if isinstance(over, tuple) else axes[0])
    return [BoundPass(declared.function, items, every)]
