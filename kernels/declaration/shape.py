"""The interface of a shape: how one kind of workload is compiled, launched and run in plain Python.

Shared code knows a shape only through this and through `Bound`. The methods import what they need, since
declaring a workload must not load Numba.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..errors import WorkloadError, users_traceback
from ..faults import CodeFault, FaultKind


class Shape(ABC):
    stored_as: str  # How the store keeps its progress, and so how devices share it: a key of its `MANIFESTS`.
    has_independent_items: bool  # Whether any span can be computed without those before it.
    index_name: str  # What a slice is a span of: "item" or "step".
    thread_work: str  # What its threads take in parallel, in the plural.

    def build_kernel(self, target: Any, bound: Any) -> tuple[Any, Any]:
        """The function that each block runs on a `Target`, and its `KernelSpec`.

        With neither, its launcher gets a bare `Machine`, and the `kernels` of `compile_kernels`.
        """
        return None, None

    def has_long_calls(self, bound: Any) -> bool:
        """Whether the bounds of a Python function's loops show that one call of it may make a launch late."""
        return False

    def obstacles(self, bound: Any, capability: tuple[int, int] | None, thorough: bool) -> list[str]:
        """Why it cannot run on such a card, beside what compiling its kernels would raise. `thorough` takes longer."""
        return []

    def refuse_obstacles(self, bound: Any, capability: tuple[int, int] | None) -> None:
        if found := self.obstacles(bound, capability, thorough=False):
            raise WorkloadError("\n".join(found))

    def compile_kernels(self, capability: tuple[int, int] | None, bound: Any) -> dict[int, Any]:
        """Any CUDA kernels of the user's, made pausable. Each has `notes`."""
        return {}

    @abstractmethod
    def launcher(self, bound: Any) -> Callable[..., Any]:
        """What makes its `Launcher`. It is pickled with the machine code, so it holds none of the user's."""

    @abstractmethod
    def interpret(self, bound: Any, work: range, lanes: range, state: Mapping[str, Any]) -> Iterator[Any]:
        """The `Outcome` of each item or step in plain Python. `state` has a row for each of `lanes`, and is changed."""

    def faults(self, bound: Any, size: int) -> Iterator[CodeFault]:
        """Run about `size` items or steps in plain Python, and tell what is certainly wrong with them."""
        for work, lanes in self.pieces(bound, size):
            try:
                deque(self.interpret(bound, work, lanes, bound.zeros(len(lanes))), maxlen=0)
            except (IndexError, UnboundLocalError) as error:
                message = f"In plain Python the workload fails:\n{users_traceback(error)}"
                yield CodeFault(FaultKind.of(error), message)
                return
            except Exception:
                continue  # Compiled code may rightly go on where Python raises, as at a division by zero.

    def faults_at(
        self, bound: Any, size: int, step: int, read: Callable[[str, Any], Any], has_ended: bool
    ) -> Iterator[CodeFault]:
        """The same from the checkpoint before `step`, of which `read(name, cell)` gives a cell."""
        return iter(())

    def pieces(self, bound: Any, size: int) -> list[tuple[range, range]]:
        """Work, each with its lanes, that can be computed from nothing: at both ends, and in the middle."""
        if self.has_independent_items:
            count = min(bound.length, size)
            return [(range(first, first + count), range(1)) for first in _starts(bound.length, count)]
        count = min(bound.window, 2)
        return [
            (range(min(bound.length, size)), range(first, first + count))
            for first in _starts(bound.lanes, count)
        ]


def _starts(length: int, count: int) -> list[int]:
    return sorted({0, (length - count) // 2, length - count})
