"""Keeps this machine's devices at work on a queue.

    several times a second:
        note the runs that have ended  ->  place the campaigns  ->  stop, start and prepare runs to match

Each run has a process of its own. For each device, the next campaign is compiled while the present one computes.
All that must outlast this process is in the stores and the entries.
"""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import httpx
from prefect.client.orchestration import SyncPrefectClient

from ...storage import Damaged, StoreError, read_status
from ...storage.schema.entries import NOT_STARTED
from ...storage.store import Store
from ...tasks import policy
from ...tasks.options import span_text
from ...tasks.process.child import Child
from .. import run_owners
from ..children import Ended, RunPhase, close_all
from .devices import QueueDevices
from .entries import Entries, QueueEntry
from .placement import place
from .run import DIED, QueuedRun

TICK, POLL_SECONDS = 0.1, 2.0
HELD_SECONDS = 5.0  # How often the store of a campaign that cannot start is read again.

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Hold:
    """An entry is passed over for a while, unless it is changed."""

    entry: QueueEntry
    until: float
    setbacks: int = 0  # In a row, with no checkpoint between them.
    checkpoints: int = 0  # The campaign's count at the last of those.


class QueueRunner:
    def __init__(self, client: SyncPrefectClient, entries: Entries) -> None:
        self._client, self._source, self._machine = client, entries, QueueDevices()
        self._entries: dict[str, QueueEntry] = {}
        self._runs: dict[str, QueuedRun] = {}
        self._holds: dict[str, Hold] = {}
        self._reported: dict[str, tuple[QueueEntry, str]] = {}
        self._leaving: list[Child] = []  # They have left their devices, and are still reporting to Prefect.

    def run(self, stop: threading.Event, until_empty: bool = False) -> None:
        """Its runs then checkpoint. While Prefect does not answer, it goes on with the entries that it has."""
        polled, complaint = -POLL_SECONDS, ""
        try:
            while not stop.wait(TICK if self._runs else POLL_SECONDS / 4):
                try:
                    has_news, is_due = self._collect(), time.monotonic() - polled >= POLL_SECONDS
                    if has_news:
                        self._arrange()
                    if is_due:
                        with suppress(httpx.HTTPError):
                            self._refresh()
                            if until_empty and not self._entries and not self._runs:
                                return
                        polled = time.monotonic()
                        self._arrange()
                except Exception as error:  # Whatever it is, to give up would end the runs.
                    log.log(
                        logging.DEBUG if repr(error) == complaint else logging.ERROR, "The queue: %r", error
                    )
                    polled, complaint = time.monotonic(), repr(error)
        finally:
            for run in self._runs.values():
                run.stop() if run.device else run.child.close()
            close_all([*self._leaving, *(run.child for run in self._runs.values())])
            self._machine.unlock()

    def _refresh(self) -> None:
        self._entries = {entry.store: entry for entry in self._source.read()}
        self._holds = {
            store: hold for store, hold in self._holds.items() if self._entries.get(store) == hold.entry
        }
        if self._entries:
            self._machine.refresh(self._client)
        for entry in self._entries.values():
            if problem := self._machine.why_no_device(entry):
                self._report(entry, problem)

    def _collect(self) -> bool:
        """Returns whether any run has moved on."""
        for child in [child for child in self._leaving if child.process.poll() is not None]:
            self._leaving.remove(child)
            child.close()
        before = [run.phase for run in self._runs.values()]
        for store, run in list(self._runs.items()):
            if ended := run.poll():
                self._leaving.append(self._runs.pop(store).child)
                self._note_ending(run, ended)
        return before != [run.phase for run in self._runs.values()]

    def _arrange(self) -> None:
        machine, entries = self._machine, self._entries
        running = {store: run.device for store, run in self._runs.items() if run.device}
        machine.lock(entries.values())
        placed = place(entries.values(), running, machine.free_for, self._can_start)
        machine.unlock(but={*placed.values(), *running.values()})
        others = [entry for entry in entries.values() if entry.store not in {*placed, *running}]
        upcoming = place(others, {}, machine.allowed_for, self._can_start)

        for store, run in list(self._runs.items()):
            if not run.device and (
                store not in {*placed, *upcoming} or run.entry.options != entries[store].options
            ):
                self._runs.pop(store).child.close()
        for store, device in placed.items():
            run = self._runs.get(store) or self._prepare(store, device)
            if run.phase is RunPhase.READY and device not in running.values():
                log.info("Starting %s on %s.", store, machine.devices[device].name)
                run.start(machine.devices[device])
        successors = {device: self._runs[store] for store, device in placed.items()}
        for store, device in running.items():
            # It keeps the device until its successor has compiled.
            if store not in placed and (
                device not in successors or successors[device].phase is RunPhase.READY
            ):
                self._runs[store].stop()
        # Those that are due get the CPU first.
        if all(run.device for run in successors.values()):
            for store in upcoming.keys() - self._runs.keys():
                self._prepare(store, upcoming[store])

    def _prepare(self, store: str, device: str) -> QueuedRun:
        self._runs[store] = QueuedRun(self._entries[store], self._machine.devices[device])
        return self._runs[store]

    def _can_start(self, entry: QueueEntry) -> bool:
        hold = self._holds.get(entry.store, Hold(entry, 0))
        if time.monotonic() < hold.until:
            return False
        with suppress(StoreError, Damaged, OSError, httpx.HTTPError):  # `queue --list` shows what is wrong.
            status = read_status(entry.store)
            if status.state == "done":
                self._source.remove(entry.store)
            elif status.state in ("created", "interrupted"):
                if not (problem := self._machine.why_unsuited(entry, status.kinds)):
                    return True
                self._report(entry, problem)
        self._holds[entry.store] = replace(hold, entry=entry, until=time.monotonic() + HELD_SECONDS)
        return False

    def _note_ending(self, run: QueuedRun, ended: Ended) -> None:
        entry, hold = run.entry, self._holds.get(run.entry.store, Hold(run.entry, 0))
        state, checkpoints = "unreadable", hold.checkpoints
        with suppress(StoreError, Damaged, OSError):
            status = read_status(entry.store)
            state, checkpoints = status.state, status.checkpoints
        if ended is DIED:
            with suppress(httpx.HTTPError):
                run_owners.mark_crashed_runs(self._client)
        if state in ("done", "paused", "failed") or (run.is_stopping and not ended.problem):
            log.info("%s is %s.", entry.store, state)
            self._holds.pop(entry.store, None)
            return
        setbacks = hold.setbacks if checkpoints == hold.checkpoints else 0
        delay = policy.backoff(setbacks, HELD_SECONDS, policy.LONGEST_REST)
        self._holds[entry.store] = Hold(entry, time.monotonic() + delay, setbacks + 1, checkpoints)
        # One death may be chance, and the next run records one that had begun.
        if ended.problem and (ended is not DIED or (setbacks and run.phase is not RunPhase.RUNNING)):
            self._report(entry, ended.problem)
        if ended.problem:
            self._machine.doubt_devices()
            log.warning("%s will not be tried again for %s.", entry.store, span_text(delay))

    def _report(self, entry: QueueEntry, problem: str) -> None:
        """Once, in the log and in the campaign's history."""
        if self._reported.get(entry.store) != (entry, problem):
            self._reported[entry.store] = entry, problem
            log.warning("%s cannot start: %s", entry.store, problem)
            with suppress(StoreError, Damaged, OSError):
                store = Store(entry.store).require()
                store.update(lambda head: head.noting(NOT_STARTED, problem))
                store.publish()
