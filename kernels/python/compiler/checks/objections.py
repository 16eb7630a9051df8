"""What the checks report, and the questions that they share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ....faults import FaultKind
from ....graphs import reachable
from ..integers.ir_internals import Step, TypedCode


class Objection(NamedTuple):
    line: int
    cause: str
    kind: FaultKind | None = None  # Without one, the workload does not compile.
    is_cpu_only: bool = False  # Instead, the line is right, but may not compile for a GPU.


Objections = Iterator[Objection]


def variable(name: str) -> str:
    """The user's name for one of Numba's variables, or nothing for a temporary."""
    return "" if name[0] in "$_" else name.partition(".")[0]


def derived(code: TypedCode, seeds: set[str], passes_on: Callable[[Step], bool]) -> set[str]:
    """`seeds`, and the variables that come from them through statements of one kind."""
    flows = [(one.reads, one.target) for one in code.steps if passes_on(one)]
    return set(reachable(seeds, lambda name: (target for reads, target in flows if name in reads)))


def is_copy(step: Step) -> bool:
    return step.kind == "copy"
