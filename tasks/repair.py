"""Mends what `verify` finds, computing what is damaged again."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

from ..kernels.errors import ItemError
from ..kernels.scratch import scratch_folder
from ..storage import Damaged, origin, read_results, verify
from ..storage.arrays import frames
from ..storage.arrays.frame_files import FrameFiles
from ..storage.arrays.table import CHUNK_ROWS, Block
from ..storage.schema import claims
from ..storage.schema.entries import LONG_WORK
from ..storage.schema.head import Head
from ..storage.schema.spans import Span
from ..storage.store import Store
from .context import RunContext
from .devices import selection
from .devices.limits import ResourceLimits
from .errors import CampaignFailed, Fault
from .loop.session import Session
from .options import Settings
from .planning.plan import make_plan
from .planning.request import Request
from .replay.span import replay
from .workers.manager import WorkerManager

REPAIR_LAUNCH = 0.005  # Short enough for any GPU, whatever limits the campaign has met.


def repair(request: Request, found: list[Damaged]) -> list[Damaged]:
    """Returns the damage that is left. The workload is loaded only if records must be computed."""
    store, request = Store(request.store), replace(request, is_replay=True)
    store.check_writable()
    if running := claims.running(store.read(), store.path):
        raise claims.busy(running[0], "Stop that process before repairing the store.")
    damaged = {damage.key for damage in found}
    is_cpus = all(kind.startswith("cpu") for kind in store.read().kinds)
    if is_cpus and Settings.of(request.options).devices == ("auto",):  # A GPU would give other floats.
        request = replace(request, options=replace(request.options, device="cpu"))
    with suppress(Damaged):  # An input is lost too, so nothing can be computed. Both are reported below.
        is_piecewise = store.read().manifest.has_independent_items
        (_repair_from_marks if is_piecewise else _repair_from_the_start)(request, store, damaged)
    left = verify.find_damage(store)
    if mended := sorted(damaged - {damage.key for damage in left}):
        store.update(lambda head: head.noting("repair", f"Repaired {', '.join(mended)}."))
        store.publish()
    return left


def _repair_from_the_start(request: Request, store: Store, damaged: set[str]) -> None:
    """State is computed again from the checkpoint before, but old records and frames only from the start."""
    head = store.read()
    beside = store.path.parent if isinstance(store.path, Path) else None  # The temporary folder may be small.
    with scratch_folder("slicewise-replay-", beside) as folder:
        scratch = Store(folder)
        computed = damaged.difference(*store.derived(head))
        if lost := [key for key in computed if key.startswith(("records/", "frames/"))]:
            _run_afresh(request, scratch, head, lost)
        verify.mend(store, damaged, lambda span: read_results(folder).records.blocks())
        if any(key.startswith("frames/") for key in lost):
            frames.mend(store.files, head, damaged, scratch.files)
    if head.finished and not store.read().finished:
        with Session(request) as session:
            session.run()


def _run_afresh(request: Request, scratch: Store, head: Head, lost: list[str]) -> None:
    """Run the campaign afresh, or a fork from its origin, until it has written all of `lost`."""
    rows = frame_count = 0
    for key in lost:
        number = int(key.rpartition("/")[2].split(".")[1]) + 1 if "/c." in key else math.inf
        if key.startswith("records/"):
            rows = max(rows, min(head.table.rows, number * CHUNK_ROWS))
        else:
            batch_size = FrameFiles(head, key.split("/")[1]).batch_size
            frame_count = max(frame_count, min(frames.count(head), number * batch_size))

    def stop_if_far_enough(checkpoint: object) -> None:
        if (now := scratch.read()).table.rows >= rows and frames.count(now) >= frame_count:
            session.stop()

    plan = make_plan(request)
    # It has the campaign's first format and layout, which a new one would not.
    first = replace(plan.first_head(), batches_frames=head.batches_frames)
    if head.manifest.origin:
        first = origin.begun_from(plan.store.files, origin.saves_of(head), scratch.files, first)
    replace(plan, store=scratch).create_store(first)
    afresh = Request(
        plan.location,
        scratch.path,
        plan.bound.given_params,
        plan.bound.given_inputs,
        options=request.options,
        is_replay=True,
    )
    with Session(afresh, stop_if_far_enough) as session:
        session.run()


def _repair_from_marks(request: Request, store: Store, damaged: set[str]) -> None:
    @cache
    def workers() -> WorkerManager:
        settings = Settings.of(request.options)
        limits = ResourceLimits(launch=settings.limits.get("launch", REPAIR_LAUNCH))
        plan = make_plan(request)
        (device, *_), _ = selection.for_run(settings, needs_gpu=plan.bound.needs_gpu)
        has_long_work = LONG_WORK in store.read().event_counts
        return WorkerManager(RunContext(plan, settings, limits=limits, has_long_work=has_long_work), device)

    def recompute(span: Span) -> Iterator[Block]:
        edges = span.start, *(cut for cut in store.read().cuts if span.start < cut < span.stop), span.stop
        slices = (done for piece in pairwise(edges) for done in replay(workers(), range(*piece), seconds=0.1))
        return (block for done in slices for block in done.records)

    try:
        verify.mend(store, damaged, recompute)
    except ItemError as error:
        raise CampaignFailed(f"The records could not be computed again: an item {error.reason}") from None
    except Fault as fault:
        raise CampaignFailed(f"The records could not be computed again: {fault}.") from None
    finally:
        if workers.cache_info().currsize:
            workers().close()
