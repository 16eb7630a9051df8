"""`Sweep`: a workload of independent items."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...declaration.items import Items
from ...declaration.workload import Bound, Given, Workload, check_function, check_names, given
from ...errors import WorkloadError
from ...language.outputs import finish
from ...source.references import reaches


@dataclass(frozen=True, eq=False)
class Sweep(Workload):
    """Calls `visit(item, p, out)` once for each item, in any order, on any device.

    Args:
        visit: The arithmetic. `item` is an integer, a tuple for nested ranges, or a named tuple for named axes.
        items: A range, a tuple of ranges (outermost first), a dict of ranges and arrays of coordinates, or a
            function from `p` to any of these. With a dict, each item emits one record, if there are records.

    It also takes what every shape does.
    """

    visit: Callable[[Any, Any, Any], object]
    _: KW_ONLY
    items: Given[range | tuple[range, ...] | Mapping[str, Any]]

    def __post_init__(self) -> None:
        check_function("A Sweep's first argument", self.visit, "item, p, out")
        super().__post_init__()

    def _anchor(self) -> object:
        return self.visit

    def _bind(self, p: Any, common: dict[str, Any]) -> "BoundSweep":
        if not (common["totals"] or common["maps"] or self.records or reaches(self.visit, finish)):
            raise WorkloadError("This Sweep produces nothing. Declare `totals`, `records` or both.")
        declared = given("items", self.items, p)
        if isinstance(declared, Mapping):
            check_names("axis", declared)
        items = Items.named(declared) if isinstance(declared, Mapping) else Items.of(declared)
        return BoundSweep(
            **common, functions=(self.visit,), items=items, has_hits=reaches(self.visit, finish)
        )


class BoundSweep(Bound):
    shape = "sweep"
