"""The one way to compute work again, which audits, repairs and the search for a failing item share."""

import math
from collections.abc import Iterator

from ...storage.commit.base import Slice
from .. import policy
from ..workers.manager import WorkerManager
from ..workers.messages import Job

LONGEST_PIECE = 10.0


def replay(
    workers: WorkerManager, work: range, lanes: range = range(1), seconds: float = math.inf
) -> Iterator[Slice]:
    """Compute `work` outside any claim, to its end or its first hit, and commit nothing.

    With `seconds`, the pieces begin that short, for a caller who may need only the first few.
    """
    while work:
        worker = workers.ready()
        done = worker.save(worker.run(Job(work, seconds, workers.budget, lanes, copy=True))).slice
        yield done
        work = range(0) if done.reason else range(done.span.stop, work.stop)
        seconds = max(seconds, policy.next_slice(seconds, LONGEST_PIECE))
        if work:
            workers.context.raise_if_stopped()
