"""Which process is behind each flow run. Prefect alone cannot tell that a run died with its machine."""

import socket
from dataclasses import asdict, fields
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Crashed

from ..storage.schema import claims
from ..storage.schema.entries import Owner
from ..storage.store import Store
from .prefect_internals import SCHEDULED_TAG
from .server import all_pages

FLOW = "campaign"
QUEUED_TAG = "queued"
OF_CAMPAIGN = FlowFilter.model_validate({"name": {"any_": [FLOW]}})

_UNDER_WAY: Any = {"type": {"any_": [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]}}


def this_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run


def run_name(store: Store) -> str:
    """With its folder, since the stores of a study often share their names."""
    return f"{store.name} in {str(store.path)[: -len(store.name) - 1]}"


def is_tick(run: FlowRun) -> bool:
    return SCHEDULED_TAG in run.tags


def label(client: SyncPrefectClient, run: FlowRun, owner: Owner) -> None:
    client.update_flow_run_labels(
        run.id, {f"slicewise.{name}": value for name, value in asdict(owner).items()}
    )


def on_this_machine(client: SyncPrefectClient) -> list[tuple[FlowRun, Owner]]:
    """The runs that Prefect takes to be under way here."""
    found = all_pages(
        client.read_flow_runs, flow_filter=OF_CAMPAIGN, flow_run_filter=FlowRunFilter(state=_UNDER_WAY)
    )
    return [(run, _owner(run)) for run in found if run.labels.get("slicewise.host") == socket.gethostname()]


def mark_crashed_runs(client: SyncPrefectClient) -> None:
    for run, owner in on_this_machine(client):
        # It may have reported its end, and then exited, since the list was made.
        if claims.is_alive(owner) or not (state := client.read_flow_run(run.id).state) or state.is_final():
            continue
        message = f"Process {owner.pid} on {owner.host} ended without a word. Its last checkpoint is safe."
        of_run = FlowRunFilter.model_validate({"id": {"any_": [run.id]}})
        for task in all_pages(
            client.read_task_runs, flow_run_filter=of_run, task_run_filter=TaskRunFilter(state=_UNDER_WAY)
        ):
            client.set_task_run_state(task.id, Crashed(message=message), force=True)
        client.set_flow_run_state(
            run.id, (Cancelled if state.is_cancelling() else Crashed)(message=message), force=True
        )


def _owner(run: FlowRun) -> Owner:
    """A run of an earlier release lacks the later labels."""
    labels: dict[str, Any] = {
        field.name: run.labels.get(f"slicewise.{field.name}") for field in fields(Owner)
    }
    return Owner(**{name: value for name, value in labels.items() if value is not None})
