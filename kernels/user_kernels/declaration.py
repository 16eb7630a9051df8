"""`KernelPass`: a launch of a kernel that the user already has."""

import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cuda_c.program import STRING, File, Program, read_program, read_text
from ..declaration.identity import FILE
from ..declaration.validation import given
from ..declaration.workload import Given
from ..errors import WorkloadError
from ..language.state import Variable
from ..source.canonical import digest_of
from ..source.dispatcher_internals import decoration_of
from .values import Array, normalised

Dimensions = tuple[int, int, int]

LARGEST = {"grid": (2**31 - 1, 65_535, 65_535), "block": (1024, 1024, 64)}
MOST_THREADS, MOST_SHARED = 1024, 227 * 1024
_IN_A_FILE = re.compile(r"(?P<file>.+\.(?:cu|cuh|ptx|c|cc|cpp|h|hpp))(?::(?P<name>.*))?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class KernelPass:
    """Launches a CUDA kernel as it is. The launch may last for days: it is paused and checkpointed on the way.

    Args:
        kernel: "file.cu:name" or "file.ptx:name", relative to the workload's file; a name in `source`; or a
            `@cuda.jit` function. A name is as in C++, such as "ns::search<float>".
        grid, block: A number, or up to three, or a function from `p` to that.
        args: A function of `(s, p)` or `(step, s, p)`, which gives the kernel's arguments: numbers, arrays of the
            state, inputs, other arrays, and dicts for structs.
        shared: The bytes of dynamic shared memory.
        to_symbols: A function like `args`, which gives values by name for `__constant__` and `__device__` variables.
            They are set before the launch.
        from_symbols: One that gives, by the name of a variable, the array of the state to copy it to afterwards.
        source: CUDA C++ as text.
        defines: Macros, or a function from `p` to them. They take the place of a `#define` in the source.
        include: Folders of headers.
        options: For the compiler, such as "--use_fast_math".
    """

    kernel: Any
    _: KW_ONLY
    grid: Given[int | tuple[int, ...]]
    block: Given[int | tuple[int, ...]]
    args: Callable[..., Sequence[Any]] | None = None
    shared: Given[int] = 0
    every: Given[int] = 1
    to_symbols: Callable[..., Mapping[str, Any]] | None = None
    from_symbols: Callable[..., Mapping[str, Any]] | None = None
    source: str | None = None
    defines: Given[Mapping[str, Any]] = field(default_factory=dict)
    include: Sequence[str | os.PathLike[str]] = ()
    options: Sequence[str] = ()
    _folder: str = field(
        default="", repr=False
    )  # That of the file which declares it. A stored copy keeps it.

    def __post_init__(self) -> None:
        if not self._folder:
            file = sys._getframe(2).f_globals.get("__file__")
            object.__setattr__(self, "_folder", str(Path(file).resolve().parent if file else Path.cwd()))
        if not isinstance(self.kernel, str | os.PathLike):
            if not (told := decoration_of(self.kernel)) or not told.is_cuda:
                raise WorkloadError(
                    f'A KernelPass takes "file.cu:name" or a @cuda.jit function, not {self.kernel!r:.80}.'
                )
            if self.source or self.defines or self.include or self.options:
                raise WorkloadError(
                    "A @cuda.jit kernel takes no `source`, `defines`, `include` or `options`."
                )
        for name in ("args", "to_symbols", "from_symbols"):
            if (function := getattr(self, name)) is not None and _arity(function) not in (2, 3):
                raise WorkloadError(f"A KernelPass's `{name}` is a function of (s, p), or of (step, s, p).")

    @property
    def function(self) -> Any:
        """Some code of the user's, by which the workload's module is found."""
        return self.args or self.to_symbols or self.from_symbols or self.kernel

    def program(self, p: Any) -> tuple[Program | None, str]:
        """Its source, unless it is Numba's, and its name."""
        if not isinstance(self.kernel, str | os.PathLike):
            return None, self.kernel.__name__
        folder, name, source = Path(self._folder), os.fspath(self.kernel).strip(), self.source
        if source is None:
            if not (found := _IN_A_FILE.fullmatch(name)):
                raise WorkloadError(
                    f'Name the kernel with its file, as "file.cu:{name:.40}", or give its `source`.'
                )
            source, name = (
                (folder / Path(found["file"]).expanduser()).resolve(),
                (found["name"] or "").strip(),
            )
            if source.suffix.lower() == ".ptx":
                return Program((File(source.name, read_text(source)),)), name
        elif not isinstance(source, str):
            raise WorkloadError(f"`source` is the text of {STRING}, not {source!r:.80}.")
        folders = [self.include] if isinstance(self.include, str | os.PathLike) else self.include
        include = [folder / Path(one).expanduser() for one in folders]
        return read_program(source, folder, given("defines", self.defines, p), include, self.options), name


class Values(NamedTuple):
    """What one launch is given."""

    args: list[Any]
    to_symbols: dict[str, Any]
    from_symbols: dict[str, Array]


@dataclass(frozen=True, eq=False)
class BoundKernel:
    declared: KernelPass
    program: Program | None
    name: str
    grid: Dimensions
    block: Dimensions
    shared: int
    first_step: int
    s: Any
    p: Any
    inputs: Mapping[str, NDArray[Any]]

    @property
    def step_functions(self) -> list[Any]:
        """Those of its functions that are called again at each step."""
        functions = self.declared.args, self.declared.to_symbols, self.declared.from_symbols
        return [one for one in functions if one and _arity(one) == 3]

    @property
    def functions(self) -> list[Any]:
        """The Python code that decides its results."""
        return self.step_functions + ([] if self.program else [self.declared.kernel])

    def values(self, step: int | None = None) -> Values:
        """By default, those of its first launch."""

        def call(name: str, kind: type) -> Any:
            if (function := getattr(self.declared, name)) is None:
                return kind()
            arguments = self.first_step if step is None else step, self.s, self.p
            found = normalised(
                given(name, lambda _: function(*arguments[-_arity(function) :]), None), self.inputs
            )
            if kind is dict and not isinstance(found, dict):
                raise WorkloadError(f'`{name}` must give values by name, like {{"table": s.table}}.')
            return found if isinstance(found, kind) else [found]

        values = Values(call("args", list), call("to_symbols", dict), call("from_symbols", dict))
        for name, target in values.from_symbols.items():
            if not isinstance(target, Array) or target.content is not None:
                raise WorkloadError(f"`from_symbols` must give an array of the state for {name}.")
        return values

    def digests(self) -> dict[str, str]:
        launch = (
            self.grid,
            self.block,
            self.shared,
            self.program and self.program.settings,
            repr(self.values()),
        )
        files = self.program.digests() if self.program else {}
        return {f"the launch of {self.name}": digest_of(launch)} | {FILE + n: one for n, one in files.items()}


def bind_kernel(
    declared: KernelPass,
    p: Any,
    state: Mapping[str, Variable],
    inputs: Mapping[str, NDArray[Any]],
    first_step: int,
) -> BoundKernel:
    grid, block = (_dimensions(name, given(name, getattr(declared, name), p)) for name in ("grid", "block"))
    if math.prod(block) > MOST_THREADS:
        raise WorkloadError(f"`block` has {math.prod(block):,} threads, and CUDA allows {MOST_THREADS:,}.")
    shared = given("shared", declared.shared, p)
    if not isinstance(shared, int | np.integer) or not 0 <= shared <= MOST_SHARED:
        raise WorkloadError(f"`shared` must be a count of bytes up to {MOST_SHARED:,}, not {shared!r:.80}.")
    s = SimpleNamespace(**{name: Array(f"s.{name}", *variable) for name, variable in state.items()})
    bound = BoundKernel(declared, *declared.program(p), grid, block, int(shared), first_step, s, p, inputs)
    bound.values()
    return bound


def _dimensions(name: str, value: Any) -> Dimensions:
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


def _arity(function: Any) -> int:
    """Arguments with defaults are how a lambda captures a loop's variable."""
    found = inspect.signature(function).parameters.values() if callable(function) else ()
    return sum(one.default is one.empty for one in found)
