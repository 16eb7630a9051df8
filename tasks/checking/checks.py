"""Runs a check in a child process, which can be given up if the user's code never returns, and can harm nothing."""

import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from queue import Empty

from ...kernels.faults import CodeFault
from .. import policy
from ..options import span_text
from ..planning.plan import Plan
from ..planning.recipe import Recipe
from ..process.child import Child
from ..workers.handle import COMPILE_SECONDS
from .messages import Capability, Compiled, FullCheck, Remark, ShortCheck

CHECKER = f"{__package__}.checker"
PATIENCE = 300.0
KILLED = -9  # The status after SIGKILL, which no fault in the code sends.
MOST_SLOWDOWN = 5  # How much longer than the processor's time the samples may take, on a busy machine.


def _start(order: FullCheck | ShortCheck) -> Child:
    child = Child(CHECKER, stderr=subprocess.DEVNULL)  # What the workload prints there is not the campaign's.
    threading.Thread(target=child.send, args=(order,), daemon=True).start()
    return child


class Sampler:
    """A short check that is under way. With no order there is nothing to look at, and it finds nothing."""

    def __init__(self, order: ShortCheck | None = None) -> None:
        self._child = order and _start(order)

    def faults(self) -> list[CodeFault]:
        """Waits for it to end."""
        found: list[CodeFault] = []
        if child := self._child:
            with closing(child), suppress(Empty):
                if sampling := child.inbox.get(timeout=PATIENCE):
                    patience = MOST_SLOWDOWN * sampling.most_seconds
                    found += iter(lambda: child.inbox.get(timeout=patience), None)
        return found

    def close(self) -> None:
        if self._child:
            self._child.close()


def start_short_check(plan: Plan) -> Sampler:
    """From the start of the work, if there is any that plain Python can do."""
    return Sampler(ShortCheck(plan.recipe(), policy.SHORTEST_CHECK) if plan.bound.has_python_work else None)


def check(recipe: Recipe, card: Capability | None) -> Iterator[Remark]:
    with closing(_start(FullCheck(recipe, card))) as child:
        patience, what = COMPILE_SECONDS, "The compiler"
        try:
            while message := child.inbox.get(timeout=patience):
                if isinstance(message, Compiled):
                    patience, what = PATIENCE, "The compiled code"
                else:
                    yield message
        except Empty:
            yield Remark(f"{what} did not return within {span_text(patience)}.", is_fault=True)
        else:
            if status := child.process.wait():
                text = f"The check's own process crashed, with status {status}, as at an index out of bounds."
                if status == KILLED:
                    text = (
                        "The check's own process was killed, as when memory runs out. Try smaller parameters."
                    )
                yield Remark(text, is_fault=True)
