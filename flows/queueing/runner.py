"""Keeps this machine's devices at work on a queue.

    several times a second:
        note the runs that have ended  ->  place the campaigns  ->  stop, start and prepare runs to match

Each run has a process of its own. For each device, the next campaign is compiled while the present one computes.
All that must outlast this process is in the stores and the entries.
"""

import logging
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace

import httpx
from prefect.client.orchestration import SyncPrefectClient

from ...storage import Damaged, StoreError, read_status
from ...storage.reader import status_of
from ...storage.store import Store
from ...tasks import policy
from ...tasks.options import span_text
from ...tasks.process.child import Child
from ...tasks.stalls import record_stall
from .. import run_owners
from ..children import Ended, RunPhase, close_all
from ..reporting import events
from .devices import QueueDevices
from .entries import LocalEntries, QueueEntry, StoredEntries
from .placement import place
from .run import DIED, QueuedRun

TICK, POLL_SECONDS = 0.1, 2.0
HELD_SECONDS = 5.0  # How often the store of a campaign that cannot start is read again.
RETRY_SHARE = 0.1  # The most of a device's time that stalled campaigns may take from others.

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Hold:
    """An entry is passed over for a while, unless it is changed."""

    entry: QueueEntry
    until: float
    setbacks: int = 0  # In a row, with no checkpoint between them.
    checkpoints: int = 0  # The campaign's count at the last of those.
    yields_until: float = 0  # Until then, it gets only a device that no other campaign wants.


class QueueRunner:
    def __init__(self, client: SyncPrefectClient, entries: LocalEntries | StoredEntries) -> None:
        self._client, self._source, self._machine = client, entries, QueueDevices()
        self._entries: dict[str, QueueEntry] = {}
        self._runs: dict[str, QueuedRun] = {}
        self._holds: dict[str, Hold] = {}
        self._reported: dict[str, tuple[QueueEntry, str, float]] = {}
        self._unannounced: set[str] = set()  # Stores whose stalls may have begun or ended.
        self._was_in_use = False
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
                            self._announce()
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

    def _announce(self) -> None:
        for store in list(self._unannounced):
            with suppress(StoreError, Damaged, OSError):
                events.announce_stall(self._client, Store(store))
            self._unannounced.remove(store)
        is_in_use = bool(self._entries or self._runs)
        if self._was_in_use and not is_in_use:
            about = f"The queue on {socket.gethostname()}"
            events.send_event(self._client, events.EMPTIED, about, time.time(), message="It is empty.")
        self._was_in_use = is_in_use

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
        machine, entries = self._machine, {store: self._ranked(one) for store, one in self._entries.items()}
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

    def _ranked(self, entry: QueueEntry) -> QueueEntry:
        """Those that yield come last, and take turns."""
        hold = self._holds.get(entry.store)
        if hold and time.monotonic() < hold.yields_until:
            return replace(entry, priority=-sys.maxsize, queued=hold.until)
        return entry

    def _prepare(self, store: str, device: str) -> QueuedRun:
        self._runs[store] = QueuedRun(self._entries[store], self._machine.devices[device])
        return self._runs[store]

    def _can_start(self, entry: QueueEntry) -> bool:
        entry = self._entries[entry.store]  # With its own rank.
        hold = self._holds.get(entry.store, Hold(entry, 0))
        if time.monotonic() < hold.until:
            return False
        try:
            status = status_of(store := Store(entry.store), store.read())
        except (StoreError, Damaged, OSError) as error:
            self._report(entry, str(error))
        else:
            if status.state == "done":
                self._unannounced.add(entry.store)
                with suppress(httpx.HTTPError):
                    self._source.remove(entry.store)
            elif status.state in ("created", "interrupted", "stalled") and not status.devices:
                if not (problem := self._machine.why_unsuited(entry, status.kinds)):
                    self._reported.pop(entry.store, None)
                    return True
                self._report(entry, problem)
        self._holds[entry.store] = replace(hold, entry=entry, until=time.monotonic() + HELD_SECONDS)
        return False

    def _note_ending(self, run: QueuedRun, ended: Ended) -> None:
        entry, hold = run.entry, self._holds.get(run.entry.store, Hold(run.entry, 0))
        state, checkpoints, now, wasted = "unreadable", hold.checkpoints, time.monotonic(), 0.0
        with suppress(StoreError, Damaged, OSError):
            status = read_status(entry.store)
            state, checkpoints = status.state, status.checkpoints
            if status.stall and run.phase is not RunPhase.READY:  # One that was ready only waited its turn.
                wasted = min(now - run.began, time.time() - (status.checkpointed or 0))
        self._unannounced.add(entry.store)
        if ended is DIED:
            with suppress(httpx.HTTPError):
                run_owners.mark_crashed_runs(self._client)
        if state in ("done", "paused", "failed") or (run.is_stopping and not ended.problem):
            log.info("%s is %s.", entry.store, state)
            self._holds.pop(entry.store, None)
            return
        setbacks = hold.setbacks if checkpoints == hold.checkpoints else 0
        delay = policy.backoff(setbacks, HELD_SECONDS, policy.LONGEST_REST)
        stalled = {entry.store, *(store for store, other in self._holds.items() if other.setbacks)}
        yields_until = now + wasted * len(stalled) / RETRY_SHARE
        self._holds[entry.store] = Hold(entry, now + delay, setbacks + 1, checkpoints, yields_until)
        # One death may be chance, and the next run records one that had begun.
        if ended.problem and (ended is not DIED or (setbacks and run.phase is not RunPhase.RUNNING)):
            self._report(entry, ended.problem)
        if ended.problem or state == "stalled":
            self._machine.doubt_devices()
            log.warning("%s will not be tried again for %s.", entry.store, span_text(delay))

    def _report(self, entry: QueueEntry, problem: str) -> None:
        """Once for each try. One that gets no try is looked at now and then, since a pause may have been lifted."""
        report = entry, problem, time.monotonic() // policy.LONGEST_REST
        if self._reported.get(entry.store) != report:
            self._reported[entry.store] = report
            log.warning("%s has stalled: %s", entry.store, problem)
            with suppress(StoreError):
                record_stall(Store(entry.store), problem)
            self._unannounced.add(entry.store)
