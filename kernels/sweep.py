"""`Sweep`: a workload of independent items."""

import inspect
import keyword
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .errors import WorkloadError, suggest
from .items import Items
from .parameters import NUMBER_TYPES, Scalar, fields_of, instantiate
from .reach import plain_function
from .totals import Extremum, Total

MOST_NAMES = 64


@dataclass(frozen=True)
class NoParams:
    pass


@dataclass(frozen=True, eq=False)
class Sweep:
    """Calls `visit(item, p, out)` once for each item, in any order, on any device.

    Args:
        visit: The arithmetic. `item` is an integer, or a tuple of them for nested ranges.
        items: A range, a tuple of ranges (outermost first), or a function from `p` to either.
        params: A dataclass. Its array fields are the inputs.
        totals: Named totals, which `visit` finds as `out.NAME`, or a function from `p` to them.
        records: The columns that `emit` fills, with their NumPy types.
        summary: A host function from `(results, p)` to named figures, run at each checkpoint.
        extend: The parameter that `--extend` may raise. `visit` cannot read it.
        version: Stands for the code in a campaign's identity. Change it when results change.
    """

    visit: Callable[[Any, Any, Any], object]
    _: KW_ONLY
    items: range | tuple[range, ...] | Callable[[Any], range | tuple[range, ...]]
    params: type = NoParams
    totals: Mapping[str, Total] | Callable[[Any], Mapping[str, Total]] = field(default_factory=dict)
    records: Mapping[str, DTypeLike] = field(default_factory=dict)
    summary: Callable[[Any, Any], Mapping[str, Any]] | None = None
    extend: str | None = None
    version: str | int | None = None

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.visit).bind("item", "p", "out")
        except TypeError:
            raise WorkloadError("A Sweep's first argument is a function of (item, p, out).") from None
        if not plain_function(self.visit) or inspect.isgeneratorfunction(self.visit):
            raise WorkloadError(f"A Sweep's first argument is a plain function, which {self.visit!r} is not.")
        fields = fields_of(self.params)
        _check_names("parameter", fields)
        _check_names("record column", self.records)
        for name, dtype in self.records.items():
            if np.dtype(dtype) not in NUMBER_TYPES:
                raise WorkloadError(
                    f"The record column {name} is {np.dtype(dtype)}. Use bool, an integer type, "
                    "np.float32 or np.float64."
                )
        integers = [n for n, f in fields.items() if not f.is_input and f.dtype and f.dtype.kind in "iu"]
        if self.extend is not None and self.extend not in integers:
            raise WorkloadError(f"`extend` must name an integer parameter. {suggest(self.extend, integers)}")


@dataclass(frozen=True, eq=False)
class BoundSweep:
    """A sweep with values for its parameters: all that a device needs to compute it."""

    sweep: Sweep
    p: Any
    params: dict[str, Scalar]
    inputs: dict[str, NDArray[Any]]
    items: Items
    totals: dict[str, Total]
    columns: dict[str, np.dtype[Any]]

    def visible(self) -> dict[str, Any]:
        """What `visit` finds in `p`: numbers in their declared types, and the inputs."""
        values: dict[str, Any] = dict(self.inputs)
        for name, declared in fields_of(self.sweep.params).items():
            if name in self.params and declared.dtype is not None and name != self.sweep.extend:
                value = self.params[name]
                values[name] = (np.uint64 if value == 2**63 else declared.dtype.type)(value)  # pyright: ignore
        return values


def bind(sweep: Sweep, params: Mapping[str, object], inputs: Mapping[str, Any]) -> BoundSweep:
    p = instantiate(sweep.params, params, inputs)
    fields = fields_of(sweep.params)
    totals = dict(_given("totals", sweep.totals, p))
    _check_totals(totals)
    if not totals and not sweep.records:
        raise WorkloadError("This Sweep produces nothing. Declare `totals`, `records` or both.")
    return BoundSweep(
        sweep,
        p,
        params={name: f.scalar(getattr(p, name)) for name, f in fields.items() if not f.is_input},
        inputs={name: f.array(getattr(p, name)) for name, f in fields.items() if f.is_input},
        items=Items.of(_given("items", sweep.items, p)),
        totals=totals,
        columns={name: np.dtype(dtype) for name, dtype in sweep.records.items()},
    )


def _given(what: str, declared: Any, p: Any) -> Any:
    try:
        return declared(p) if callable(declared) else declared
    except WorkloadError:
        raise
    except Exception as error:
        raise WorkloadError(f"The workload's `{what}` raised {type(error).__name__}: {error}") from error


def _check_totals(totals: Mapping[str, Total]) -> None:
    for name, total in totals.items():
        if not isinstance(total, Total):
            raise WorkloadError(f"The total {name} must be like Sum(int), Max(float) or Histogram(10).")
    # The store gives the item of a Min or Max an array of its own.
    items = [f"{name}_item" for name, total in totals.items() if isinstance(total, Extremum)]
    _check_names("total", totals, reserved=items)


def _check_names(what: str, names: Iterable[str], reserved: Iterable[str] = ()) -> None:
    """Names become attributes in kernels, and folders on file systems that may ignore case."""
    names, seen = list(names), {name.lower() for name in reserved}
    if len(names) > MOST_NAMES:
        raise WorkloadError(f"A workload has at most {MOST_NAMES} {what}s, not {len(names)}.")
    for name in names:
        if not str(name).isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise WorkloadError(
                f"The {what} {name!r} needs a name that is valid in Python and has no leading _."
            )
        if name.lower() in seen:
            raise WorkloadError(
                f"The name of the {what} {name} is taken, if case is ignored. Choose another."
            )
        seen.add(name.lower())
