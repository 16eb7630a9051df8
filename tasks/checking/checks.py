"""Runs a check in a child process, which can be given up if the user's code never returns, and can harm nothing."""

import logging
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import reduce
from queue import Empty

from ...storage.schema.head import Head
from ..options import span_text
from ..planning.recipe import Recipe
from ..process.child import Child
from .messages import Remark

CHECKER = f"{__package__}.checker"
MOST_DELAY = 1.0  # The short check runs beside the compiler, and may hold a campaign up for this long.
PATIENCE = 300.0

log = logging.getLogger("slicewise")


def start_check(recipe: Recipe, is_short: bool = True) -> Child:
    child = Child(CHECKER, stderr=subprocess.DEVNULL)  # What the workload prints there is not the campaign's.
    threading.Thread(target=child.send, args=((recipe, is_short),), daemon=True).start()
    return child


def short_findings(child: Child) -> list[str]:
    """What it has found, or soon does."""
    deadline, found = time.monotonic() + MOST_DELAY, []
    with closing(child), suppress(Empty):
        while remark := child.inbox.get(timeout=max(0, deadline - time.monotonic())):
            found.append(remark.text)
    return found


def with_short_findings(child: Child) -> Callable[[Head], Head]:
    """Warn of them now, and give the change that puts them in a campaign's history."""
    found = short_findings(child)
    for finding in found:
        log.warning("Warning: %s\nFor a longer look, use `slicewise check`.", finding)
    return lambda head: reduce(lambda noted, finding: noted.noting("check", finding), found, head)


def check(recipe: Recipe) -> Iterator[Remark]:
    with closing(start_check(recipe, is_short=False)) as child:
        try:
            yield from iter(lambda: child.inbox.get(timeout=PATIENCE), None)
        except Empty:
            yield Remark(f"The compiled code did not return within {span_text(PATIENCE)}.", is_fault=True)
        else:
            if status := child.process.wait():
                yield Remark(
                    f"The check's own process crashed, with status {status}, as at an index out of bounds.",
                    True,
                )
