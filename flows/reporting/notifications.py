"""Has Prefect tell the user of Slicewise's events, through one automation and one block."""

import logging
import socket
import time
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit
from uuid import UUID

from apprise import Apprise
from prefect.blocks.notifications import SlackWebhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.events.schemas.automations import AutomationCore
from pydantic import SecretStr

from ...tasks.errors import BadInput
from ..server import answering_client
from . import events

NAME = "slicewise-notify"
TEST_SECONDS = 90
TRIGGER = {
    "type": "event",
    # A device is set aside again at each try. If its campaign cannot do without it, that is one stall.
    "expect": ["slicewise.campaign.*", events.EMPTIED, events.TEST],
    "posture": "Reactive",
    "threshold": 1,
    "within": timedelta(0),
}
MESSAGE = {
    "type": "send-notification",
    "subject": "Slicewise: {{ event.resource.name }}: {{ event.event.split('.')[-1] }}",
    "body": "{{ event.resource.name }}: {{ event.payload.message }}",
}


def notify(address: str) -> None:
    """Raises `OSError` unless the server has delivered a test message. Only then does it replace an earlier address."""
    # Despite its name, this block takes any address of Apprise's. Prefect's general webhook would log the secret.
    block = SlackWebhook(url=SecretStr(apprise_address(address)))
    with answering_client("A notification") as client:
        earlier = None
        with suppress(ValueError):  # There is none.
            earlier = SlackWebhook.load(NAME)
        action = {**MESSAGE, "block_document_id": block.save(NAME, overwrite=True)}
        wanted = AutomationCore.model_validate({"name": NAME, "trigger": TRIGGER, "actions": [action]})
        _remove_automation(client)
        try:
            _test(client, client.create_automation(wanted))
        except BaseException:  # Ctrl-C too.
            if isinstance(earlier, SlackWebhook):
                earlier.save(NAME, overwrite=True)
            raise


def stop_notifying() -> None:
    with answering_client("A notification") as client:
        was_set = _remove_automation(client)
        with suppress(ValueError):  # There is none.
            SlackWebhook.delete(NAME)
    if not was_set:
        raise BadInput("No notifications are set up.")


def apprise_address(address: str) -> str:
    """A webhook that Apprise does not know by its address is sent JSON. No message may quote the address."""
    logging.getLogger("apprise").disabled = True
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and not Apprise.instantiate(address):
            query = [(f"-{name}", value) for name, value in parse_qsl(parts.query, keep_blank_values=True)]
            options = urlencode([*query, (":message", "text")], safe=":", quote_via=quote)
            address = f"{parts.scheme.replace('http', 'json')}://{parts.netloc}{parts.path}?{options}"
        elif parts.scheme in ("mailto", "mailtos"):  # Else a cause that quotes code would be read as HTML.
            address += f"{'&' if parts.query else '?'}format=text"
        if len(address.split()) == 1 and Apprise.instantiate(address):
            return address
    raise BadInput(
        "That address cannot be used. Give a webhook's https://..., or "
        "mailtos://USER:PASSWORD@SMTP-HOST?from=YOU&to=YOU. In a password, write @ as %40 and / as %2F."
    )


def _remove_automation(client: SyncPrefectClient) -> bool:
    found = client.read_automations_by_name(NAME)
    for automation in found:
        client.delete_automation(automation.id)
    return bool(found)


def _test(client: SyncPrefectClient, automation: UUID) -> None:
    """By the way that every message takes. It is the server that must reach the address."""
    outcomes = {
        "event": {"name": ["prefect.automation.action.executed", "prefect.automation.action.failed"]},
        "resource": {"id": [f"prefect.automation.{automation}"]},
    }
    time.sleep(2)  # The server loads a new automation in the background.
    message = "This is a test. You will be told when a campaign stalls, goes on, fails or is done."
    events.send_event(client, events.TEST, socket.gethostname(), automation, message=message)
    path: Any = "/events/filter"
    for _ in range(TEST_SECONDS):
        time.sleep(1)
        for outcome in client.request("POST", path, json={"filter": outcomes}).json()["events"]:
            if outcome["event"].endswith("executed"):
                return
            why = outcome["payload"].get("notification_log") or outcome["payload"].get("reason", "")
            raise OSError(
                f"The test message was not delivered: {why.strip()} Check the address, and give it again."
            )
    raise OSError(
        f"Prefect has not sent the test message within {TEST_SECONDS} s. See the automation {NAME} in its UI."
    )
