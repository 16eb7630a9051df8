"""The queue of a work pool's deployment. Its runner is a flow run of it, and a schedule keeps one going."""

import threading
import time
from datetime import timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.schedules import IntervalSchedule
from prefect.states import Completed

from ...storage.schema import claims
from ...storage.schema.entries import Owner
from .. import run_owners, scheduled_runs, schedules
from ..schedules import QUEUE
from .entries import StoredEntries
from .runner import QueueRunner

EVERY = timedelta(minutes=5)
RIVAL_SECONDS = 15
PARAMETERS = {"workload": None, "store": QUEUE}


def start_runner(client: SyncPrefectClient, deployment: UUID) -> None:
    _keep_scheduled(client, deployment)
    client.create_flow_run_from_deployment(deployment, parameters=PARAMETERS)


def run_runner(client: SyncPrefectClient, run: FlowRun, stop: threading.Event) -> State:
    """Until the queue is empty, which ends the schedule, unless this machine has a runner already."""
    assert run.deployment_id
    run_owners.label(client, run, ours := claims.this_process(QUEUE))
    run_owners.mark_crashed_runs(client)
    deadline = time.monotonic() + RIVAL_SECONDS
    while rivals := _rivals(client, run):
        # Of two that start together, the younger leaves. But one that had looked before the other came stays.
        oldest = min(rivals, key=lambda owner: (owner.started, owner.pid))
        if (
            (oldest.started, oldest.pid) < (ours.started, ours.pid)
            or time.monotonic() > deadline
            or stop.wait(1)
        ):
            return scheduled_runs.skipped(f"Process {oldest.pid} runs the queue on {oldest.host}.")
    entries = StoredEntries(client, run.deployment_id)
    while True:
        QueueRunner(client, entries).run(stop, until_empty=True)
        if stop.is_set():
            return Completed(name="Stopped", message="The next tick goes on with the queue.")
        schedules.remove(client, run.deployment_id, QUEUE)
        if not entries.read():
            return Completed(message="The queue is empty.")
        _keep_scheduled(client, run.deployment_id)  # A campaign came just now, and counted on the schedule.


def _rivals(client: SyncPrefectClient, run: FlowRun) -> list[Owner]:
    return [
        owner
        for other, owner in run_owners.on_this_machine(client)
        if other.id != run.id and other.deployment_id == run.deployment_id
        if owner.store == QUEUE and claims.is_alive(owner)
    ]


def _keep_scheduled(client: SyncPrefectClient, deployment: UUID) -> None:
    if not schedules.find(client, deployment, QUEUE):
        wanted = DeploymentScheduleCreate(
            schedule=IntervalSchedule(interval=EVERY), parameters=PARAMETERS, slug="slicewise-queue"
        )
        client.create_deployment_schedules(deployment, [wanted])
