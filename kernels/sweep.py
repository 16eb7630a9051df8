"""`Sweep`: a workload of independent items."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .errors import WorkloadError
from .items import Items
from .workload import Bound, Given, Workload, check_function, given


@dataclass(frozen=True, eq=False)
class Sweep(Workload):
    """Calls `visit(item, p, out)` once for each item, in any order, on any device.

    Args:
        visit: The arithmetic. `item` is an integer, or a tuple of them for nested ranges.
        items: A range, a tuple of ranges (outermost first), or a function from `p` to either.

    It also takes `params`, `totals`, `records`, `summary`, `extend` and `version`, as every shape does.
    """

    visit: Callable[[Any, Any, Any], object]
    _: KW_ONLY
    items: Given[range | tuple[range, ...]]

    def __post_init__(self) -> None:
        check_function("A Sweep's first argument", self.visit, "item, p, out")
        super().__post_init__()

    def _anchor(self) -> object:
        return self.visit

    def _bind(self, p: Any, common: dict[str, Any]) -> "BoundSweep":
        if not common["totals"] and not self.records:
            raise WorkloadError("This Sweep produces nothing. Declare `totals`, `records` or both.")
        return BoundSweep(**common, functions=(self.visit,), items=Items.of(given("items", self.items, p)))


class BoundSweep(Bound):
    shape = "sweep"
