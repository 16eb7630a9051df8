"""Adding campaigns to a queue, removing them and listing them."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Any

import httpx
from prefect.client.schemas.objects import DeploymentStatus

from ...storage import Damaged, StoreError, find_stores, read_status
from ...storage.reader import stall_of
from ...storage.store import Store
from ...storage.studies import Place, as_list
from ...tasks.devices import selection
from ...tasks.errors import BadInput, CampaignFailed
from ...tasks.options import Settings, options_of, storable
from ...tasks.planning.plan import make_plan
from ...tasks.planning.request import Request
from ...tasks.process.threads import in_background
from ..schedules import DEPLOYMENT, connected, list_command
from ..server import impatient_client, prefect_server
from . import pool
from .entries import LocalEntries, QueueEntry, StoredEntries
from .runner import QueueRunner

MOST_PRIORITY, MOST_ENTRIES = 10**9, 10_000

Stores = Place | Iterable[Place]

log = logging.getLogger("slicewise")


def queue(
    stores: Stores,
    *,
    priority: int | None = None,
    wait: bool = False,
    deployment: str = DEPLOYMENT,
    **options: Any,
) -> None:
    """Have each device take one of these campaigns at a time, the highest priority first, until all are done.

    Args:
        stores: The campaigns, or folders of them. One that is done is passed over, and one that has failed is
            tried again. One that is queued already keeps its place, and whatever is not given again.
        priority: By default 0. A higher one takes a device over at a checkpoint.
        wait: Return only when all have ended or stalled, and raise `CampaignFailed` unless they are done. If
            nothing serves the deployment, this process runs them.
        deployment: The deployment that runs them.
        options: As for `campaign`. Each campaign takes one of the devices that `device` names.
    """
    check_options(priority, options)
    paths = [path for store in find_stores(stores) if (path := checked(store, options))]
    if paths:
        enqueue(paths, priority, wait, deployment, options)


def unqueue(stores: Stores, *, deployment: str = DEPLOYMENT) -> None:
    """Take campaigns, or all those under a folder, out of the queue. One that is running stops at a checkpoint."""
    with connected(deployment, "A queue") as (client, found):
        entries, strangers = StoredEntries(client, found.id), []
        queued = [entry.store for entry in entries.read()]
        for path in (str(Store(place).path) for place in as_list(stores)):
            named = [store for store in queued if f"{store}/".startswith((f"{path}/", f"{path}{os.sep}"))]
            strangers += [] if named else [path]
            for store in named:
                entries.remove(store)
    if strangers:
        raise BadInput(
            f"Not in the queue of {deployment}: {', '.join(strangers)}. See: {list_command('queue', deployment)}"
        )


def list_queue(*, deployment: str = DEPLOYMENT) -> list[QueueEntry]:
    """The entries in their order, each with its `store`, `priority`, `options` and the time when it was `queued`."""
    with connected(
        deployment, "`queue --wait` alone keeps no list, and `slicewise status` shows its campaigns. A list"
    ) as (client, found):
        return StoredEntries(client, found.id).read()


def check_options(priority: int | None, options: dict[str, Any]) -> None:
    chosen = options_of(options)
    Settings.of(chosen)
    if priority is not None and not (isinstance(priority, Integral) and abs(priority) <= MOST_PRIORITY):
        raise BadInput(
            f"--priority {priority}: write an integer from {-MOST_PRIORITY:,} to {MOST_PRIORITY:,}."
        )
    if chosen.accept_code:
        raise BadInput(
            "A queue would accept every later edit too. Use `slicewise create --accept-code` once."
        )
    if chosen.duration is not None:
        raise BadInput(
            "A queued campaign runs until it ends. For some hours a day, use `slicewise schedule`."
        )


def checked(store: str, options: dict[str, Any]) -> str | None:
    """Its absolute address, unless it is done. Raises now what would keep it from starting days later."""
    if read_status(store).state == "done":
        return None
    request = Request(None, store, options=options_of(options), is_scheduled=True)
    return str(make_plan(request, will_write=True).store.path)


def enqueue(
    paths: Sequence[str], priority: int | None, wait: bool, deployment: str, options: dict[str, Any]
) -> int:
    """Returns how many campaigns the queue then held."""
    options, now = storable(options), time.time()
    wanted = [QueueEntry(path, int(priority or 0), now + n * 1e-5, options) for n, path in enumerate(paths)]
    if wait and deployment == DEPLOYMENT and not _is_served():
        _run_here(wanted)
        return len(wanted)
    with connected(deployment, "A queue") as (client, found):
        entries = StoredEntries(client, found.id)
        before = {entry.store: entry for entry in entries.read()}
        if (count := len(before.keys() | set(paths))) > MOST_ENTRIES:
            raise BadInput(f"A queue holds up to {MOST_ENTRIES:,} campaigns.")
        for entry in wanted:
            if old := before.get(entry.store):
                kept = old.priority if priority is None else entry.priority
                entry = replace(old, priority=kept, options=old.options | options, changed=now)
            _retry_if_failed(entry.store)
            entries.put(entry)
        if found.work_pool_name:
            pool.start_runner(client, found.id)
        if wait:
            _await(paths, now, lambda store: _is_listed(entries, store))
    return count


def _retry_if_failed(store: str) -> None:
    """To queue a campaign is to ask for it to be run, which as for any run clears its failure."""
    if (opened := Store(store)).read().failure:
        opened.update(lambda head: replace(head, failure=None, horizon=0))
        opened.publish()


def _is_served() -> bool:
    with suppress(BadInput), connected(DEPLOYMENT, "A queue", retries=0) as (_, found):
        return bool(found.work_pool_name) or found.status == DeploymentStatus.READY
    return False


def _is_listed(entries: StoredEntries, store: str) -> bool:
    with suppress(httpx.HTTPError):
        return any(entry.store == store for entry in entries.read())
    return True


def _run_here(entries: list[QueueEntry]) -> None:
    """The stores are all its memory, so after a kill the same call goes on."""
    # Refuse a missing device now, since no other machine will have it.
    selection.for_run(Settings.of(options_of(entries[0].options)))
    for entry in entries:
        _retry_if_failed(entry.store)
    began, stop = time.time(), threading.Event()
    log.info("Starting Prefect, and compiling the first campaign.")
    with prefect_server(), impatient_client() as client:
        running = in_background(lambda: QueueRunner(client, LocalEntries(entries)).run(stop))
        try:
            _await([entry.store for entry in entries], began, lambda store: not running.done())
        finally:
            stop.set()
            running.result()


def _await(stores: Sequence[str], since: float, is_queued: Callable[[str], bool]) -> None:
    waiting = list(stores)
    while any(map(is_queued, waiting)):
        for store in waiting:
            while not _ending(store, since) and is_queued(store):
                time.sleep(1)
        # One that had stalled may have gone on.
        waiting = [store for store in stores if not _ending(store, since)]
    endings = {store: _ending(store, since) or "was taken out of the queue." for store in stores}
    unfinished = [f"{store} {ending}" for store, ending in endings.items() if ending != "done"]
    if unfinished:
        raise CampaignFailed(
            "\n".join([f"{len(unfinished):,} of {len(stores):,} campaigns are not done:", *unfinished])
        )


def _ending(store: str, since: float) -> str:
    """Empty while it is still to come."""
    try:
        status = read_status(store)
    except OSError:
        stall = stall_of(Store(store), None)
        return f"has stalled. {stall.cause}" if stall and stall.tried >= since else ""
    except (StoreError, Damaged) as error:
        return f"cannot be read. {error}"
    if status.stall and status.stall.tried >= since:
        return f"has stalled. {status.stall.cause}"
    endings = {"done": "done", "paused": "is paused.", "failed": f"has failed. {status.failure}"}
    return endings.get(status.state, "")
