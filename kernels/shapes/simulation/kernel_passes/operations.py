"""Each pass that the host runs is a series of operations, which are asked for ahead of the device."""

from array import array
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ....launching.pausable.loaded import Launch
from ..bound import PASSES_PER_STEP, next_due_pass

MOST_AHEAD = 4096  # Operations. Steps that launch nothing would otherwise all be called at once.


@dataclass
class StepJournal:
    """All that is needed to bring a host step's function back to where it was."""

    checks: array = field(default_factory=lambda: array("I"))  # A CRC-32 of each request.
    values: bytearray = field(default_factory=bytearray)  # What it has read.

    def up_to(self, number: int) -> Self:
        """A copy for a checkpoint that comes before the end of this operation."""
        return type(self)(self.checks[: number + 1], self.values[:])


@dataclass(slots=True)
class Operation:
    """A launch, or an action of the host, which waits for all launches before it."""

    launch: Launch | None = None
    action: Callable[[], object] | None = None
    pass_index: int = 0
    # Only of a host step. Its records and text are those that it gave since its last operation.
    journal: StepJournal | None = None
    number: int = 0
    origin: tuple[int, int] = (0, 0)  # As a launch has.
    records: Sequence[tuple[Any, ...]] = ()
    text: str = ""


Operations = Generator[Operation, None, None]


class OperationLine:
    """The operations that have been asked for and have not ended. None is asked for behind an action."""

    def __init__(
        self,
        operations_of: Callable[[int], Operations | Operation],
        every: tuple[int, ...],
        on_host: tuple[bool, ...],
    ) -> None:
        self._operations_of, self._every, self._on_host = operations_of, every, on_host
        self._waiting, self._launches = deque[Operation](), dict[int, Operation]()
        self._source: Operations | None = None
        self._asking = self._last_ended = -1  # Pass indices.
        self._is_asked = False  # Whether that pass has begun to give its operations.

    @property
    def at(self) -> int:
        """The index of the first pass that has not ended. It is exact after `first`."""
        return self._waiting[0].pass_index if self._waiting else self._asking

    @property
    def is_midway(self) -> bool:
        return self.at == self._last_ended

    @property
    def has_action(self) -> bool:
        return bool(self._waiting and self._waiting[-1].action)

    def restart(self, pass_index: int) -> None:
        if self._source:
            self._source.close()
        self._waiting.clear()
        self._launches.clear()
        self._source, self._is_asked, self._asking, self._last_ended = None, False, pass_index, -1

    def first(self, goal: int) -> Operation | None:
        """None if the pass that is due is not the host's, or is at the `goal`."""
        if not self._waiting:
            self._ask(goal)
        return self._waiting[0] if self.at < goal and self._waiting else None

    def launch(self, number: int, goal: int) -> Operation | None:
        """That with this number, if nothing but launches comes before it."""
        while number not in self._launches:
            if self.has_action or len(self._waiting) >= MOST_AHEAD or not self._ask(goal):
                return None
        return self._launches[number]

    def pop(self) -> Operation:
        ended = self._waiting.popleft()
        if ended.launch:
            del self._launches[ended.launch.number]
        self._last_ended = ended.pass_index
        return ended

    def pop_launches(self, before: int) -> list[Operation]:
        """All launches before this number have ended. Returns those of the operations that have records or text."""
        waiting, launches, found = self._waiting, self._launches, []
        while waiting and not (first := waiting[0]).action:
            if first.launch:
                if first.launch.number >= before:
                    break
                del launches[first.launch.number]
            self._last_ended = waiting.popleft().pass_index
            if first.records or first.text:
                found.append(first)
        return found

    def _ask(self, goal: int) -> bool:
        operation = next(self._source, None) if self._source else None
        while not operation:
            if self._is_asked:
                self._source, self._is_asked = None, False
                self._asking = next_due_pass(self._asking + 1, self._every)
            if self._asking >= goal or not self._on_host[self._asking % PASSES_PER_STEP]:
                return False
            given, self._is_asked = self._operations_of(self._asking), True
            if isinstance(given, Operation):
                operation = given
            else:
                self._source, operation = given, next(given, None)
        operation.pass_index = self._asking
        self._waiting.append(operation)
        if operation.launch:
            self._launches[operation.launch.number] = operation
        return True
