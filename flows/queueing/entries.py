"""The queue's entries, each a Prefect variable. They say what to run first, and nothing about how far it has come."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any
from uuid import UUID, uuid5

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import VariableCreate, VariableUpdate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from pydantic import TypeAdapter

from ...tasks.options import Settings, options_of
from ..server import all_pages

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class QueueEntry:
    """The fields' names are stored in Prefect, so they never change."""

    store: str
    priority: int
    queued: float  # When, in seconds since 1970. Among equal priorities, the earliest goes first.
    options: dict[str, Any] = field(default_factory=dict)
    changed: float = 0  # When it was last queued again, which has it tried at once.


def device_names(entry: QueueEntry) -> tuple[str, ...]:
    return Settings.of(options_of(entry.options)).devices


class LocalEntries:
    """Those of one call of `queue`, which runs them itself."""

    def __init__(self, entries: list[QueueEntry]) -> None:
        self._entries = entries

    def read(self) -> list[QueueEntry]:
        return self._entries

    def remove(self, store: str) -> None:
        self._entries = [entry for entry in self._entries if entry.store != store]


class StoredEntries:
    """Those of one deployment."""

    def __init__(self, client: SyncPrefectClient, deployment: UUID) -> None:
        self._client, self._deployment = client, deployment
        self._prefix = f"slicewise-queue-{deployment.hex[:8]}-"
        self._stamp: object = None
        self._entries: list[QueueEntry] = []

    def read(self) -> list[QueueEntry]:
        """In the queue's order. While nothing changes, this costs the same however many there are."""
        count = self._ask("count")
        stamp = count, count and self._ask("filter", sort="UPDATED_DESC", limit=1)
        if stamp != self._stamp:
            variables = all_pages(self._ask, what="filter", sort="NAME_ASC")
            found = {one["name"]: _entry(one) for one in variables}
            self._entries = sorted(filter(None, found.values()), key=lambda one: (-one.priority, one.queued))
            self._stamp = stamp
        return self._entries

    def put(self, entry: QueueEntry) -> None:
        name = self._name(entry.store)
        try:
            self._client.create_variable(VariableCreate(name=name, value=asdict(entry), tags=["slicewise"]))
        except ObjectAlreadyExists:
            self._client.update_variable(VariableUpdate(name=name, value=asdict(entry)))

    def remove(self, store: str) -> None:
        with suppress(ObjectNotFound):
            self._client.delete_variable_by_name(self._name(store))

    def _name(self, store: str) -> str:
        return self._prefix + uuid5(self._deployment, store).hex

    def _ask(self, what: str, **body: Any) -> Any:
        path: Any = f"/variables/{what}"
        ours = {"name": {"like_": self._prefix}}
        return self._client.request("POST", path, json={"variables": ours, **body}).json()


_ADAPTER = TypeAdapter(QueueEntry)


def _entry(variable: dict[str, Any]) -> QueueEntry | None:
    """Prefect's UI lets people edit a variable, and a slip there must not stop the rest."""
    try:
        entry = _ADAPTER.validate_python(variable["value"])
        device_names(entry)  # This checks all its options.
        return entry
    except (ValueError, TypeError, AttributeError) as error:
        log.warning("The Prefect variable %s is no entry of the queue: %s", variable["name"], error)
        return None
