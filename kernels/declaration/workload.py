"""What every workload declares, and the same with values for its parameters."""

import math
import os
from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..cpp.function import c_functions
from ..cpp.program import CProgram
from ..cpp.reference import sources_of
from ..errors import WorkloadError, suggest
from ..faults import CodeFault, FaultKind
from ..introspection.canonical import array_digest, digest_of
from ..introspection.references import reaches
from ..language.maps import CELL_BYTES, maps_among
from ..language.outputs import local_array
from ..language.state import Variable
from ..language.totals import Sum, Total
from ..ptx.addresses import ADDRESSES, FORMAT_2_ADDRESSES, Addresses
from .dimensions import Coords, Dims, checked_dimensions
from .items import Item, Items, length
from .parameter_reads import parameters_read
from .parameters import NUMBER_TYPES, Scalar, differs, fields_of, instantiate
from .shape import Shape
from .validation import check_function, check_names, check_totals, given, given_count

ALIGNMENT = 256

T = TypeVar("T")
Given = T | Callable[[Any], T]  # A value, or a function from the parameters to it.


@dataclass(frozen=True)
class NoParams:
    pass


@dataclass(frozen=True)
class CommandLine:
    """How a command was typed, which matters only to a whole program."""

    arguments: Sequence[str]  # Those that were not for Slicewise.
    folder: str
    stdin: str  # The file that it was redirected from, if any.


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
        depends_on: Other files whose contents decide the results, relative to the workload's own.
        allow: The kinds of fault that are meant, such as `["race"]`. Any other that is found stops the campaign.
        unchecked: Leaves out the checks of integers and indices that could not be proved needless.
        dims: Names for the dimensions of arrays of the state and of maps, like `{"u": ("y", "x")}`.
        coords: The values along some of those dimensions. Either may be a function from `p`.
    """

    params: type = NoParams
    totals: Given[Mapping[str, Total]] = field(default_factory=dict)
    records: Mapping[str, DTypeLike] = field(default_factory=dict)
    summary: Callable[[Any, Any], Mapping[str, Any]] | None = None
    until: Callable[[Any, Any], object] | None = None
    until_every: Given[int] | None = None
    extend: str | None = None
    version: str | int | None = None
    depends_on: Given[Sequence[str | os.PathLike[str]]] = ()
    allow: Collection[str] = ()
    unchecked: bool = False
    dims: Given[Mapping[str, str | Sequence[str]]] | None = None
    coords: Given[Mapping[str, ArrayLike]] | None = None

    def __post_init__(self) -> None:
        declared = fields_of(self.params)
        check_names("parameter", declared)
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
        integers = [n for n, f in declared.items() if not f.is_input and f.dtype and f.dtype.kind in "iu"]
        if self.extend is not None and self.extend not in integers:
            raise WorkloadError(f"`extend` must name an integer parameter. {suggest(self.extend, integers)}")
        if not isinstance(self.allow, Collection):
            raise WorkloadError('`allow` lists kinds of fault, like ["race"].')
        if unknown := [str(kind) for kind in self._allowed() if kind not in list(FaultKind)]:
            raise WorkloadError(
                f"`allow` names {unknown[0]}, which is no kind of fault. {suggest(unknown[0], FaultKind)}"
            )

    def _allowed(self) -> list[str]:
        return [self.allow] if isinstance(self.allow, str) else list(self.allow)

    def _params_of(self, typed: CommandLine) -> dict[str, str]:
        if typed.arguments:
            raise WorkloadError(
                f"Only a whole program takes arguments, such as {typed.arguments[0]!r:.40}. Each parameter needs its "
                "own -p NAME=VALUE."
            )
        return {}

    @abstractmethod
    def _anchor(self) -> object:
        """One of the user's functions, by which the module that defines the workload is found."""

    @abstractmethod
    def _bind(self, p: Any, common: dict[str, Any]) -> "Bound":
        """`common` has the fields of `Bound` that do not depend on the shape."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Bound:
    """A workload with values for its parameters: all that a device needs to compute it."""

    shape: Shape
    workload: Workload
    p: Any
    params: dict[str, Scalar]
    derived: dict[str, Scalar]  # The fields that the dataclass computes for itself.
    inputs: dict[str, NDArray[Any]]  # All the arrays in `p`.
    arguments: dict[str, Any]  # What the dataclass must be given to hold all these again.
    totals: dict[str, Total]  # Those that are not maps.
    maps: dict[str, Sum]
    until_every: int  # 0 without an `until`.
    columns: dict[str, np.dtype[Any]]
    functions: tuple[Any, ...]  # The user's, whose code decides the results.
    items: Items  # What a Min or Max names beside its value: items, lanes or steps.
    length: int  # How many items there are, or how many steps each lane takes.

    dims: Dims = field(default_factory=dict)
    coords: Coords = field(default_factory=dict)
    may_grow: bool = False  # By `--extend`.
    is_unchecked: bool = False
    granule: int = 1  # Items are shared out in multiples of this many.
    first_format: int = 3  # That of the store in which its campaign began.
    will_run: bool = True  # If not, its CUDA kernels are rewritten and checked, and need no machine code.

    # The defaults are those of work that has no state.
    has_hits: bool = False  # Whether an item or a step can end the campaign.
    state: dict[str, Variable] = field(default_factory=dict)  # Of one lane. A leading _ marks our own.
    lanes: int = 1
    window: int = 1  # The most lanes that a device holds at once.
    open_ended: bool = False  # Lanes run until they finish, and `length` is only a limit.
    emits: int = 1  # The most records from one call, where that is limited.
    check: Callable[[Any, Any], object] | None = None
    step_totals: dict[str, Total] = field(default_factory=dict)
    faults: tuple[CodeFault, ...] = ()  # Those that were found in binding it.
    # What releases of that format compiled otherwise, in this shape.
    ignored_in_format_1: tuple[str, ...] = ()

    @property
    def total(self) -> int:
        """The campaign's work, in the unit in which its progress is counted."""
        return self.lanes * self.length

    @property
    def addresses(self) -> Addresses:
        """Only kernel passes can leave pointers in a checkpoint, so only their campaigns keep a former base."""
        keeps_pointers = self.has_kernels and not self.shape.has_independent_items
        return FORMAT_2_ADDRESSES if keeps_pointers and self.first_format == 2 else ADDRESSES

    @property
    def has_kernels(self) -> bool:
        """Whether it launches CUDA kernels of the user's. One launch of those may take days."""
        return False

    @property
    def has_main(self) -> bool:
        """Whether it is a whole program, which prints and writes its own results."""
        return False

    @property
    def has_python_kernel(self) -> bool:
        """Whether Slicewise makes a kernel of its own for it."""
        return True

    @property
    def needs_gpu(self) -> bool:
        return self.has_kernels or bool(c_functions(*self.functions))

    @property
    def has_python_work(self) -> bool:
        """Whether any of its work can be sampled in plain Python."""
        return not self.has_kernels

    @property
    def has_checks(self) -> bool:
        """Of integers and indices. A campaign that began in format 2 or before ends with the integers that it had."""
        return self.first_format > 2 and not self.is_unchecked

    @property
    def may_end_early(self) -> bool:
        return self.has_hits or bool(self.until_every)

    def allows(self, kind: str) -> bool:
        return kind in self.workload._allowed()

    @property
    def is_declared_to_vary(self) -> bool:
        return self.allows(FaultKind.NOT_DETERMINISTIC) or self.allows(FaultKind.RACE)

    def last_runs(self) -> set[int]:
        """The last step of each pass that can have a race. A checkpoint is made before each, to look for one."""
        return set()

    def axes(self) -> list[tuple[int, int, int]]:
        """The first value, the step and the length of each range of the work. Only the first may be extended."""
        return [(axis.start, axis.step, length(axis)) for axis in self.items.axes]

    @property
    def furthest_items(self) -> Items:
        """A sweep's items, as far as they could be extended. One compiled form serves all, so that it rounds alike."""
        first, *others = self.items.axes
        furthest = range(first.start, 2**63 if first.step > 0 else -(2**63) - 1, first.step)
        return replace(self.items, axes=(furthest, *others)) if self.may_grow else self.items

    @property
    def furthest_steps(self) -> range:
        """Likewise. A simulation starts at step -1."""
        return range(-1, 2**63 - 1 if self.may_grow else self.length)

    def stepping(self) -> dict[str, Any]:
        """What a store must know of lanes and their state: the fields of its `Stepping`, if it needs one."""
        return {}

    def label(self, index: int) -> Item:
        """The item or step at an index, as the user knows it."""
        return self.items[index]

    def passes_check(self, state: Mapping[str, NDArray[Any]]) -> bool:
        """Whether the workload's `check`, if it has one, accepts this state. It may raise instead."""
        verdict: Any = self.check(SimpleNamespace(**state), self.p) if self.check else None
        return verdict is None or bool(np.all(verdict))

    def has_thread_arrays(self) -> bool:
        """Whether each thread has arrays of its own, which may not fit in registers."""
        return any(reaches(function, local_array) for function in self.functions)

    def zeros(self, lanes: int) -> dict[str, NDArray[Any]]:
        """A state on the host, with a row for each lane."""
        return {name: np.zeros((lanes, *shape), dtype) for name, (dtype, shape) in self.state.items()}

    def offsets(self) -> tuple[dict[str, int], int]:
        """Where each variable of the state starts in the one allocation that holds them all, and its size."""
        return packed({name: self.window * variable.nbytes for name, variable in self.state.items()})

    def map_offsets(self) -> tuple[dict[str, int], int]:
        """Where each map starts in the allocation that holds the state and then the maps, and its size."""
        sizes = {name: CELL_BYTES * math.prod(total.shape) for name, total in self.maps.items()}
        return packed(sizes, self.offsets()[1])

    def visible(self) -> dict[str, Any]:
        """What a kernel finds in `p`: numbers in their declared types, and the inputs."""
        values: dict[str, Any] = dict(self.inputs)
        scalars = self.params | self.derived
        for name, declared in fields_of(self.workload.params).items():
            if name in scalars and declared.dtype is not None and name != self.workload.extend:
                value = scalars[name]
                values[name] = (np.uint64 if value == 2**63 else declared.dtype.type)(value)  # pyright: ignore
        return values

    def constant_params(self) -> Any:
        """`p`, to compute shapes with. Compiled code widens a small integer before it computes, and NumPy does not."""
        visible = {n: one.item() if isinstance(one, np.generic) else one for n, one in self.visible().items()}
        return namedtuple("Params", visible)(**visible)  # pyright: ignore

    @property
    def given_params(self) -> dict[str, Scalar]:
        return {name: self.arguments[name] for name in self.params}

    @property
    def given_inputs(self) -> dict[str, NDArray[Any]]:
        return {name: value for name, value in self.arguments.items() if name in self.inputs}

    def converted(self) -> set[str]:
        """The fields that `__post_init__` changes each time that it runs."""
        return {
            name
            for name, value in self.arguments.items()
            if differs(value, (self.params | self.inputs)[name])
        }

    def start_functions(self) -> list[Any]:
        """Those that make state once, and so do not run again in a fork."""
        return []

    def step_functions(self) -> list[Any]:
        """Those that take each step."""
        return []

    def read_at_start(self) -> dict[str, str]:
        """The parameters whose values may stay in the state, each with the name of a function that reads it."""
        # What was drawn at the start is as much history as what the steps have drawn since.
        in_steps = {name for function in self.step_functions() for name in parameters_read(function)}
        return {
            name: function.__name__
            for function in self.start_functions()
            for name in parameters_read(function, with_seeds=False) | (parameters_read(function) - in_steps)
        }

    def kept_workload(self) -> Workload:
        """What must be copied for its campaign to go on without the user's files."""
        return self.workload

    def other_sources(self) -> dict[str, str]:
        """The text of its code that is not Python, by a name for each file."""
        return sources_of([*self.programs(), *(one._program for one in c_functions(*self.functions))])

    def programs(self) -> list[CProgram]:
        """The sources of its kernels in CUDA C++."""
        return []

    def compiled_from(self) -> dict[str, Any]:
        """All that its Python code is compiled from. A field counts unless it is known not to."""
        unused = {"workload", "p", "params", "derived", "arguments", "inputs", "check", "will_run"}
        used = {one.name: getattr(self, one.name) for one in fields(self) if one.name not in unused}
        return used | {"p": self.visible(), "inputs": list(self.inputs)}

    def declared_code(self) -> dict[str, str]:
        """A digest of each thing that decides the results, other than functions, parameters and inputs."""
        arrays = self.inputs.keys() - (self.arguments.keys() - self.converted())
        digests = {f"p.{name}": array_digest(self.inputs[name]) for name in sorted(arrays)}
        digests |= {"`unchecked`": digest_of(True)} if self.is_unchecked else {}
        return digests | {f"p.{name}": digest_of(value) for name, value in self.derived.items()}


def bind(
    workload: Workload,
    params: Mapping[str, object],
    inputs: Mapping[str, Any],
    first_format: int = Bound.first_format,
) -> Bound:
    p, values, arguments = instantiate(workload.params, params, inputs)
    totals = dict(given("totals", workload.totals, p))
    check_totals(totals)
    maps, every = maps_among(totals), workload.until_every
    scalars = {name: value for name, value in values.items() if not isinstance(value, np.ndarray)}
    common = {
        "workload": workload,
        "p": p,
        "first_format": first_format,
        "may_grow": workload.extend is not None,
        "is_unchecked": bool(workload.unchecked),
        "params": {name: value for name, value in scalars.items() if name in arguments},
        "derived": {name: value for name, value in scalars.items() if name not in arguments},
        "inputs": {name: value for name, value in values.items() if name not in scalars},
        "arguments": arguments,
        "totals": {name: total for name, total in totals.items() if name not in maps},
        "maps": maps,
        "until_every": 0 if every is None else given_count("until_every", every, p, 2**63),
        "columns": {name: np.dtype(dtype) for name, dtype in workload.records.items()},
    }
    return _with_dimensions(workload._bind(p, common))


def _with_dimensions(bound: Bound) -> Bound:
    workload = bound.workload
    if workload.dims is None and workload.coords is None:
        return bound
    dims, coords = (given(name, getattr(workload, name), bound.p) for name in ("dims", "coords"))
    shapes = [
        (n, one.shape) for n, one in (*bound.state.items(), *bound.maps.items()) if not n.startswith("_")
    ]
    others = [*bound.totals, *bound.columns, *bound.items.names]
    dims, coords = checked_dimensions(
        {} if dims is None else dims, {} if coords is None else coords, shapes, others
    )
    return replace(bound, dims=dims, coords=coords)


def packed(sizes: Mapping[str, int], end: int = 0) -> tuple[dict[str, int], int]:
    offsets = {}
    for name, size in sizes.items():
        offsets[name] = end
        end += -(-size // ALIGNMENT) * ALIGNMENT
    return offsets, end
