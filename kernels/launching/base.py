"""The interface of a launch loop, of which each shape has one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from ..declaration.workload import Bound
from ..python.device.spec import LaunchArgs
from .backends.base import Backend
from .backends.machine import Fill
from .batch import Batch

Enough = Callable[[], bool]  # Whether the caller has had enough.
# Loads the workload. A worker that has its machine code may never need to.
Source = Callable[[], Bound]
Snapshot = dict[str, NDArray[Any]]


class Launcher(ABC):
    first_lap = 1  # Where lanes advance in laps, the steps of the first.
    may_pause = False  # Whether the caller would keep a job that ends within an item, an index or a step.

    def __init__(self, backend: Backend, source: Source) -> None:
        self._backend, self._kernel, self._source = backend, backend.compiled.kernel, source

    @abstractmethod
    def run(
        self, work: range, budget: float, enough: Enough, lanes: range, seconds: float
    ) -> Iterator[Batch]:
        """Compute the items or steps `work` in launches of `budget` seconds, until they end or it is `enough`.

        The state of `lanes` is in the device's memory. `seconds` is about how long the caller means to go on.
        """

    def fill(self) -> Fill | None:
        """How the kernel that does the work fits the GPU."""
        return self._backend.fill()

    def last_batch(self) -> Batch:
        """What the job had not yet given when it was cut, by an exception from a wait for its launch."""
        raise NotImplementedError

    def go_on(self, launch: LaunchArgs) -> None:  # noqa: B027
        """The next job begins where one was cut, and its first launch is in truth the rest of this one."""

    def snapshot(self) -> Snapshot:
        """What a checkpoint must hold beside the state. No job is running."""
        return {}

    def restore(self, snapshot: Snapshot) -> None:  # noqa: B027
        """Take that up, once the state is loaded. It is empty before the first step."""

    @abstractmethod
    def explain(self, index: int) -> str:
        """What went wrong at an item or step. Compiled code tells only that something did."""
