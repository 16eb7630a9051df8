"""Tells Prefect how a campaign is going, and listens for a cancellation.

It has a thread of its own and reads the store, so a slow or absent API never reaches the devices.
"""

import contextvars
import json
import logging
import re
import threading
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.objects import FlowRun, State
from prefect.logging.handlers import APILogHandler
from prefect.states import Cancelled, Completed

from ...storage import Status, read_status
from ...storage.arrays.zarr_metadata import jsonable
from ...storage.pausing import set_paused
from ...storage.reader import stall_of, status_of
from ...storage.schema import claims
from ...storage.schema.entries import Finding
from ...storage.schema.head import Head
from ...tasks.errors import Stopped
from ...tasks.loop.progress import bar_share, count_text, launch_text
from ...tasks.loop.session import Session
from ...tasks.loop.slice_task import run_as_task
from .. import run_owners
from ..prefect_internals import without_tags
from ..server import impatient_client, is_private
from . import events

POLL_SECONDS = 2
FINAL_REPORT_SECONDS = 20
LONGEST_FIGURE, LONGEST_NAME = 200, 100
EVENTS = {"failed": events.FAILED, "set aside": events.SET_ASIDE}  # By their kind in the history.

log = logging.getLogger("slicewise")
_reporter: contextvars.ContextVar["Reporter | None"] = contextvars.ContextVar("reporter", default=None)


def run_reported(session: Session, parent: FlowRun | None = None) -> State:
    """The body of every flow run, however it was started: run the session, with each slice as a task.

    Cancelling `parent`, the run of the user's own flow, cancels this one too.
    """
    store = session.plan.store
    if session.finish_if_done():
        return Completed(message="The campaign was done already.", data=read_status(store.path))
    with Reporter(session, parent) as reporter, without_tags(), suppress(Stopped):
        session.run(run_as_task)
    return reporter.state_of(read_status(store.path) if store.exists() else None)


class Reporter:
    def __init__(self, session: Session, parent: FlowRun | None) -> None:
        self._session, self._store = session, session.plan.store
        self._run, self._parent = run_owners.this_run(), parent
        self._noted = _noted(session.head_before) if session.head_before else 0
        self._progress: uuid.UUID | None = None
        self._shown: object = None
        self._labelled = self._cancelled = False
        self._over = threading.Event()
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._report,), daemon=True
        )
        self._logs = APILogHandler()
        self._logs.addFilter(lambda record: _reporter.get() is self)  # Other threads may run other campaigns.

    def __enter__(self) -> Self:
        self._token = _reporter.set(self)
        log.addHandler(self._logs)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._over.set()
        self._thread.join(FINAL_REPORT_SECONDS)
        log.removeHandler(self._logs)
        _reporter.reset(self._token)

    def state_of(self, status: Status | None) -> State:
        """How the flow run ends. There is no status if it was stopped before it had a store."""
        where = f"at {count_text(status.done, status.total, status.unit)}" if status else "before the start"
        if self._cancelled:
            return Cancelled(message=f"Cancelled {where}. The campaign is paused, unless it is done.")
        if status and status.state == "done":
            return Completed(message=_done(status.reason, status.findings), data=status)
        if status and status.stall:
            return Completed(name="Stalled", message=f"Stalled {where}. {status.stall.cause}", data=status)
        outlook = f"The campaign is {status.state}." if status else ""
        if status and status.state == "running":
            outlook = "Another run goes on with the campaign."
        return Completed(name="Stopped", message=f"Stopped {where}. {outlook}".strip(), data=status)

    def _report(self) -> None:
        with impatient_client() as client:
            is_last = False
            while not is_last:
                is_last = self._over.wait(None if is_private() else POLL_SECONDS)
                for step in (self._announce_stall, self._announce, self._listen, self._show):
                    try:
                        step(client, is_last)
                    except Exception:
                        # An outage, or a store that is not there yet. The next round catches up.
                        log.debug("Prefect was not told.", exc_info=True)

    def _announce_stall(self, client: SyncPrefectClient, is_last: bool) -> None:
        if not is_private():  # Nobody would hear of it there, and it is told only once.
            events.announce_stall(client, self._store)

    def _announce(self, client: SyncPrefectClient, is_last: bool) -> None:
        store, head = self._store, self._store.read()
        news = _noted(head) - self._noted
        for one in head.events[-news:] if news > 0 else ():
            if kind := EVENTS.get(one.kind):
                events.send_campaign_event(client, kind, store, head, one.time, one.message, one.device)
        self._noted = _noted(head)
        if is_last and head.finished:
            message = _done(head.reason, head.findings)
            events.send_campaign_event(client, events.DONE, store, head, head.checkpointed, message)

    def _listen(self, client: SyncPrefectClient, is_last: bool) -> None:
        """A cancellation and a reboot send the same signal, so only Prefect's word pauses a campaign."""
        if not self._labelled:
            run_owners.label(client, self._run, claims.this_process(self._store.path))
            self._labelled = True
        states = [client.read_flow_run(run.id).state for run in (self._run, self._parent) if run]
        if any(state and (state.is_cancelling() or state.is_cancelled()) for state in states):
            self._cancelled = True
            try:
                if self._store.exists():  # First, so that no tick finds it merely interrupted.
                    set_paused(self._store, True, "Cancelled in Prefect.")
            finally:
                self._session.stop()

    def _show(self, client: SyncPrefectClient, is_last: bool) -> None:
        head = self._store.read()
        if (now := (head.done, head.paused_launch, stall_of(self._store, head))) != self._shown:
            status, launch = status_of(self._store, head), head.paused_launch
            percent = status.done * 1000 // status.total / 10 if status.total else 100.0 * head.finished
            if launch:
                percent = int(1000 * (bar_share(status.done, status.total, launch) or 0)) / 10
            text = count_text(status.done, status.total, status.unit)
            text += (
                f". The kernel {launch_text(launch)}" if launch and launch.kernel and launch.blocks else ""
            )
            text += ". It has stalled." if status.stall else ""
            if self._progress:
                client.update_artifact(self._progress, ArtifactUpdate(data=percent, description=text))
            else:
                self._progress = self._create(client, "progress", "progress", percent, text)
            self._shown = now
        if is_last:
            self._create(
                client, "summary", "markdown", summary_of(head), "The results at the last checkpoint."
            )

    def _create(
        self, client: SyncPrefectClient, name: str, kind: str, data: str | float, text: str
    ) -> uuid.UUID:
        campaign = uuid.uuid5(uuid.NAMESPACE_URL, f"{self._store.path} {self._store.read().created}")
        words = f"{self._store.name[:LONGEST_NAME]} {campaign.hex[:8]} {name}"
        key = re.sub("[^a-z0-9]+", "-", words.lower()).strip("-")
        artifact = ArtifactCreate(key=key, type=kind, data=data, description=text, flow_run_id=self._run.id)
        return client.create_artifact(artifact).id


def summary_of(head: Head) -> str:
    """Markdown. Names and figures go in indented blocks, where nothing in them is markup."""
    progress = {"workload": head.manifest.workload, "outcome": head.outcome, **head.amount._asdict()}
    sections = {
        "Campaign": {**progress, "records": head.table.rows},
        "Failure": {"cause": head.failure.message} if head.failure else {},
        "Why the results may be wrong": {
            f"{n}. {one.kind}": one.message for n, one in enumerate(head.findings, 1)
        },
        "Parameters": head.manifest.params,
        "Summary": head.summary,
        "Totals": head.totals,
        "History": head.event_counts,
    }
    lines = []
    for heading, values in sections.items():
        lines += [f"### {heading}", ""] if values else []
        for name, value in values.items():
            figure = json.dumps(jsonable(value), ensure_ascii=False)
            figure = figure if len(figure) <= LONGEST_FIGURE else f"{figure[:LONGEST_FIGURE]}..."
            lines.append(f"    {' '.join(name.split()):{max(map(len, values))}}  {figure}")
        lines.append("")
    return "\n".join(lines)


def _done(reason: str | None, findings: Sequence[Finding]) -> str:
    doubts = [f"Its results may be wrong: {finding.message}" for finding in findings]
    return " ".join(filter(None, ["The campaign is done.", reason, *doubts]))


def _noted(head: Head) -> int:
    return sum(head.event_counts.values())
