"""`KernelPass` and `SpanKernel`: launches of a kernel that the user already has."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from ..cpp.program import CProgram
from ..cpp.reference import Reference
from ..declaration.validation import given
from ..declaration.workload import Given
from ..errors import WorkloadError
from ..introspection.dispatcher_internals import decoration_of
from ..ptx.lowering.steps import DEFAULT_RESOURCES


@dataclass(frozen=True, eq=False)
class UserKernel(Reference):
    """The arguments that both take, beside those of `Reference`. `defines` may be a function of `p`.

    Args:
        kernel: "file.cu:name" or "file.ptx:name", relative to the workload's file; a name in `source`; or a
            `@cuda.jit` function. A name is as in C++, such as "ns::search<float>".
        block: A number, or up to three, or a function from `p` to that.
        args: A function of `(s, p)`, which gives the kernel's arguments: numbers, arrays of `s`, inputs, other arrays,
            and dicts for structs. It may take the step or the span first.
        shared: The bytes of dynamic shared memory.
        heap: The bytes that `malloc` and `new` may take, as with `cudaLimitMallocHeapSize`.
        stack: The bytes of each thread's stack, for recursion and `alloca`.
        to_symbols: A function like `args`, which gives values by name for `__constant__` and `__device__` variables.
            They are set before the launch.
        from_symbols: One that gives, by the name of a variable, the array of `s` to copy it to afterwards.
    """

    kernel: Any
    _: KW_ONLY
    block: Given[int | tuple[int, ...]]
    args: Callable[..., Sequence[Any]] | None = None
    shared: Given[int] = 0
    heap: Given[int] = DEFAULT_RESOURCES.heap
    stack: Given[int] = DEFAULT_RESOURCES.stack
    to_symbols: Callable[..., Mapping[str, Any]] | None = None
    from_symbols: Callable[..., Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        own = type(self).__name__
        if not isinstance(self.kernel, str | os.PathLike):
            if not (told := decoration_of(self.kernel)) or not told.is_cuda:
                raise WorkloadError(
                    f'A {own} takes "file.cu:name" or a @cuda.jit function, not {self.kernel!r:.80}.'
                )
            if self.source or self.defines or self.include or self.options:
                raise WorkloadError(
                    "A @cuda.jit kernel takes no `source`, `defines`, `include` or `options`."
                )
        for name in ("args", "to_symbols", "from_symbols"):
            if (function := getattr(self, name)) is not None and arity(function) not in (2, 3):
                first = "step" if isinstance(self, KernelPass) else "span"
                raise WorkloadError(f"A {own}'s `{name}` is a function of (s, p), or of ({first}, s, p).")

    def _anchor(self) -> Any:
        """Some code of the user's, by which the workload's module is found."""
        return self.args or self.to_symbols or self.from_symbols or self.kernel

    def _program(self, p: Any, first_format: int) -> tuple[CProgram | None, str]:
        """Its source, unless it is Numba's, and its name."""
        if isinstance(self.kernel, str | os.PathLike):
            program, name = self._read(self.kernel, given("defines", self.defines, p))
            return replace(program, is_of_format_2=first_format == 2), name
        return None, self.kernel.__name__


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
