"""Schedules that keep campaigns going. Each is an ordinary Prefect schedule on a deployment of `campaign`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound
from prefect.states import Scheduled

from ..storage.commands import command
from ..storage.files.base import Address
from ..storage.store import Store
from ..tasks.errors import BadInput
from ..tasks.options import OPTIONS, Duration, Options, Settings
from ..tasks.planning.plan import make_plan
from ..tasks.planning.request import Request
from ..tasks.planning.timetable import Timetable
from . import run_owners
from .prefect_internals import SCHEDULED_TAG
from .server import impatient_client, known_server

DEPLOYMENT = f"{run_owners.FLOW}/default"
QUEUE = "<queue>"  # In place of a store, this makes a run of a deployment the runner of its queue.


@dataclass(frozen=True)
class Listed:
    store: str
    when: str
    options: dict[str, Any]
    active: bool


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
    timetable, chosen = Timetable.of(every, cron, timezone), Options(**options)
    Settings.of(chosen)  # Refuse a bad option now, and not at each tick.
    if chosen.accept_code:
        raise BadInput(
            "A schedule would accept every later edit too. Run `slicewise resume --accept-code` once."
        )
    plan = make_plan(
        Request(workload, Store(store).require().path, options=chosen, keeps_params=True), will_write=True
    )
    if plan.store.read().finished:
        raise BadInput(f"{plan.store.path} is done, so there is nothing to schedule.")
    parameters = {"store": str(plan.store.path), "workload": plan.location.reference if workload else None}
    for field in OPTIONS:
        if (value := getattr(chosen, field.name)) != field.default:
            parameters[field.name] = value.total_seconds() if isinstance(value, timedelta) else value
    slug = str(uuid5(NAMESPACE_URL, str(plan.store.path)))[:8]
    wanted = DeploymentScheduleCreate(
        schedule=_to_prefect(timetable),
        parameters=parameters,
        slug=f"{''.join(c if c.isascii() and c.isalnum() else '-' for c in plan.store.name.lower())}-{slug}",
    )
    with connected(deployment, "A schedule") as (client, found):
        remove(client, found.id, plan.store.path)
        (created,) = client.create_deployment_schedules(found.id, [wanted])
        catch_up(client, found.id, created)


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
        options, timetable = dict(one.parameters or {}), _from_prefect(one)
        listed.append(Listed(options.pop("store", ""), str(timetable or one.schedule), options, one.active))
    return [one for one in listed if one.store != QUEUE]


def list_command(name: str, deployment: str) -> str:
    return command(name, "--list", *([] if deployment == DEPLOYMENT else ["--deployment", deployment]))


def find(client: SyncPrefectClient, deployment_id: UUID, store: Address) -> list[DeploymentSchedule]:
    every = client.read_deployment_schedules(deployment_id)
    return [one for one in every if (one.parameters or {}).get("store") == str(store)]


def remove(client: SyncPrefectClient, deployment_id: UUID | None, store: Address) -> bool:
    assert deployment_id
    found = find(client, deployment_id, store)
    for one in found:
        with suppress(ObjectNotFound):  # Another run got there first.
            client.delete_deployment_schedule(deployment_id, one.id)
    return bool(found)


def catch_up(client: SyncPrefectClient, deployment_id: UUID, one: DeploymentSchedule) -> None:
    """Repeat the latest tick if its time is not up, so that a reboot at 23:00 does not cost the night."""
    timetable, parameters = _from_prefect(one), one.parameters or {}
    if not (timetable and one.active and "store" in parameters):
        return
    duration = Settings.of(Options(duration=parameters.get("duration"))).duration
    if due := timetable.open_since(datetime.now(UTC), duration):
        client.create_flow_run_from_deployment(
            deployment_id,
            parameters=parameters,
            state=Scheduled(scheduled_time=due),
            tags=[SCHEDULED_TAG],
        )


@contextmanager
def connected(
    name: str, what: str, retries: int = 5
) -> Iterator[tuple[SyncPrefectClient, DeploymentResponse]]:
    """A client, and the deployment of that name. `what` needs them."""
    name = f"{run_owners.FLOW}/{name.rpartition('/')[2]}"
    with known_server() as url:
        if not url:
            raise BadInput(f"{what} needs a Prefect server. Start `slicewise serve`, or set PREFECT_API_URL.")
        try:
            with impatient_client(retries) as client:
                yield client, client.read_deployment_by_name(name)
        except ObjectNotFound:
            raise BadInput(
                f"Prefect at {url} has no deployment {name}. `slicewise serve` makes {DEPLOYMENT}."
            ) from None
        except httpx.HTTPError as error:
            raise BadInput(
                f"Prefect at {url} does not answer ({error}). Is `slicewise serve` running?"
            ) from None


def _to_prefect(timetable: Timetable) -> CronSchedule | IntervalSchedule:
    if timetable.cron:
        return CronSchedule(cron=timetable.cron, timezone=timetable.timezone)
    return IntervalSchedule(
        interval=timedelta(seconds=timetable.every), anchor_date=timetable.anchor, timezone="UTC"
    )


def _from_prefect(one: DeploymentSchedule) -> Timetable | None:
    match one.schedule:
        case CronSchedule(cron=cron, timezone=timezone):
            return Timetable(cron=cron, timezone=timezone or "UTC")
        case IntervalSchedule(interval=interval, anchor_date=anchor):
            return Timetable(every=interval.total_seconds(), anchor=anchor)
    return None
