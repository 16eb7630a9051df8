"""What the checks report, and the questions that they share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ....faults import FaultKind
from ....graphs import reachable
from ..numba_internals import Statement, TypedFunction


class Objection(NamedTuple):
    line: int
    cause: str
    kind: FaultKind | None = None  # Without one, the workload does not compile.
    is_cpu_only: bool = False  # Instead, the line is right, but may not compile for a GPU.


Objections = Iterator[Objection]


def variable(name: str) -> str:
    """The user's name for one of Numba's variables, or nothing for a temporary."""
    return "" if name[0] in "$_" else name.partition(".")[0]


def callee(statement: Statement) -> str:
    """The name of the function that it calls, if it is a call. Others are like `array.sum` and `atomic.add`."""
    if statement.op != "call":
        return ""
    function = statement.value
    name = function if isinstance(function, str) else getattr(function, "__name__", "")
    return (
        f"atomic.{name}"
        if getattr(function, "__qualname__", "").startswith("atomic.") and "." not in name
        else name
    )


def derived(typed: TypedFunction, seeds: set[str], passes_on: Callable[[Statement], bool]) -> set[str]:
    """`seeds`, and the variables that come from them through statements of one kind."""
    statements = list(filter(passes_on, typed.statements))
    return set(reachable(seeds, lambda name: (one.target for one in statements if name in one.operands)))


def is_copy(statement: Statement) -> bool:
    return statement.op == "copy"
