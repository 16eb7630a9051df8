"""`Sweep`: a workload of independent items."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ...cuda_kernels.declaration import SpanKernel
from ...declaration.items import Items
from ...declaration.shape import Shape
from ...declaration.validation import check_function, check_names, given
from ...declaration.workload import Bound, Given, Workload
from ...errors import WorkloadError
from ...introspection.references import reaches
from ...language.outputs import finish
from ...python.interpreter.outputs import Outcome
from ...python.transforms.cost import is_long
from .interpreter import run_items
from .spans.bound import BoundSpans, bind_spans


@dataclass(frozen=True, eq=False)
class Sweep(Workload):
    """Calls `visit(item, p, out)` once for each item, in any order, on any device.

    Args:
        visit: The arithmetic. `item` is an integer, a tuple for nested ranges, or a named tuple for named axes.
            Or a `SpanKernel`.
        items: A range, a tuple of ranges (outermost first), a dict of ranges and arrays of coordinates, or a
            function from `p` to any of these. With a dict, each item emits one record, if there are records.

    It also takes what every shape does.
    """

    visit: Callable[[Any, Any, Any], object] | SpanKernel
    _: KW_ONLY
    items: Given[range | tuple[range, ...] | Mapping[str, Any]]

    def __post_init__(self) -> None:
        if not isinstance(self.visit, SpanKernel):
            check_function("A Sweep's first argument", self.visit, "item, p, out")
        super().__post_init__()

    def _anchor(self) -> object:
        return self.visit._anchor() if isinstance(self.visit, SpanKernel) else self.visit

    def _bind(self, p: Any, common: dict[str, Any]) -> Bound:
        if isinstance(self.visit, SpanKernel):
            return bind_spans(self.visit, given("items", self.items, p), SpanShape(), common)
        if not (common["totals"] or common["maps"] or self.records or reaches(self.visit, finish)):
            raise WorkloadError("This Sweep produces nothing. Declare `totals`, `records` or both.")
        declared = given("items", self.items, p)
        if isinstance(declared, Mapping):
            check_names("axis", declared)
        items = Items.named(declared) if isinstance(declared, Mapping) else Items.of(declared)
        has_hits = reaches(self.visit, finish)
        return Bound(
            **common,
            shape=SweepShape(),
            functions=(self.visit,),
            items=items,
            length=items.count,
            has_hits=has_hits,
        )


class SweepShape(Shape):
    stored_as, has_independent_items, index_name, thread_work = "sweep", True, "item", "items"

    def build_kernel(self, target: Any, bound: Bound) -> tuple[Any, Any]:
        from .kernel import build

        return build(target, bound)

    def has_long_calls(self, bound: Bound) -> bool:
        return bound.has_python_kernel and is_long(bound.functions[0], bound, 3)

    def launcher(self, bound: Bound) -> Callable[..., Any]:
        from .launcher import SweepLauncher

        return SweepLauncher

    def interpret(
        self, bound: Bound, work: range, lanes: range, state: Mapping[str, Any]
    ) -> Iterator[Outcome]:
        return run_items(bound, work)


class SpanShape(SweepShape):
    def build_kernel(self, target: Any, bound: Bound) -> tuple[Any, Any]:
        return None, None

    def compile_kernels(self, capability: tuple[int, int] | None, bound: BoundSpans) -> dict[int, Any]:
        from ...cuda_kernels.compiling import compile_kernels

        (compiled,) = compile_kernels({0: bound.kernel}, capability, bound.addresses, bound.will_run).values()
        for span in bound.sample_spans():  # An offset may fit its type only at first.
            compiled.signature.check(bound.kernel.values(span))
        if not (bound.totals or bound.columns or compiled.pausable.sites):
            raise WorkloadError(
                "This Sweep produces nothing. Declare `totals` or `records`, or let its kernel print."
            )
        return {0: compiled}

    def launcher(self, bound: Bound) -> Callable[..., Any]:
        from .spans.launcher import SpanLauncher

        return SpanLauncher
