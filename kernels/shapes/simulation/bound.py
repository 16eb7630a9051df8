"""A simulation with values for its parameters, and the numbering of its passes over all steps."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from ...cpp.program import CProgram
from ...cuda_kernels.bound import BoundKernel
from ...cuda_kernels.values import digest_of_array
from ...declaration.items import Items
from ...declaration.stepped import BoundStepped
from ...introspection.canonical import digest_of

# These divide a random stream's 64-bit position among step, pass and draw, and so are part of the format.
MOST_STEPS, PASSES_PER_STEP, MOST_DRAWS = 2**40 - 1, 64, 2**18
MOST_OPERATIONS = 10**8  # Of one call of a host step.


@dataclass(frozen=True)
class BoundPass:
    function: Any
    indices: Items | None  # None unless the simulation's own kernel runs it.
    every: int  # 0 for a pass of the start.
    kernel: BoundKernel | None = None
    is_step: bool = False  # Whether it is a host step.

    @property
    def name(self) -> str:
        return self.kernel.name if self.kernel else self.function.__name__

    @property
    def functions(self) -> list[Any]:
        """All through which parameters reach it."""
        declared = vars(self.kernel.declared).values() if self.kernel else [self.function]
        return list(filter(callable, declared))


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundSimulation(BoundStepped):
    """Pass k of step n has the *pass index* `(n + 1) * PASSES_PER_STEP + k`, with the start's passes counted first."""

    passes: tuple[BoundPass, ...]
    frames: tuple[str, ...]
    frame_every: int
    has_limit: bool = True  # Without one, `length` is the most steps that there can be.
    initial: dict[str, NDArray[Any]] = field(default_factory=dict)  # The state that does not start as zeros.
    launched: tuple[BoundKernel, ...] = ()  # The kernels of its host steps.

    @property
    def total(self) -> int:
        return self.length if self.has_limit else 0

    @property
    def kernels(self) -> dict[int, BoundKernel]:
        """By the number of their passes. Those of host steps follow the last number that a pass can have."""
        of_passes = {k: one.kernel for k, one in enumerate(self.passes) if one.kernel}
        return of_passes | dict(enumerate(self.launched, PASSES_PER_STEP))

    @cached_property
    def has_host_steps(self) -> bool:
        return any(one.is_step for one in self.passes)

    @property
    def has_host_code(self) -> bool:
        return any(not (one.indices or one.kernel) for one in self.passes)

    def place_in_step(self, k: int, operation: int = 0) -> int:
        """A number by which the text of one step is ordered."""
        return k * MOST_OPERATIONS + operation if self.has_host_steps else k

    @property
    def has_kernels(self) -> bool:
        return bool(self.kernels)

    @property
    def has_python_work(self) -> bool:
        return any(one.indices for one in self.passes)

    def last_runs(self) -> set[int]:
        steps = {self.length // one.every * one.every - 1 for one in self.passes if one.indices and one.every}
        return {step for step in steps if step > 0}

    def stepping(self) -> dict[str, Any]:
        own = {
            "frames": self.frames,
            "frame_every": self.frame_every,
            "has_kernel_passes": self.has_kernels,
        }
        return super().stepping() | own

    def start_functions(self) -> list[Any]:
        declared = vars(self.workload)
        initial = [declared["state"]] if self.initial else []
        ranges = filter(callable, (getattr(one, "over", None) for one in declared["start"]))
        return [*(f for one in self.passes if not one.every for f in one.functions), *ranges, *initial]

    def step_functions(self) -> list[Any]:
        return [f for one in self.passes if one.every for f in one.functions]

    def programs(self) -> list[CProgram]:
        return [one.program for one in self.kernels.values() if one.program]

    def compiled_from(self) -> dict[str, Any]:
        passes = [one if one.indices else (one.every, bool(one.kernel)) for one in self.passes]
        own = {"passes": passes, "functions": self.has_thread_arrays(), "initial": None}
        own["launched"] = bool(self.launched)
        return super().compiled_from() | own

    def declared_code(self) -> dict[str, str]:
        passes = [
            (one.name, one.indices and (one.indices.axes, one.indices.nested), one.every)
            for one in self.passes
        ]
        digests = {"passes": digest_of((passes, sorted(self.step_totals.items())))}
        digests |= {f"the start of s.{name}": digest_of_array(one) for name, one in self.initial.items()}
        for kernel in self.kernels.values():
            digests |= {name: digest_of((digests.get(name), one)) for name, one in kernel.digests().items()}
        return super().declared_code() | digests


def first_pass(step: int) -> int:
    """Where the work of `step` begins. The start belongs to step 0."""
    return (step + 1) * PASSES_PER_STEP if step else 0


def next_due_pass(pass_index: Any, every: Any, limit: Any = 2**62) -> Any:
    """The first pass index from `pass_index` on at which a pass runs, or `limit`. Compiled code calls this too."""
    while pass_index < limit:
        completed, k = pass_index // PASSES_PER_STEP, pass_index % PASSES_PER_STEP
        if k >= len(every):
            pass_index += PASSES_PER_STEP - k
        elif (every[k] == 0) == (completed == 0) and (every[k] <= 1 or completed % every[k] == 0):
            return pass_index
        else:
            pass_index += 1
    return limit
