"""What a *tick*, a run that a schedule starts, does: resume the campaign, take it over, or nothing.

Prefect's concurrency limits cannot do this, since a run that died with its machine would keep its slot.
"""

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Completed

from ..storage.schema import claims
from ..storage.schema.head import Head
from ..storage.store import Store
from ..tasks import policy
from ..tasks.options import Options, Settings, span_text
from . import run_owners, schedules


@dataclass(frozen=True)
class Skip:
    reason: str


@dataclass(frozen=True)
class Go:
    seconds: float | None  # What is left of the tick's duration.
    take_over: bool = False


@dataclass(frozen=True)
class Holder:
    """A live process on this machine that runs the campaign, or is about to."""

    pid: int
    age: float
    scheduled: bool  # What a person started is never taken over.


def decide(head: Head, holders: Sequence[Holder], late: float, settings: Settings) -> Skip | Go:
    if head.finished:
        return Skip("The campaign is done.")
    if head.failure or head.paused:
        return Skip(
            f"The campaign {'has failed' if head.failure else 'is paused'}. `slicewise resume` goes on."
        )
    # From when the tick was due, so that a machine that was off all night does not compute all day.
    seconds = settings.duration and settings.duration - max(0, late)
    if seconds is not None and seconds < policy.SHORTEST_SLICE:
        return Skip(f"This tick is {span_text(late)} late, so its time is up.")
    for holder in holders:  # With two, a handover is under way already.
        if len(holders) > 1 or not holder.scheduled or holder.age < policy.handover_age(settings.slice):
            return Skip(f"The campaign is running, in process {holder.pid}.")
    return Go(seconds, take_over=bool(holders))


def judge(client: SyncPrefectClient, run: FlowRun) -> Skip | Go:
    """Decide on a tick, and end the schedule if the campaign is done."""
    store = Store(run.parameters["store"])
    head, now = store.read(), time.time()
    if head.finished:
        schedules.remove(client, run.deployment_id, store.path)
    here = [
        claim.owner for claim in claims.running(head, store.path) if claim.owner.host == socket.gethostname()
    ]
    holders = {owner.pid: Holder(owner.pid, now - owner.started, False) for owner in here}
    for other, owner in run_owners.on_this_machine(client):
        if other.id != run.id and owner.store == str(store.path) and claims.is_alive(owner):
            holders[owner.pid] = Holder(owner.pid, now - owner.started, run_owners.is_tick(other))
    late = now - run.expected_start_time.timestamp() if run.expected_start_time else 0
    times = {name: run.parameters[name] for name in ("slice", "duration") if name in run.parameters}
    return decide(head, list(holders.values()), late, Settings.of(Options(**times)))


def skipped(reason: str) -> State:
    return Completed(name="Skipped", message=reason)
