"""The interface of a shape: how one kind of workload is compiled, launched and run in plain Python.

Shared code knows a shape only through this and through `Bound`. The methods import what they need, since
declaring a workload must not load Numba.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any


class Shape(ABC):
    stored_as: str  # How the store keeps its progress, and so how devices share it: a key of its `MANIFESTS`.
    has_independent_items: bool  # Whether any span can be computed without those before it.
    index_name: str  # What a slice is a span of: "item" or "step".
    thread_work: str  # What its threads take in parallel, in the plural.

    @abstractmethod
    def build_kernel(self, target: Any, bound: Any) -> tuple[Any, Any]:
        """The function that each block runs on a `Target`, and its `KernelSpec`."""

    @abstractmethod
    def launcher(self, bound: Any) -> Callable[..., Any]:
        """What makes its `Launcher`. It is pickled with the machine code, so it holds none of the user's."""

    @abstractmethod
    def interpret(self, bound: Any, work: range, lanes: range, state: Mapping[str, Any]) -> Iterator[Any]:
        """The `Outcome` of each item or step in plain Python. `state` is that of `lanes`, and is changed."""
