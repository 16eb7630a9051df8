"""The events that Slicewise sends to Prefect."""

import uuid
from contextlib import suppress
from typing import Any

import httpx
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import FlowRunContext
from prefect.events import Event

from ...storage.files.notes import StallNote
from ...storage.reader import head_if_readable, stall_of, status_of
from ...storage.schema.head import Head
from ...storage.store import Store
from ...tasks.stalls import record_stall
from ..run_owners import run_name

DONE, FAILED = "slicewise.campaign.done", "slicewise.campaign.failed"
STALLED, RECOVERED = "slicewise.campaign.stalled", "slicewise.campaign.recovered"
SET_ASIDE, EMPTIED, TEST = "slicewise.device.set-aside", "slicewise.queue.emptied", "slicewise.notify.test"
PAYLOAD = ("store", "message", "device", "done", "total")


def send_event(client: SyncPrefectClient, kind: str, about: str, occasion: object, **payload: str) -> None:
    """Raises `httpx.HTTPError` unless Prefect has it, which `emit_event` would not tell.

    Several processes may see one `occasion`. They then agree on the event's id, by which Prefect drops repeats.
    """
    resource = uuid.uuid5(uuid.NAMESPACE_URL, ascii(about))
    context = FlowRunContext.get()
    runs = [context.flow_run.id] if context and context.flow_run else []
    event = {
        "id": uuid.uuid5(resource, f"{kind} {occasion}"),
        "event": kind,
        "resource": {
            "prefect.resource.id": f"{kind.rpartition('.')[0]}.{resource}",
            "prefect.resource.name": about,
        },
        "related": [
            {"prefect.resource.id": f"prefect.flow-run.{run}", "prefect.resource.role": "flow-run"}
            for run in runs
        ],
        "payload": dict.fromkeys(PAYLOAD, "") | payload,
    }
    path: Any = "/events"
    client.request("POST", path, json=[Event.model_validate(event).model_dump(mode="json")])


def send_campaign_event(
    client: SyncPrefectClient,
    kind: str,
    store: Store,
    head: Head | None,
    when: float | None,
    message: str,
    device: str = "",
) -> None:
    status = head and status_of(store, head)
    # As text, since a browser would round them.
    done, total = (str(status.done), str(status.total)) if status else ("", "")
    about = {"store": str(store.path), "message": message, "device": device, "done": done, "total": total}
    send_event(client, kind, run_name(store), (when, device), **about)


def report_stall(client: SyncPrefectClient, store: Store, cause: str) -> None:
    """For a run that could not start or go on. If Prefect is away, the next try tells it."""
    record_stall(store, cause)
    with suppress(httpx.HTTPError, OSError):
        announce_stall(client, store)


def announce_stall(client: SyncPrefectClient, store: Store) -> None:
    """Tell of its beginning or its end, once, however many runs meet it."""
    head, announced = head_if_readable(store), StallNote(store.path).announced
    stall = stall_of(store, head)
    if stall and not announced.exists():
        send_campaign_event(
            client, STALLED, store, head, stall.since, f"The campaign has stalled. {stall.cause}"
        )
        announced.parent.mkdir(0o700, parents=True, exist_ok=True)
        announced.touch()
    elif head and not stall and announced.exists():
        send_campaign_event(
            client, RECOVERED, store, head, announced.stat().st_mtime, "The campaign goes on."
        )
        announced.unlink(missing_ok=True)
