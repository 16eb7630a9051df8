"""What the three shapes of workload share: parameters, totals, records and a summary."""

import inspect
import keyword
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import WorkloadError, suggest
from ..language.maps import CELL_BYTES, maps_among
from ..language.totals import Extremum, Sum, Total
from ..source.fingerprint import digest_of, fingerprint
from ..source.references import plain_function
from .items import Items
from .parameters import NUMBER_TYPES, Scalar, fields_of, instantiate

MOST_NAMES = 64
ALIGNMENT = 256

T = TypeVar("T")
Given = T | Callable[[Any], T]  # A value, or a function from the parameters to it.


@dataclass(frozen=True)
class NoParams:
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class Workload(ABC):
    """The arguments that every shape takes.

    Args:
        params: A dataclass. Its array fields are the inputs.
        totals: Named totals, which kernels find as `out.NAME`, or a function from `p` to them.
        records: The columns that `emit` fills, with their NumPy types.
        summary: A host function from `(results, p)` to named figures, run at each checkpoint.
        until: A host function of `(results, p)`. The campaign is done as soon as it is true.
        until_every: It is asked after each multiple of this many items or steps, and nowhere else.
        extend: The parameter that `--extend` may raise. Kernels cannot read it.
        version: Stands for the code in a campaign's identity. Change it when results change.
    """

    params: type = NoParams
    totals: Given[Mapping[str, Total]] = field(default_factory=dict)
    records: Mapping[str, DTypeLike] = field(default_factory=dict)
    summary: Callable[[Any, Any], Mapping[str, Any]] | None = None
    until: Callable[[Any, Any], object] | None = None
    until_every: Given[int] | None = None
    extend: str | None = None
    version: str | int | None = None

    def __post_init__(self) -> None:
        fields = fields_of(self.params)
        check_names("parameter", fields)
        if not isinstance(self.records, Mapping):
            raise WorkloadError('`records` gives each column a type, like {"n": np.int64}.')
        check_names("record column", self.records)
        for name, dtype in self.records.items():
            if np.dtype(dtype) not in NUMBER_TYPES:
                raise WorkloadError(
                    f"The record column {name} is {np.dtype(dtype)}. Use bool, an integer type, "
                    "np.float32 or np.float64."
                )
        if (self.until is None) != (self.until_every is None):
            raise WorkloadError(
                "`until` and `until_every` go together: what to ask, and after how many items or steps."
            )
        if self.until is not None:
            check_function("`until`", self.until, "results, p")
        integers = [n for n, f in fields.items() if not f.is_input and f.dtype and f.dtype.kind in "iu"]
        if self.extend is not None and self.extend not in integers:
            raise WorkloadError(f"`extend` must name an integer parameter. {suggest(self.extend, integers)}")

    @abstractmethod
    def _anchor(self) -> object:
        """One of the user's functions, by which the module that defines the workload is found."""

    @abstractmethod
    def _bind(self, p: Any, common: dict[str, Any]) -> "Bound":
        """`common` has the fields of `Bound` that do not depend on the shape."""


@dataclass(frozen=True, eq=False)
class Bound:
    """A workload with values for its parameters: all that a device needs to compute it."""

    shape: ClassVar[str]

    workload: Workload
    p: Any
    params: dict[str, Scalar]
    derived: dict[str, Scalar]  # The fields that the dataclass computes for itself.
    inputs: dict[str, NDArray[Any]]
    totals: dict[str, Total]  # But for those with a shape, which are the next.
    maps: dict[str, Sum]
    until_every: int  # 0 without an `until`.
    columns: dict[str, np.dtype[Any]]
    functions: tuple[Any, ...]  # The user's, whose code decides the results.
    items: Items  # What a Min or Max names beside its value: items, lanes or steps.
    has_hits: bool = field(default=False, kw_only=True)  # Whether an item can end the campaign.

    @property
    def state_bytes(self) -> int:
        return 0

    def map_offsets(self) -> tuple[dict[str, int], int]:
        """Where each map starts in the allocation that holds the state and then the maps, and its size."""
        sizes = {name: CELL_BYTES * math.prod(total.shape) for name, total in self.maps.items()}
        return packed(sizes, self.state_bytes)

    def visible(self) -> dict[str, Any]:
        """What a kernel finds in `p`: numbers in their declared types, and the inputs."""
        values: dict[str, Any] = dict(self.inputs)
        scalars = self.params | self.derived
        for name, declared in fields_of(self.workload.params).items():
            if name in scalars and declared.dtype is not None and name != self.workload.extend:
                value = scalars[name]
                values[name] = (np.uint64 if value == 2**63 else declared.dtype.type)(value)  # pyright: ignore
        return values

    def code(self) -> dict[str, str]:
        """A digest of each thing that decides the results, other than the parameters and the inputs."""
        functions = fingerprint(*self.functions, self.workload.until)
        return functions | {f"p.{n}": digest_of(v) for n, v in self.derived.items()}


def bind(workload: Workload, params: Mapping[str, object], inputs: Mapping[str, Any]) -> Bound:
    p = instantiate(workload.params, params, inputs)
    fields = fields_of(workload.params)
    totals = dict(given("totals", workload.totals, p))
    check_totals(totals)
    maps, every = maps_among(totals), workload.until_every
    scalars = {name: f.scalar(getattr(p, name)) for name, f in fields.items() if not f.is_input}
    common = {
        "workload": workload,
        "p": p,
        "params": {name: value for name, value in scalars.items() if not fields[name].is_derived},
        "derived": {name: value for name, value in scalars.items() if fields[name].is_derived},
        "inputs": {name: f.array(getattr(p, name)) for name, f in fields.items() if f.is_input},
        "totals": {name: total for name, total in totals.items() if name not in maps},
        "maps": maps,
        "until_every": 0 if every is None else given_count("until_every", every, p, 2**63),
        "columns": {name: np.dtype(dtype) for name, dtype in workload.records.items()},
    }
    return workload._bind(p, common)


def packed(sizes: Mapping[str, int], end: int = 0) -> tuple[dict[str, int], int]:
    offsets = {}
    for name, size in sizes.items():
        offsets[name] = end
        end += -(-size // ALIGNMENT) * ALIGNMENT
    return offsets, end


def given(what: str, declared: Any, p: Any) -> Any:
    try:
        return declared(p) if callable(declared) else declared
    except WorkloadError:
        raise
    except Exception as error:
        raise WorkloadError(f"The workload's `{what}` raised {type(error).__name__}: {error}") from error


def given_count(what: str, declared: Any, p: Any, most: int) -> int:
    value = given(what, declared, p)
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise WorkloadError(f"`{what}` must be an integer from 1 to {most:,}, not {value!r:.80}.")
    return int(value)


def check_function(what: str, function: Any, arguments: str, may_yield: bool = False) -> None:
    try:
        inspect.signature(function).bind(*arguments.split(", "))
    except TypeError:
        raise WorkloadError(f"{what} is a function of ({arguments}).") from None
    if inspect.isgeneratorfunction(function) and not may_yield:
        raise WorkloadError(
            f"{what} cannot have a `yield`. A function that does goes alone: Chains(function, ...)."
        )
    if not plain_function(function):
        raise WorkloadError(f"{what} is a plain function, which {function!r} is not.")


def check_totals(totals: Mapping[str, Total]) -> None:
    for name, total in totals.items():
        if not isinstance(total, Total):
            raise WorkloadError(f"The total {name} must be like Sum(int), Max(float) or Histogram(10).")
    # The store gives the item of a Min or Max an array of its own.
    items = [f"{name}_item" for name, total in totals.items() if isinstance(total, Extremum)]
    check_names("total", totals, reserved=items)


def check_names(what: str, names: Iterable[str], reserved: Iterable[str] = ()) -> None:
    """Names become attributes in kernels, and folders on file systems that may ignore case."""
    names, seen = list(names), {name.lower() for name in reserved}
    if len(names) > MOST_NAMES:
        raise WorkloadError(f"A workload has at most {MOST_NAMES} {what}s, not {len(names)}.")
    for name in names:
        if not str(name).isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise WorkloadError(
                f"The {what} {name!r} needs a name that is valid in Python and has no leading _."
            )
        if name == "index" and what != "record column":
            raise WorkloadError(
                f"No {what} can be named index, which numba-cuda takes for a method. Choose another."
            )
        if name.lower() in seen:
            raise WorkloadError(
                f"The name of the {what} {name} is taken, if case is ignored. Choose another."
            )
        seen.add(name.lower())
