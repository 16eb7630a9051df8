"""One device and the worker on it, through faults and restarts."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from ...kernels.errors import ItemError
from ...storage.commit.sweep import Slice
from ...storage.schema.head import Head
from .. import policy
from ..devices.discovery import Device
from ..devices.limits import Manners
from ..errors import Cause, Fault, Stopped
from ..lease import Seat
from ..options import Settings, span_text
from ..planning.plan import Plan
from .handle import Worker
from .messages import Job, Ready

log = logging.getLogger("slicewise")


class Station:
    def __init__(
        self,
        plan: Plan,
        device: Device,
        settings: Settings,
        stop: threading.Event,
        manners: Callable[[], Manners],
        gpus: int = 1,
    ) -> None:
        self._plan, self._settings, self._stop, self._manners, self._gpus = (
            plan,
            settings,
            stop,
            manners,
            gpus,
        )
        self._worker: Worker | None = None
        self.is_recovering = False  # There was a fault, and no checkpoint since.
        self.move_to(device)

    def move_to(self, device: Device) -> None:
        lease = policy.lease(self._settings.slice, self._settings.hang_after)
        self.device = device
        self.ready: Ready | None = None  # What the last worker on it said.
        self.seat = Seat(self._plan.writer(), device, lease, self._stop)

    @property
    def budget(self) -> float:
        manners, limits = self._manners(), self.seat.head.launch_limits if hasattr(self.seat, "head") else {}
        limit = min(filter(None, (limits.get(self.device.id), manners.longest_launch)), default=None)
        return policy.launch_budget(manners.launch, self.device.interactive, limit)

    @property
    def job(self) -> Job | None:
        return self._worker.job if self._worker else None

    def start(self) -> Worker:
        """The worker, which may still be compiling."""
        if not self._worker:
            program = self.ready.program if self.ready else b""
            self._worker = Worker(
                self._plan,
                self.device,
                self._settings.hang_after,
                self._stop,
                program,
                lambda: replace(self._manners(), launch=self.budget),
            )
        return self._worker

    def worker(self) -> Worker:
        """The worker, ready, once it is safe to give it work."""
        self.ready = self.start().ready()
        if not self.job:
            self._space_resets()
        return self.start()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def recover(self, fault: Fault, probing: bool = False) -> None:
        """Record the fault, and give up the worker."""
        self.close()
        self.is_recovering = True
        message, limits = f"{fault}.", {}
        if fault.cause == Cause.WATCHDOG and not probing:
            limits = {self.device.id: policy.after_watchdog(self.budget)}
            message += f" Launches are now at most {span_text(limits[self.device.id])} here."
        # Killing a hung kernel, or an illegal address, may reset a GPU just as its watchdog does.
        is_reset = fault.cause == Cause.WATCHDOG or (
            self.device.watchdog and fault.suspect is not None and fault.cause != Cause.BAD_STATE
        )

        def remember(head: Head) -> Head:
            resets = (*head.resets, *[time.time()] * is_reset)[-policy.MOST_RESETS - 1 :]
            return replace(head, launch_limits={**head.launch_limits, **limits}, resets=resets)

        self.seat.note(fault.cause.value, message, remember)

    def compute(self, work: range) -> list[Slice]:
        """All of `work`, or as far as its first hit, outside any claim."""
        pieces = []
        while work:
            worker = self.worker()
            pieces.append(worker.with_maps(worker.run(Job(work, float("inf"), self.budget, copy=True)).slice))
            work = range(0) if pieces[-1].reason else range(pieces[-1].span.stop, work.stop)
            if work and self._stop.is_set():
                raise Stopped
        return pieces

    def fails(self, probe: Callable[[], object]) -> bool:
        if self._stop.is_set():
            raise Stopped
        self.worker()  # A worker that cannot start says nothing about the work, and that fault goes to the caller.
        try:
            probe()
        except ItemError:
            return True
        except Fault as fault:
            self.recover(fault, probing=True)
            return True
        return False

    def _space_resets(self) -> None:
        while delay := policy.reset_delay(self.seat.head.resets, time.time(), self._gpus):
            log.warning(
                "%s: waiting %s, since many GPU resets in a minute crash Windows.",
                self.device.name,
                span_text(delay),
            )
            if self._stop.wait(delay):
                raise Stopped
            self.seat.change(lambda head: head)
