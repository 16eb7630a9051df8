"""Starts the runs of `campaign/default` as they fall due, each in a process of its own, and runs its queue.

Prefect's own runner gives up when the API has been down for four minutes, and ends its flow runs as it
goes. It would also start a process for each tick, only to find that there is nothing to do.
"""

import logging
import threading
from concurrent.futures import wait
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.exceptions import ObjectNotFound
from prefect.states import Failed, Pending

from ...storage import Damaged
from ...storage.schema import claims
from ...storage.schema.entries import Owner
from ...storage.store import Store
from ...tasks.errors import REFUSALS
from ...tasks.process.child import Child
from ...tasks.process.threads import in_background
from .. import run_owners, scheduled_runs, schedules
from ..campaign_flow import campaign
from ..children import close_all, start_run
from ..queueing.entries import StoredEntries
from ..queueing.runner import QueueRunner
from ..reporting.events import report_stall
from ..server import impatient_client

log = logging.getLogger("slicewise")


class Dispatcher:
    def __init__(self, client: SyncPrefectClient) -> None:
        self._client, self._children = client, list[Child]()
        self._unlabelled: list[tuple[FlowRun, Owner]] = []
        self._deployment = self._register()
        run_owners.mark_crashed_runs(client)
        schedules.catch_up(client, self._deployment, client.read_deployment_schedules(self._deployment))
        self._closing = threading.Event()
        self._queue = in_background(self._run_queue)

    def poll(self) -> None:
        """If the API fails part of the way, the next call does the rest."""
        self._label()
        if ended := [child for child in self._children if child.process.poll() is not None]:
            run_owners.mark_crashed_runs(self._client)
            for child in ended:
                child.close()
                self._children.remove(child)
        # This call also tells Prefect that the deployment is served.
        if self._client.get_scheduled_flow_runs_for_deployments(
            [self._deployment], datetime.now(UTC), limit=1
        ):
            for run in schedules.due_runs(self._client, self._deployment):
                with suppress(ObjectNotFound):  # Removing a schedule deletes its ticks.
                    self._dispatch(run)

    def close(self) -> None:
        """Have each run checkpoint and end."""
        for child in self._children:
            child.send("stop")
        self._closing.set()
        close_all(self._children)
        wait([self._queue])

    def _run_queue(self) -> None:
        with impatient_client(retries=0) as client:
            QueueRunner(client, StoredEntries(client, self._deployment)).run(self._closing)

    def _register(self) -> UUID:
        ours: dict[str, Any] = {
            "version": version("slicewise"),
            "entrypoint": "slicewise.flows.campaign",
            "parameter_openapi_schema": campaign.parameters.model_dump_for_openapi(),
        }
        try:
            found = self._client.read_deployment_by_name(schedules.DEPLOYMENT)
        except ObjectNotFound:
            return self._client.create_deployment(
                self._client.create_flow(campaign),
                schedules.DEPLOYMENT.partition("/")[2],
                description="Runs or resumes a Slicewise campaign. Paths must be absolute.",
                parameters={"workload": None},
                **ours,
            )
        # Creating it again would drop its schedules.
        self._client.update_deployment(found.id, DeploymentUpdate(**ours))
        return found.id

    def _dispatch(self, run: FlowRun) -> None:
        store = None
        try:
            store = Store(run.parameters.get("store") or "")
            verdict = scheduled_runs.judge(self._client, run) if run_owners.is_tick(run) else None
        except (*REFUSALS, Damaged, OSError) as error:
            if store:
                report_stall(self._client, store, str(error))
            if isinstance(error, OSError) and run.parameters.get("duration"):
                return  # It stays due, since a bucket that is away for a minute should not cost a night.
            log.warning("A run could not start: %s", error)
            self._propose(run, Failed(message=str(error)))
            return
        self._client.set_flow_run_name(run.id, run_owners.run_name(store))
        if isinstance(verdict, scheduled_runs.Skip):
            self._propose(run, scheduled_runs.skipped(verdict.reason))
        elif self._propose(run, Pending()):  # Only one proposal wins, if another machine serves this too.
            child = start_run(run.id)
            self._children.append(child)
            self._unlabelled.append((run, claims.owner_of(child.process.pid, store.path)))
            self._label()

    def _label(self) -> None:
        """Before any other tick is judged, which would not see a run that has not joined its campaign yet."""
        while self._unlabelled:
            with suppress(ObjectNotFound):
                run_owners.label(self._client, *self._unlabelled[-1])
            self._unlabelled.pop()

    def _propose(self, run: FlowRun, state: State) -> bool:
        return self._client.set_flow_run_state(run.id, state).status == SetStateStatus.ACCEPT
