"""A sweep of a `SpanKernel`, with values for its parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....cpp.program import CProgram
from ....cuda_kernels.arrays import variables_of
from ....cuda_kernels.bound import BoundKernel, bind_kernel, dimensions, plain_params
from ....cuda_kernels.declaration import SpanKernel
from ....cuda_kernels.values import arrays_in, digest_of_array
from ....declaration.items import Items
from ....declaration.shape import Shape
from ....declaration.validation import check_names, given, given_count
from ....declaration.workload import Bound
from ....errors import WorkloadError, suggest
from ....introspection.canonical import digest_of
from ....language.state import Variable
from ....language.totals import Histogram, Sum, Total
from ....ptx.addresses import Dimensions

MOST_RECORD_BUFFERS, MOST_RECORD_BYTES = 12, 2**30


class Column(NamedTuple):
    """Where the kernel writes a column of records."""

    buffer: str
    part: str | int | None = None  # A member of its structs, or an index in its rows.

    def of(self, rows: NDArray[Any]) -> NDArray[Any]:
        if self.part is None:
            return rows
        return rows[self.part] if isinstance(self.part, str) else rows[:, self.part]


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundSpans(Bound):
    kernel: BoundKernel
    multiple: int
    buffers: dict[str, Variable]
    initial: dict[str, NDArray[Any]]  # The buffers that the user has given a start.
    counter: str | None
    places: dict[str, Column]

    @property
    def has_kernels(self) -> bool:
        return True

    @property
    def has_python_kernel(self) -> bool:
        return False

    def grid(self, span: range) -> Dimensions:
        grid = _grid(self.kernel.declared, span, self.kernel.plain_p, math.prod(self.kernel.block))
        if grid[1:] != self.kernel.grid[1:]:
            raise WorkloadError(f"Only the x of `grid` may differ between spans, but {span} has {grid}.")
        return grid

    def sample_spans(self) -> list[range]:
        """The first two and the last, as the kernel is given them."""
        last = max(0, self.length - 1) // self.granule * self.granule
        starts = sorted({0, min(self.granule, last), last})
        return [span for start in starts if (span := self.items.axes[0][start : start + self.granule])]

    def programs(self) -> list[CProgram]:
        return [self.kernel.program] if self.kernel.program else []

    def compiled_from(self) -> dict[str, Any]:
        return super().compiled_from() | dict.fromkeys(("kernel", "functions", "initial"))

    def declared_code(self) -> dict[str, str]:
        initial = {name: digest_of_array(one) for name, one in self.initial.items()}
        digests = {"`span`": digest_of((self.granule, self.multiple))}
        digests["`buffers`"] = digest_of(repr((self.buffers, initial, self.counter)))
        return super().declared_code() | digests | self.kernel.digests()


def bind_spans(declared: SpanKernel, items: Any, shape: Shape, common: dict[str, Any]) -> BoundSpans:
    p = common["p"]
    if not isinstance(items, range):
        raise WorkloadError(f"With a SpanKernel, `items` must give one range, not {items!r:.80}.")
    span, multiple = (given_count(name, getattr(declared, name), p, 2**62) for name in ("span", "multiple"))
    count = (bound_items := Items.of(items)).count
    for what, size, unit, of in (
        ("`span`", span, multiple, "`multiple`"),
        ("The number of items", count, multiple, "`multiple`"),
        ("`until_every`", common["until_every"], span, "`span`"),
    ):
        if size % unit:
            raise WorkloadError(f"{what} is {size:,}, which is not a multiple of {of}, {unit:,}.")
    check_names("buffer", entries := dict(given("buffers", declared.buffers, p)))
    buffers, initial = variables_of(entries, [declared], common)
    buffers = {name: Variable(dtype, extents or (1,)) for name, (dtype, extents) in buffers.items()}
    for name, total in (common["totals"] | common["maps"]).items():
        _check_total(name, total, buffers)
    first = range(items.start, items.start + span * items.step, items.step)
    threads = math.prod(dimensions("block", given("block", declared.block, p)))
    _, y, z = _grid(declared, first, plain_params(common), threads)
    kernel = bind_kernel(declared, common, buffers, (0, y, z), first)
    bound = BoundSpans(
        **common,
        shape=shape,
        functions=(_no_visit, *kernel.functions, *filter(None, [declared.grid])),
        items=bound_items,
        length=count,
        granule=span,
        kernel=kernel,
        multiple=multiple,
        buffers=buffers,
        initial=initial,
        counter=declared.counter,
        places=_places(common["columns"], buffers, declared.counter, common["totals"]),
    )
    _check_launches(bound, first)
    return bound


def _check_launches(bound: BoundSpans, first: range) -> None:
    """Comparing a span with its halves shows nothing where results are rare, as in most searches."""

    def given_to_kernel(span: range) -> str:
        return repr(bound.kernel.values(span))

    size, least = len(first), first[: bound.multiple]
    following = range(first.stop, first.stop + size * first.step, first.step)
    if given_to_kernel(first) == given_to_kernel(following):
        raise WorkloadError(
            "Each span gives the kernel the same arguments. Give it `span.start`, with args=lambda span, s, p: ..."
        )
    if size > bound.multiple and given_to_kernel(least) == given_to_kernel(first):
        blocks, threads = bound.grid(least)[0], math.prod(bound.kernel.block)
        is_exact = bound.grid(first)[0] == blocks * size // bound.multiple
        if not is_exact or (bound.kernel.declared.grid is None and bound.multiple % threads):  # pyright: ignore
            raise WorkloadError(
                "The kernel is not told how long a span is, so a grid that is rounded up would visit items twice. "
                "Give it `len(span)` if it takes that. Otherwise give the items of one block as `multiple`."
            )
    tables = {one.name for one in arrays_in(list(bound.kernel.values()))}
    for span in bound.sample_spans():
        bound.grid(span)
        if any(one.name not in tables for one in arrays_in(list(bound.kernel.values(span)))):
            raise WorkloadError(
                "`args` gives other arrays for other spans. Give a part of an input, or use `to_symbols`."
            )


def _no_visit(item: Any, p: Any, out: Any) -> None:
    """It is never called, but the identity of every stored campaign of spans has its digest."""


def _grid(declared: Any, span: range, p: Any, threads: int) -> Dimensions:
    if declared.grid is None:
        return dimensions("grid", -(-len(span) // threads))
    return dimensions("grid", given("grid", lambda _: declared.grid(span, p), None))


def _check_total(name: str, total: Total, buffers: Mapping[str, Variable]) -> None:
    if name not in buffers:
        raise WorkloadError(f"The total {name} needs a buffer of that name. {suggest(name, buffers)}")
    dtype, size = buffers[name].dtype, math.prod(buffers[name].shape)
    if isinstance(total, Histogram):
        fits = dtype.kind in "iu" and size == total.bins
    elif getattr(total, "shape", ()) or getattr(total, "top", None):
        raise WorkloadError(
            f"A SpanKernel has no maps or top lists, as {name} is. Use a Histogram, or records."
        )
    elif total.type is int:
        fits = dtype.kind in "iu" and (isinstance(total, Sum) or np.can_cast(dtype, np.int64))
    else:
        fits = dtype.kind == {float: "f", np.uint64: "u"}.get(total.type)
    if not fits:
        raise WorkloadError(
            f"The total {name} is {total!r}, which does not fit its buffer of {size:,} {dtype}."
        )


def _places(
    columns: Mapping[str, np.dtype[Any]],
    buffers: Mapping[str, Variable],
    counter: str | None,
    totals: Mapping[str, Total],
) -> dict[str, Column]:
    if not columns and counter is None:
        return {}
    if not columns or counter is None or counter not in buffers:
        raise WorkloadError(
            f"`records` and `counter` go together, and `counter` names a buffer. {suggest(str(counter), buffers)}"
        )
    if buffers[counter].nbytes not in (4, 8) or buffers[counter].dtype not in ("i4", "u4", "i8", "u8"):
        raise WorkloadError(f"The counter {counter} must be one integer of 32 or 64 bits.")
    found = {}
    others = {name: one for name, one in buffers.items() if name != counter and name not in totals}
    for number, (name, dtype) in enumerate(columns.items()):
        places = (
            [Column(name)]
            if name in others
            else [Column(n, name) for n, one in others.items() if name in (one.dtype.names or ())]
        )
        places = places or [
            Column(n, number) for n, one in others.items() if one.shape[1:] == (len(columns),)
        ]
        if len(places) != 1:
            raise WorkloadError(
                f"The column {name} needs one buffer: of that name, of structs with that member, or with a row for "
                "each record."
            )
        kind, extents = buffers[(place := places[0]).buffer]
        if (sample := place.of(np.zeros((1, *extents[1:]), kind))).dtype != dtype or sample.ndim != 1:
            raise WorkloadError(
                f"The column {name} is {dtype}, and its buffer has {sample.dtype}{list(sample.shape[1:]) or ''}."
            )
        found[name] = place
    used = [buffers[name] for name in {place.buffer for place in found.values()}]
    if len(used) > MOST_RECORD_BUFFERS or max(one.nbytes for one in used) > MOST_RECORD_BYTES:
        raise WorkloadError(f"Records may be in at most {MOST_RECORD_BUFFERS} buffers, of 1 GiB each.")
    return found
