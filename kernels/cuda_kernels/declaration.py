"""`Kernel`, `KernelPass` and `SpanKernel`: a kernel that the user already has, and launches of one."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import Any, NoReturn

from ..cpp.program import CProgram
from ..cpp.reference import Reference
from ..declaration.validation import given
from ..declaration.workload import Given
from ..errors import WorkloadError
from ..introspection.dispatcher_internals import decoration_of
from ..ptx.lowering.steps import DEFAULT_RESOURCES

running_step: ContextVar[Any] = ContextVar("running_step")  # The host step that this code is within.


@dataclass(frozen=True, eq=False)
class KernelReference(Reference):
    """It takes the arguments of `Reference` too. `defines` may be a function of `p`.

    Args:
        kernel: "file.cu:name" or "file.ptx:name", relative to the workload's file; a name in `source`; or a
            `@cuda.jit` function. A name is as in C++, such as "ns::search<float>".
        heap: The bytes that `malloc` and `new` may take, as with `cudaLimitMallocHeapSize`.
        stack: The bytes of each thread's stack, for recursion and `alloca`.
    """

    kernel: Any
    _: KW_ONLY
    heap: Given[int] = DEFAULT_RESOURCES.heap
    stack: Given[int] = DEFAULT_RESOURCES.stack

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.kernel, str | os.PathLike):
            return
        if not (told := decoration_of(self.kernel)) or not told.is_cuda:
            raise WorkloadError(
                f'A {type(self).__name__} takes "file.cu:name" or a @cuda.jit function, not {self.kernel!r:.80}.'
            )
        if self.source or self.defines or self.include or self.options:
            raise WorkloadError("A @cuda.jit kernel takes no `source`, `defines`, `include` or `options`.")

    def _program(self, p: Any, first_format: int) -> tuple[CProgram | None, str]:
        """Its source, unless it is Numba's, and its name."""
        if isinstance(self.kernel, str | os.PathLike):
            program, name = self._read(self.kernel, given("defines", self.defines, p))
            return replace(program, is_of_format_2=first_format == 2), name
        return None, self.kernel.__name__


@dataclass(frozen=True, eq=False)
class Kernel(KernelReference):
    """A CUDA kernel for a host step to launch. Each launch may last for days, and is checkpointed on the way.

        kernel[grid, block](*args)                       # as in Numba
        kernel(grid, block, args, shared_mem=0)          # as in CuPy
        kernel(*args, grid=grid, block=block, shared=0)  # as in PyCUDA

    It takes what `KernelReference` lists.
    """

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        match configuration:
            case (grid, block) | (grid, block, 0 | None):
                return partial(self, grid=grid, block=block)
            case (grid, block, 0 | None, shared):
                return partial(self, grid=grid, block=block, shared=shared)
        raise WorkloadError("Launch it as kernel[grid, block], or kernel[grid, block, 0, shared_bytes].")

    def __call__(
        self,
        *given: Any,
        grid: Any = 1,
        block: Any = None,
        args: Any = None,
        shared: int = 0,
        shared_mem: int = 0,
        stream: Any = None,  # All launches are in order, whatever it is.
    ) -> None:
        if args is not None:  # As in CuPy, with some by name.
            grid, block = *given, *(grid, block)[len(given) :]
        elif block is not None:
            args = given
        elif len(given) == 3:
            grid, block, args = given
        if block is None or not isinstance(args, tuple | list):
            raise WorkloadError("A launch needs a grid and a block, as in kernel[grid, block](s.x).")
        _step().launch(self, grid, block, shared or shared_mem, args)

    def forall(self, count: int) -> NoReturn:
        raise WorkloadError(
            "`forall` would choose a block by the card. Write kernel[-(-n // 256), 256](...)."
        )

    def set(self, name: str, value: Any) -> None:
        """Give a value to a `__constant__` or `__device__` variable of its source."""
        _step().set_variable(self, name, value)

    def get(self, name: str) -> Any:
        """The value of a `__device__` variable of its source: a number, or a flat array."""
        return _step().get_variable(self, name)

    def _identity(self) -> tuple[object, ...]:
        """What a fingerprint takes of it, which is not where its files are."""
        kernel = PurePath(self.kernel).name if isinstance(self.kernel, str | os.PathLike) else self.kernel
        return kernel, self.source, self.defines, tuple(self.options), self.heap, self.stack


def _step() -> Any:
    if not (step := running_step.get(None)):
        raise WorkloadError(
            "A Kernel works only within a host step: a function of (step, s, p, out) in a Simulation."
        )
    return step


@dataclass(frozen=True, eq=False, kw_only=True)
class UserKernel(KernelReference):
    """The arguments that `KernelPass` and `SpanKernel` take, beside those of `KernelReference`.

    Args:
        block: A number, or up to three, or a function from `p` to that.
        args: A function of `(s, p)`, which gives the kernel's arguments: numbers, arrays of `s`, inputs, other arrays,
            and dicts for structs. It may take the step or the span first.
        shared: The bytes of dynamic shared memory.
        to_symbols: A function like `args`, which gives values by name for `__constant__` and `__device__` variables.
            They are set before the launch.
        from_symbols: One that gives, by the name of a variable, the array of `s` to copy it to afterwards.
    """

    block: Given[int | tuple[int, ...]]
    args: Callable[..., Sequence[Any]] | None = None
    shared: Given[int] = 0
    to_symbols: Callable[..., Mapping[str, Any]] | None = None
    from_symbols: Callable[..., Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("args", "to_symbols", "from_symbols"):
            if (function := getattr(self, name)) is not None and arity(function) not in (2, 3):
                own, first = type(self).__name__, "step" if isinstance(self, KernelPass) else "span"
                raise WorkloadError(f"A {own}'s `{name}` is a function of (s, p), or of ({first}, s, p).")

    def _anchor(self) -> Any:
        """Some code of the user's, by which the workload's module is found."""
        return self.args or self.to_symbols or self.from_symbols or self.kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelPass(UserKernel):
    """Launches a CUDA kernel as it is. The launch may last for days: it is paused and checkpointed on the way.

    It takes `grid` as it does `block`, `every` as a `Pass` does, and what `UserKernel` lists.
    """

    grid: Given[int | tuple[int, ...]]
    every: Given[int] = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class SpanKernel(UserKernel):
    """The work of a `Sweep`, as a CUDA kernel that is launched once for each span of items. A span is a `range`.

    Args:
        span: How many items one has, or a function from `p` to that.
        multiple: The kernel is right only for spans of a multiple of this many items.
        grid: A function of `(span, p)`. By default there is a thread for each item.
        buffers: The arrays `s`, declared as a simulation's state is. Each launch finds them afresh. Those named
            as a total or a column of records give that.
        counter: The buffer in which the kernel counts its records.

    It also takes what `UserKernel` lists.
    """

    span: Given[int]
    multiple: Given[int] = 1
    grid: Callable[[range, Any], int | tuple[int, ...]] | None = None
    buffers: Given[Mapping[str, Any]] = field(default_factory=dict)
    counter: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.grid is not None and arity(self.grid) != 2:
            raise WorkloadError("A SpanKernel's `grid` is a function of (span, p).")


def arity(function: Any) -> int:
    """Arguments with defaults are how a lambda captures a loop's variable."""
    found = inspect.signature(function).parameters.values() if callable(function) else ()
    return sum(one.default is one.empty for one in found)
