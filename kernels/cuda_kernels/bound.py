"""A kernel of the user's, with values for the parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from traceback import extract_tb
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpp.program import CProgram
from ..declaration.identity import FILE
from ..declaration.validation import given
from ..errors import WorkloadError
from ..introspection.canonical import digest_of
from ..introspection.dispatcher_internals import decoration_of
from ..language.state import Variable
from ..ptx.addresses import Dimensions
from ..ptx.lowering.heap import nominal_size
from ..ptx.lowering.steps import DEFAULT_RESOURCES, MOST_STACK, Resources
from .declaration import KernelReference, UserKernel, arity
from .placeholders import Placeholders, ValueNeeded
from .values import Array, normalised

LARGEST = {"grid": (2**31 - 1, 65_535, 65_535), "block": (1024, 1024, 64)}
MOST_THREADS = 1024
# The least and most bytes.
SIZES = {"shared": (0, 227 * 1024), "heap": (1, 3 * 2**29), "stack": (1, MOST_STACK)}


class Values(NamedTuple):
    """What one launch is given."""

    args: list[Any]
    to_symbols: dict[str, Any]
    from_symbols: dict[str, Array]


@dataclass(frozen=True, eq=False)
class BoundKernel:
    declared: Any  # A `KernelReference`.
    program: CProgram | None
    name: str
    grid: Dimensions  # With an x of 0, each launch has its own.
    block: Dimensions
    shared: int
    resources: Resources
    first: int | range  # The step or the span of its first launch.
    s: Any
    p: Any
    plain_p: Any  # For functions that are called at each launch: only the values that the campaign's identity fixes.
    inputs: Mapping[str, NDArray[Any]]
    is_launched: bool = True  # Whether its block and its arguments are known.
    is_sparse: bool = False  # Whether it serves only launches of at most `SPARSE_THREADS`.

    @cached_property
    def launch_functions(self) -> list[Any]:
        """Those that are called again at each launch."""
        functions = self.declared.args, self.declared.to_symbols, self.declared.from_symbols
        return [one for one in functions if one and arity(one) == 3]

    @cached_property
    def _placeholders(self) -> Placeholders:
        return Placeholders(vars(self.s))

    @cached_property
    def _keeps_order(self) -> bool:
        return not self.program and _wants_column_order(self.declared.kernel)

    @property
    def functions(self) -> list[Any]:
        """The Python code that decides its results."""
        return self.launch_functions + ([] if self.program else [self.declared.kernel])

    def values(self, launch: int | range | None = None) -> Values:
        """For a step or a span. By default, the first."""

        each_launch, s = self.launch_functions, self._placeholders

        def call(name: str, kind: type) -> Any:
            if (function := getattr(self.declared, name)) is None:
                return kind()
            varying = self.first if launch is None else launch, s, self.plain_p
            arguments = varying if function in each_launch else (s, self.p)
            try:
                found = normalised(
                    given(name, lambda _: function(*arguments), None), self.inputs, self._keeps_order
                )
            except ValueNeeded as use:
                raise _without_values(name, function, use) from None
            if kind is dict and not isinstance(found, dict):
                raise WorkloadError(f'`{name}` must give values by name, like {{"table": s.table}}.')
            return found if isinstance(found, kind) else [found]

        values = Values(call("args", list), call("to_symbols", dict), call("from_symbols", dict))
        for name, target in values.from_symbols.items():
            if not isinstance(target, Array) or target.content is not None:
                raise WorkloadError(f"`from_symbols` must give an array of `s` for {name}.")
        return values

    def digests(self) -> dict[str, str]:
        launch = (
            self.grid,
            self.block,
            self.shared,
            self.program and self.program.settings,
            repr(self.values()),
            *(self.resources if self.resources != DEFAULT_RESOURCES else ()),  # Format 2 had none.
        )
        files = self.program.digests() if self.program else {}
        return {f"the launch of {self.name}": digest_of(launch)} | {FILE + n: one for n, one in files.items()}


def _wants_column_order(kernel: Any) -> bool:
    """Whether a `@cuda.jit` kernel has signatures, and each asks for such an array."""
    signatures = told.signatures if (told := decoration_of(kernel)) else []
    layouts = [[getattr(kind, "layout", "") for kind in one.args] for one in signatures]
    return bool(layouts) and all("F" in each for each in layouts)


def _without_values(name: str, function: Any, use: ValueNeeded) -> WorkloadError:
    file = getattr(getattr(function, "__code__", None), "co_filename", None)
    frames = [one for one in extract_tb(use.__traceback__) if one.filename == file]
    return WorkloadError(
        f"`{name}` cannot {use}: it runs ahead of the device, where `s` tells only where each array is. Give the "
        "kernel the array and decide there, or launch it as a Kernel from a host step, which can read the state."
        + "".join(f"\n  {one.filename}, line {one.lineno}: {one.line}" for one in frames[-1:])
    )


class _PlainParams(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"at each launch, `p` has only the fields that --extend cannot change, and no {name}"
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"p.{name} cannot be changed, since no checkpoint would hold that. Make it state"
        )


def plain_params(common: Mapping[str, Any]) -> Any:
    """`common` has the fields of `Bound`."""
    values = common["params"] | common["derived"] | common["inputs"]
    return _PlainParams(**{name: one for name, one in values.items() if name != common["workload"].extend})


def bind_kernel(
    declared: UserKernel,
    common: Mapping[str, Any],
    arrays: Mapping[str, Variable],
    grid: Dimensions,
    first: int | range,
) -> BoundKernel:
    p = common["p"]
    s = SimpleNamespace(**{name: Array(f"s.{name}", *variable) for name, variable in arrays.items()})
    block, shared = block_and_shared(given("block", declared.block, p), given("shared", declared.shared, p))
    shape = grid, block, shared, resources_of(declared, p)
    program, name = declared._program(p, common["first_format"])
    bound = BoundKernel(declared, program, name, *shape, first, s, p, plain_params(common), common["inputs"])
    bound.values()
    return bound


def block_and_shared(block: Any, shared: Any) -> tuple[Dimensions, int]:
    if (threads := math.prod(extents := dimensions("block", block))) > MOST_THREADS:
        raise WorkloadError(f"`block` has {threads:,} threads, and CUDA allows {MOST_THREADS:,}.")
    return extents, _size("shared", shared)


def resources_of(declared: KernelReference, p: Any) -> Resources:
    heap, stack = (_size(name, given(name, getattr(declared, name), p)) for name in ("heap", "stack"))
    return Resources(nominal_size(heap), stack)


def _size(name: str, value: Any) -> int:
    least, most = SIZES[name]
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        raise WorkloadError(f"`{name}` must be a count of bytes from {least} to {most:,}, not {value!r:.80}.")
    return int(value)


def dimensions(name: str, value: Any) -> Dimensions:
    if type(value) is int and 1 <= value <= LARGEST[name][0]:  # A host step asks this at each launch.
        return value, 1, 1
    extents = tuple(value) if isinstance(value, tuple | list) else (value,)
    is_valid = all(
        isinstance(n, int | np.integer) and 1 <= n <= most
        for n, most in zip(extents, LARGEST[name], strict=False)
    )
    if not is_valid or not 1 <= len(extents) <= 3:
        raise WorkloadError(
            f"`{name}` must be one to three integers, from 1 to {LARGEST[name]}, not {value!r:.80}."
        )
    x, y, z = (*map(int, extents), 1, 1)[:3]
    return x, y, z
