"""One run of a campaign on this machine's devices, from its first worker to its last checkpoint."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from ...storage import Damaged, Status, read_status
from ...storage.arrays import table
from ...storage.commit.sweep import resummarise
from ...storage.errors import Busy
from ...storage.schema import claims
from ...storage.schema.head import Head
from ..devices import discovery, selection
from ..devices.limits import in_force, last_setting
from ..errors import BadInput, CampaignFailed, Fault, Stopped
from ..options import Settings, span_text
from ..planning.plan import Request, make_plan
from ..process.threads import in_background
from ..workers.manager import Station
from .device_loop import Checkpoint, Shift, retry_plainly

FIRST_STARTS = 3
HEED_SECONDS = 0.5

log = logging.getLogger("slicewise")
# Loading a workload changes sys.path for a moment. A script with no main guard comes here again meanwhile.
_planning = threading.RLock()


@dataclass(frozen=True)
class Progress:
    done: int  # With the work that is not yet in a checkpoint.
    total: int
    checkpointed: float | None
    unit: str


class Session:
    """Making one checks the request and starts nothing. Then: `start`, `prepare`, `run`, `close`.

    Each step does those before it if need be. They are apart so that Prefect can start while workers compile.
    """

    def __init__(
        self, request: Request, checkpointed: Callable[[Checkpoint], object] = lambda checkpoint: None
    ) -> None:
        self.settings = Settings.of(request.options)
        discovery.check_names(self.settings.devices)
        with _planning:
            self.plan = make_plan(request)
        self.plan.check_writable()
        if self.settings.audit and self.plan.manifest.stepping:
            raise BadInput(
                "--audit is for sweeps. Chains and simulations can declare a `check` of their state."
            )
        self.checkpointed = checkpointed
        self.stopping = threading.Event()
        self.offences: Counter[str] = Counter()  # Failed audits, by device.
        self._store, self._allowed = self.plan.store, self.settings.duration or float("inf")
        self._shifts: list[Shift] = []
        self._peers: dict[Station, Station] = {}
        self._kinds_noted: set[str] = set()
        self._started = self._prepared = self._running = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def stop(self) -> None:
        """Checkpoint and end. Any thread may call this."""
        self.stopping.set()

    def finish_if_done(self) -> bool:
        """Whether there is nothing to compute. A store that is in order is not written to."""
        head = self._head()
        if not head or not head.finished or self.plan.changes(head):
            return False
        self._store.write_inputs(head, self.plan.bound.inputs)
        resummarise(self._store, self.plan.reducer)
        self.plan.writer().settle()
        return True

    def start(self) -> None:
        """Choose devices and start their workers."""
        if self._started:
            return
        self._started, head = True, self._head()
        self._settings_seen = 0 if self.plan.request.is_scheduled else last_setting(head)
        self._manners = in_force(head, self.settings.manners, self._settings_seen)
        if head:
            table.check_tail(self._store.files, head)
        is_uncut = self.plan.manifest.shape == "simulation"
        chosen, waited = selection.for_run(self.settings, head.kinds if head else (), self.stopping)
        chosen, self._allowed = chosen[: 1 if is_uncut else None], self._allowed - waited
        gpus = max(1, sum(device.watchdog for device in chosen))
        self._shifts = [
            Shift(self, Station(self.plan, d, self.settings, self.stopping, lambda: self._manners, gpus))
            for d in chosen
        ]
        if head and not self.plan.request.relieve:
            self._join()
        for shift in self._shifts:
            shift.station.start()

    def prepare(self) -> None:
        """Create or amend the store, once the workload is known to compile: a mistake leaves nothing behind."""
        self.start()
        if self._prepared:
            return
        self._prepared, is_new = True, not self._head()
        self._await_a_worker()
        if is_new:
            self._store.create(self.plan.first_head(), self.plan.bound.inputs)
            self._store.publish()
        if is_new or self.plan.request.relieve:
            self._join()
        first = self._shifts[0].station.seat
        first.change(self._amended)
        self._store.make_folders(first.head)
        self._store.write_inputs(first.head, self.plan.bound.inputs)
        self.plan.keep_sources()
        for shift in self._shifts:
            station = shift.station
            station.seat.head = first.head
            limited = (
                " (lowered after a watchdog kill)"
                if station.budget == first.head.launch_limits.get(station.device.id)
                else ""
            )
            log.info(
                "Running on %s (%s), in launches of %s%s%s.",
                station.device.name,
                station.device.model,
                span_text(station.budget),
                limited,
                f", for {self._manners.share:.0%} of the time" if self._manners.share < 1 else "",
            )

    def run(self, attempt: Callable[[Shift], object] = retry_plainly) -> Status:
        """Work on every device, side by side. An exception here, such as KeyboardInterrupt, checkpoints first."""
        self.prepare()
        self._running, deadline = True, time.monotonic() + self._allowed
        futures = []
        try:
            in_background(self._heed_the_store)
            futures += [in_background(partial(self._work, shift, attempt)) for shift in self._shifts]
            while wait(futures, timeout=min(0.5, max(0, deadline - time.monotonic()))).not_done:
                if time.monotonic() >= deadline:
                    break
        finally:
            self.stop()
            wait(futures)
        self.close()
        for future in futures:
            future.result()
        status = read_status(self._store.path)
        if status.state == "failed":
            failure = self._store.read().failure
            debugging = f' To run this in plain Python: slicewise debug "{self._store.path}"'
            raise CampaignFailed(
                f"{status.failure}\nThe last checkpoint is safe.{debugging * bool(failure and failure.span.size)}"
            )
        return status

    def close(self) -> None:
        self._running = False
        for station in (*self._peers.values(), *(shift.station for shift in self._shifts)):
            station.close()
        while self._shifts:
            if (seat := self._shifts.pop().station.seat).token:
                seat.leave()

    def progress(self) -> Progress | None:
        shifts = list(self._shifts)
        if not self._running or not shifts:
            return None
        head = max((shift.station.seat.head for shift in shifts), key=lambda head: head.checkpoints)
        done = min(head.done + sum(shift.under_way for shift in shifts), head.manifest.total)
        return Progress(done, head.manifest.total, head.checkpointed, head.manifest.unit)

    def note_kind(self, station: Station) -> None:
        """Say so, once, when a campaign with floats meets a kind of device that it has not met."""
        assert station.ready
        kind, known = station.ready.kind, station.seat.head.kinds
        if station.ready.uses_floats and known and kind not in {*known, *self._kinds_noted}:
            self._kinds_noted.add(kind)
            message = f"this is a new kind of device ({kind}), after {'; '.join(known)}."
            station.seat.note("new kind", f"{message} Floats may differ in their last bits.")

    def peer_of(self, own: Station) -> Station | None:
        """A second worker on another device of the same kind, to audit this station."""
        alike = [
            s.station.device
            for s in self._shifts
            if s.station is not own and not s.set_aside and s.station.ready == own.ready
        ]
        if own in self._peers and self._peers[own].device not in alike:
            self._peers.pop(own).close()
        if alike and own not in self._peers:
            self._peers[own] = Station(
                self.plan, alike[0], self.settings, self.stopping, lambda: self._manners
            )
        if own in self._peers:
            self._peers[own].seat.head = own.seat.head
        return self._peers.get(own)

    def rest(self, station: Station, seconds: float) -> None:
        """Wait while a device is set aside. Then, if it has vanished, any other GPU will do."""
        until = time.monotonic() + seconds
        while time.monotonic() < until and not self.stopping.wait(1):
            with suppress(OSError):
                station.seat.head = head = self._store.read()
                if head.finished or head.failure:
                    return
        if station.device.is_gpu and "auto" in self.settings.devices and not self.stopping.is_set():
            gpus = discovery.take_survey().gpus
            spare = [gpu for gpu in gpus if gpu.id not in {shift.station.device.id for shift in self._shifts}]
            if spare and station.device.id not in {gpu.id for gpu in gpus}:
                station.seat.leave()
                head = station.seat.head
                station.move_to(spare[0])
                station.seat.head = head

    def _work(self, shift: Shift, attempt: Callable[[Shift], object]) -> None:
        try:
            with suppress(Stopped):
                shift.work(attempt)
        finally:
            self.stop()  # One device ends only if the campaign has, or if it cannot go on.

    def _heed_the_store(self) -> None:
        """Other processes reach this one through the head."""
        while not self.stopping.wait(HEED_SECONDS):
            with suppress(OSError, Damaged):
                head, ours = self._store.read(), {shift.station.seat.token for shift in list(self._shifts)}
                self._manners = in_force(head, self.settings.manners, self._settings_seen)
                if (
                    head.paused
                    or (head.reason and head.finished)
                    or any(claim.relieved for claim in head.claims if claim.token in ours)
                ):
                    self.stop()

    def _head(self) -> Head | None:
        return self._store.read() if self._store.exists() else None

    def _join(self) -> None:
        """Go on with the devices that no other process has. If that is none, say who has them."""
        for shift in list(self._shifts):
            try:
                shift.station.seat.join(self.plan.request.relieve)
            except Busy as busy:
                self._shifts.remove(shift)
                shift.station.close()
                if not self._shifts:
                    raise
                log.warning("%s", busy)

    def _await_a_worker(self) -> None:
        """A campaign under way deals with a failing device as ever. A new one should not begin on none."""
        for tries_left in range(FIRST_STARTS - 1, -1, -1):
            for station in (shift.station for shift in self._shifts):
                try:
                    station.ready = station.start().ready()
                    return
                except Fault as fault:
                    station.close()
                    if station.seat.token:
                        station.recover(fault)
                        return
                    if not tries_left and station is self._shifts[-1].station:
                        raise CampaignFailed(
                            f"{station.device.name} cannot run the workload: {fault}."
                        ) from None

    def _amended(self, head: Head) -> Head:
        ours = {shift.station.seat.token for shift in self._shifts}
        others = [claim for claim in head.claims if claim.token not in ours]
        if others and self.plan.changes(head):
            raise claims.busy(others[0], "Stop that process before changing the campaign.")
        return self.plan.amended(head)
