"""Bounds what the server of `slicewise serve` keeps of campaigns. Their stores hold all that matters.

Prefect deletes old events itself, and this keeps runs and slices for just as long. Its vacuum for runs does not serve:
that would delete the user's other flows too, and never the old slices of a run that lasts for weeks.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from ..run_owners import OF_CAMPAIGN
from ..server import all_pages, impatient_client

_ENDED = {"type": {"any_": list(TERMINAL_STATES)}}

log = logging.getLogger("slicewise")


def keep_pruning(stop: threading.Event) -> None:
    settings = get_current_settings().server
    with impatient_client() as client:
        while not stop.is_set():
            try:
                for delete in _deletions(client, datetime.now(UTC) - settings.events.retention_period):
                    if stop.is_set():
                        return
                    with suppress(ObjectNotFound):
                        delete()
            except httpx.HTTPError:  # The next round catches up.
                log.debug("Old runs were not deleted.", exc_info=True)
            stop.wait(settings.services.db_vacuum.loop_seconds)


def _deletions(client: SyncPrefectClient, before: datetime) -> Iterator[Callable[[], object]]:
    """Prefect deletes a run's tasks and logs with it, but not its artifacts."""
    old = FlowRunFilter.model_validate({"state": _ENDED, "end_time": {"before_": before}})
    for run in all_pages(client.read_flow_runs, flow_filter=OF_CAMPAIGN, flow_run_filter=old):
        if "store" in run.parameters:  # Else it is of a flow of the user's with the same name.
            of_run = FlowRunFilter.model_validate({"id": {"any_": [run.id]}})
            for artifact in client.read_artifacts(flow_run_filter=of_run):
                yield partial(client.delete_artifact, artifact.id)
            yield partial(client.delete_flow_run, run.id)
    slices = TaskRunFilter.model_validate(
        {"name": {"like_": "slice % on "}, "state": _ENDED, "start_time": {"before_": before}}
    )
    while tasks := client.read_task_runs(flow_filter=OF_CAMPAIGN, task_run_filter=slices):
        yield from (partial(client.delete_task_run, task.id) for task in tasks)
