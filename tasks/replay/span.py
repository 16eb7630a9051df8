"""The one way to compute work again, for audits, known pieces, repairs and the search for a failing item."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...kernels.introspection.canonical import array_digest, digest_of
from ...storage.arrays import pending_records
from ...storage.arrays.table import Block
from ...storage.commit.base import Slice, joined
from ...storage.text.calls import ORDER, Calls
from .. import policy
from ..planning.plan import Plan
from ..workers.manager import WorkerManager
from ..workers.messages import Job

LONGEST_SLICE = 10.0


def replay(
    workers: WorkerManager,
    work: range,
    lanes: range = range(1),
    seconds: float = math.inf,
    digest: bool = False,
) -> Iterator[Slice]:
    """Compute `work` outside any claim, to its end or its first hit, and commit nothing.

    With `seconds`, the pieces begin that short, for a caller who may need only the first few. With `digest`,
    each has that of its state, which is then not checked.
    """
    while work:
        worker = workers.ready()
        result = worker.run(Job(work, seconds, workers.budget, lanes, copy=True))
        done = worker.save(result, digest=digest, check=not digest).slice
        yield done
        work = range(0) if done.reason else range(done.span.stop, work.stop)
        seconds = max(seconds, policy.next_slice(seconds, LONGEST_SLICE))
        if work:
            workers.context.raise_if_stopped()


def digest_of_work(plan: Plan, slices: Iterable[Slice]) -> str:
    """A digest of all that consecutive slices give, which is the same however they were cut."""
    done = joined(plan.manifest, plan.reducer, list(slices))
    arrays = list(pending_records.in_order(done.records).items())
    arrays += [(key, done.additions[key]) for key in sorted(done.additions) if done.additions[key].any()]
    arrays += [array for frame in done.frames for array in frame.items()]
    arrays += _text_in_order(done.text).items()
    digests = [(name, array_digest(values)) for name, values in arrays if values.size]
    return digest_of((sorted(done.parts.items()), digests, bool(done.reason), done.state_digest))


def _text_in_order(blocks: Sequence[Block]) -> Block:
    """In a form that depends neither on when the calls arrived, nor on how their sites were numbered."""
    if not blocks:
        return {}
    calls = Calls.joined([Calls.of(block) for block in blocks]).sorted()
    sites = np.array([digest_of(tuple(site)) for site in calls.sites], "S")
    numbers = {f"text {name}": calls.columns[name].astype(np.int64) for name in (*ORDER, "size")}
    return numbers | {"text site": sites[calls.columns["site"]].view(np.uint8), "text words": calls.words}
