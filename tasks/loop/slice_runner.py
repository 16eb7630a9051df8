"""Runs a session's slices: plainly at first, and as tasks once Prefect is there. So no device waits for Prefect."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial

from .. import policy
from ..errors import Fault
from ..process.threads import in_background

Slice = Callable[[], None]
# Runs a slice under this name, with so many retries after a `Fault`.
AsTask = Callable[[Slice, str, int], None]

MOST_EARLY = 1000  # Without Prefect, nothing ever asks for them.


class SliceRunner:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._early: list[tuple[str, Future[None]]] = []
        self._as_task: AsTask | None = None
        self._flow_context = contextvars.Context()

    def run(self, work: Slice, name: str) -> None:
        """Run one slice, and again after each `Fault`, up to a limit."""
        outcome: Future[None] = Future()
        with self._lock:
            as_task = self._as_task
            if not as_task and len(self._early) < MOST_EARLY:
                self._early.append((name, outcome))
        if as_task:
            for variable, value in self._flow_context.items():  # This thread may be older than the flow run.
                variable.set(value)
            return as_task(work, name, policy.RETRIES)
        try:
            outcome.set_result(_retried(work))
        except BaseException as error:
            outcome.set_exception(error)
            raise

    @contextmanager
    def shown_by(self, as_task: AsTask) -> Iterator[None]:
        """Enter this within the flow run. Each slice that began before gets a task that ends as the slice did."""
        with self._lock:
            self._as_task, self._flow_context = as_task, contextvars.copy_context()
        catching_up = in_background(partial(self._show_early, as_task))
        try:
            yield
        finally:
            catching_up.result()

    def _show_early(self, as_task: AsTask) -> None:
        for name, outcome in self._early:
            with suppress(Exception):  # The device's loop has had it too.
                as_task(outcome.result, name, 0)


def _retried(work: Slice) -> None:
    for _ in range(policy.RETRIES):
        with suppress(Fault):
            return work()
    return work()
