"""This machine's devices, and which of them the queue may use."""

import logging
import socket
import time
from collections.abc import Collection, Iterable
from contextlib import suppress

import psutil
from filelock import FileLock, Timeout
from prefect.client.orchestration import SyncPrefectClient

from ...storage import Damaged, StoreError
from ...storage.files.notes import state_folder
from ...storage.reader import stall_of
from ...storage.schema import claims
from ...storage.store import Store
from ...tasks import policy
from ...tasks.devices import selection
from ...tasks.devices.discovery import Device, Discovery, cpu
from ...tasks.errors import BadInput
from .. import run_owners
from .entries import QueueEntry, device_names

BOOT_SECONDS = 120  # The driver may load this late.

log = logging.getLogger("slicewise")


class QueueDevices:
    def __init__(self) -> None:
        self.devices: dict[str, Device] = {}  # By id, as everywhere here.
        self._found = Discovery(())
        self._searches, self._next_search = 0, 0.0
        self._taken: set[str] = set()
        self._locks: dict[str, FileLock] = {}
        self._in_other_queues: set[str] = set()
        self._allowed: dict[str, list[str]] = {}  # By `device` option, which thousands of entries may share.

    def refresh(self, client: SyncPrefectClient) -> None:
        self._allowed = {}
        if time.monotonic() >= self._next_search:
            found = selection.discover()
            # Runs outwait a lost driver.
            self._found = found if found.gpus or not self._found.gpus else self._found
            self.devices = {device.id: device for device in (cpu(), *self._found.gpus)}
            pause = (
                policy.LONGEST_REST if found.gpus else policy.backoff(self._searches, 15, policy.LONGEST_REST)
            )
            self._searches, self._next_search = self._searches + 1, time.monotonic() + pause
        self._taken = _taken_by_other_runs(client)

    def doubt_devices(self) -> None:
        """Look for them again, since one may have gone."""
        self._next_search = 0

    def allowed_for(self, entry: QueueEntry) -> list[str]:
        """Those of its devices that this machine has."""
        if (option := repr(entry.options.get("device"))) not in self._allowed:
            self._allowed[option] = self._find(entry)
        return self._allowed[option]

    def free_for(self, entry: QueueEntry) -> list[str]:
        """Of those that are locked. A run that a schedule or a person has started goes first."""
        return [one for one in self.allowed_for(entry) if one in self._locks and one not in self._taken]

    def lock(self, entries: Iterable[QueueEntry]) -> None:
        """Take those of their devices that no other queue of this user has, whichever server that one is on."""
        for device in {one for entry in entries for one in self.allowed_for(entry)} - self._locks.keys():
            lock = FileLock(state_folder() / f"{socket.gethostname()}-{device}.lock", timeout=0)
            try:
                lock.acquire()
                self._locks[device] = lock
                self._in_other_queues.discard(device)
            except Timeout:
                if device not in self._in_other_queues:
                    log.info("Another queue has %s, so this one waits for it.", self.devices[device].name)
                self._in_other_queues.add(device)

    def unlock(self, but: Collection[str] = ()) -> None:
        for device in self._locks.keys() - but:
            self._locks.pop(device).release()

    def why_no_device(self, entry: QueueEntry) -> str:
        """Empty if it has one, or may soon."""
        if self.devices and not self.allowed_for(entry) and not self._may_yet_find_gpus():
            try:
                selection.choose(device_names(entry), self._found)
            except BadInput as error:
                return str(error)
        return ""

    def why_unsuited(self, entry: QueueEntry, kinds: Collection[str]) -> str:
        """As for any run, the CPU stands in for a GPU that has gone missing only if it is asked for."""
        if (
            self._found.gpus
            or "cpu" in device_names(entry)
            or not any(kind.startswith("cuda") for kind in kinds)
        ):
            return ""
        return f"This campaign ran on a GPU, but {self._found.why_none}. To go on without, queue it with --device cpu."

    def _find(self, entry: QueueEntry) -> list[str]:
        found = []
        for name in device_names(entry) if self.devices else ():
            with suppress(BadInput):
                if name == "cpu" or not self._may_yet_find_gpus():
                    found += [device.id for device in selection.choose([name], self._found)]
        return found

    def _may_yet_find_gpus(self) -> bool:
        return not self._found.gpus and time.time() - psutil.boot_time() < BOOT_SECONDS


def _taken_by_other_runs(client: SyncPrefectClient) -> set[str]:
    taken, host = set(), socket.gethostname()
    for run, owner in run_owners.on_this_machine(client):
        if run_owners.QUEUED_TAG not in run.tags and claims.is_alive(owner):
            with suppress(StoreError, Damaged, OSError):
                store = Store(owner.store)
                head = store.read()
                running = [] if stall_of(store, head) else claims.running(head, store.path)
                taken |= {
                    one.device for one in running if (one.owner.host, one.owner.pid) == (host, owner.pid)
                }
    return taken
