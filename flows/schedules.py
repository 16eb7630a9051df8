"""Schedules that keep campaigns going. Each is an ordinary Prefect schedule on a deployment of `campaign`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import DeploymentSchedule, FlowRun, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Scheduled

from ..storage.commands import command
from ..storage.files.base import Address
from ..storage.store import Store
from ..tasks.errors import BadInput
from ..tasks.options import Duration, Options, Settings, storable
from ..tasks.planning.plan import make_plan
from ..tasks.planning.request import Request
from . import run_owners
from .prefect_internals import SCHEDULED_TAG, next_ticks
from .server import all_pages, answering_client
from .timetable import described, open_since, timetable

DEPLOYMENT = f"{run_owners.FLOW}/default"
SHOWN_TICKS = 3
QUEUE = "<queue>"  # In place of a store, this makes a run of a deployment the runner of its queue.


@dataclass(frozen=True)
class Listed:
    store: str
    when: str
    options: dict[str, Any]
    held: str  # Why Prefect makes no ticks, if it makes none.
    ticks: list[datetime]  # The next few.


def schedule(
    store: str | os.PathLike[str],
    *,
    every: Duration | None = None,
    cron: str | None = None,
    timezone: str | None = None,
    workload: str | None = None,
    deployment: str = DEPLOYMENT,
    **options: Any,
) -> None:
    """Resume a campaign at each tick, unless it is running, paused, failed or done. This replaces its schedule.

    Args:
        store: The campaign, which must exist.
        every: The time between ticks, by default 10 minutes.
        cron: When the ticks are, instead. With a `duration` of 8h, "0 22 * * *" gives nights.
        timezone: That of `cron`, such as Europe/Berlin. By default this machine's.
        workload: Where the workload is, if not where it last was.
        deployment: The deployment that runs it.
        options: As for `campaign`.
    """
    when, chosen = timetable(every, cron, timezone), Options(**options)
    Settings.of(chosen)  # Refuse a bad option now, and not at each tick.
    if chosen.accept_code:
        raise BadInput(
            "A schedule would accept every later edit too. Run `slicewise resume --accept-code` once."
        )
    # Its ticks would pass over an edit, so this does too. A workload that is named must be the campaign's.
    path = Store(store).require().path
    request = Request(workload, path, options=chosen, keeps_params=True, is_scheduled=not workload)
    plan = make_plan(request, will_write=True)
    if plan.store.read().finished:
        raise BadInput(f"{plan.store.path} is done, so there is nothing to schedule.")
    parameters = {"store": str(plan.store.path), "workload": plan.location.reference if workload else None}
    defaults = vars(Options())
    parameters |= storable({name: value for name, value in options.items() if value != defaults[name]})
    slug = str(uuid5(NAMESPACE_URL, str(plan.store.path)))[:8]
    wanted = DeploymentScheduleCreate(
        schedule=when,
        parameters=parameters,
        slug=f"{''.join(c if c.isascii() and c.isalnum() else '-' for c in plan.store.name.lower())}-{slug}",
    )
    with connected(deployment, "A schedule") as (client, found):
        remove(client, found.id, plan.store.path)
        catch_up(client, found.id, client.create_deployment_schedules(found.id, [wanted]))


def unschedule(store: str | os.PathLike[str], *, deployment: str = DEPLOYMENT) -> None:
    """Remove a campaign's schedule. A run that is under way goes on."""
    opened = Store(store)
    with connected(deployment, "A schedule") as (client, found):
        if not remove(client, found.id, opened.path):
            raise BadInput(
                f"{opened.path} has no schedule on {deployment}. See: {list_command('schedule', deployment)}"
            )


def list_schedules(deployment: str = DEPLOYMENT) -> list[Listed]:
    with connected(deployment, "A schedule") as (client, found):
        every = client.read_deployment_schedules(found.id)
    listed = []
    for one in every:
        options = dict(one.parameters or {})
        held = "the deployment is paused" if found.paused else "" if one.active else "inactive"
        ticks = [] if held else next_ticks(one.schedule, datetime.now(UTC), SHOWN_TICKS)
        listed.append(Listed(options.pop("store", ""), described(one.schedule), options, held, ticks))
    return [one for one in listed if one.store != QUEUE]


def list_command(name: str, deployment: str) -> str:
    return command(name, "--list", *([] if deployment == DEPLOYMENT else ["--deployment", deployment]))


def find(client: SyncPrefectClient, deployment_id: UUID, store: Address) -> list[DeploymentSchedule]:
    every = client.read_deployment_schedules(deployment_id)
    return [one for one in every if (one.parameters or {}).get("store") == str(store)]


def due_runs(client: SyncPrefectClient, deployment_id: UUID) -> list[FlowRun]:
    """The latest first, since of a backlog of ticks that has the most time left."""
    due = {
        "deployment_id": {"any_": [deployment_id]},
        "state": {"type": {"any_": [StateType.SCHEDULED]}},
        "next_scheduled_start_time": {"before_": datetime.now(UTC)},
    }
    runs = all_pages(client.read_flow_runs, flow_run_filter=FlowRunFilter.model_validate(due))
    return sorted(runs, key=lambda run: run.next_scheduled_start_time or 0, reverse=True)


def remove(client: SyncPrefectClient, deployment_id: UUID | None, store: Address) -> bool:
    """With a schedule, Prefect deletes the waiting ticks of all the others too. So this makes those again."""
    assert deployment_id
    if not (found := find(client, deployment_id, store)):
        return False
    began, seen = datetime.now(UTC), set[object]()
    for run in filter(run_owners.is_tick, due_runs(client, deployment_id)):
        if (owner := run.parameters.get("store")) == str(store):
            with suppress(ObjectNotFound):  # Prefect would leave one that was repeated.
                client.delete_flow_run(run.id)
        elif run.auto_scheduled and owner not in seen:
            seen.add(owner)
            _repeat_tick(client, deployment_id, run.parameters, run.expected_start_time)
    for one in found:
        with suppress(ObjectNotFound):  # Another run got there first.
            client.delete_deployment_schedule(deployment_id, one.id)
    if not client.read_deployment(deployment_id).paused:
        _plan_ticks(client, deployment_id, began)
    return True


def catch_up(client: SyncPrefectClient, deployment_id: UUID, schedules: list[DeploymentSchedule]) -> None:
    """Repeat the latest tick of each if its time is not up, so that a reboot at 23:00 does not cost the night."""
    if client.read_deployment(deployment_id).paused:
        return
    now = datetime.now(UTC)
    for one in schedules:
        if one.active and "store" in (parameters := one.parameters or {}):
            duration = Settings.of(Options(duration=parameters.get("duration"))).duration
            if due := open_since(one.schedule, now, duration):
                _repeat_tick(client, deployment_id, parameters, due)
    _plan_ticks(client, deployment_id, now)


def _repeat_tick(
    client: SyncPrefectClient, deployment_id: UUID, parameters: dict[str, Any], due: datetime | None
) -> None:
    client.create_flow_run_from_deployment(
        deployment_id, parameters=parameters, state=Scheduled(scheduled_time=due), tags=[SCHEDULED_TAG]
    )


def _plan_ticks(client: SyncPrefectClient, deployment_id: UUID, since: datetime) -> None:
    """Prefect's scheduler comes by only each minute, and would leave out a tick that falls before then."""
    path: Any = f"/deployments/{deployment_id}/schedule"
    client.request("POST", path, json={"start_time": since.isoformat()})


@contextmanager
def connected(
    name: str, what: str, retries: int = 5
) -> Iterator[tuple[SyncPrefectClient, DeploymentResponse]]:
    """A client, and the deployment of that name. `what` needs them."""
    name = f"{run_owners.FLOW}/{name.rpartition('/')[2]}"
    with answering_client(what, retries) as client:
        try:
            yield client, client.read_deployment_by_name(name)
        except ObjectNotFound:
            raise BadInput(
                f"Prefect at {client.api_url} has no deployment {name}. `slicewise serve` makes {DEPLOYMENT}."
            ) from None
