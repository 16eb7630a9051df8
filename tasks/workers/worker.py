"""The worker: the process that owns one device. A watchdog kill poisons it, and nothing else."""

import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from queue import Queue, SimpleQueue
from typing import Any

from ...kernels.errors import DeviceError, ItemError, ResultError, WorkloadError
from ...kernels.launching.backends.selection import compile_for, load_libraries, open_backend
from ...kernels.launching.duty_cycle import DutyCycle
from ...storage.errors import Damaged, Replaced
from ..devices.display import await_display
from ..devices.limits import ResourceLimits
from ..devices.throttle import Throttle
from ..errors import Stalled
from ..process.child import Link
from ..process.threads import in_background
from .checkpointer import Checkpointer
from .messages import Finished, Heartbeat, Job, Load, Ready, Save, SaveResult, Setup, Stop, WorkerError

# A slice's records, frames and text wait in memory for its commit, so this many end it early.
MOST_SLICE_BYTES = 128 * 2**20
HEARTBEAT_SECONDS = 0.3

Send = Callable[[Any], None]


def main(link: Link) -> None:
    # Sending has a thread of its own, so that launches go on meanwhile. The short queue bounds memory.
    outbox: Queue[Any] = Queue(2)
    # The default is as long as a launch, for which another thread could hold ours up.
    sys.setswitchinterval(2e-4)
    threading.Thread(target=lambda: any(map(link.send, iter(outbox.get, None))), daemon=True).start()
    with _reported(outbox.put):
        Worker(outbox.put, link.receive()).serve(link)


@contextmanager
def _reported(send: Send) -> Iterator[None]:
    try:
        yield
    except (WorkloadError, OSError) as error:
        send(error)
    except DeviceError as error:
        send(WorkerError(str(error), error.watchdog, error.code))
    except Exception as error:
        send(WorkerError(_described(error)))


def _described(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()[-1000:]


class Worker:
    def __init__(self, send: Send, setup: Setup) -> None:
        sys.path[:], device = setup.recipe.search_path, setup.device
        self._send, self._source = send, cache(setup.recipe.bind)
        self._must_end, self._last_heartbeat, self._sms = (lambda: False), 0.0, None
        self._is_gpu, self._has_host_passes = device.startswith("GPU-"), False
        self._throttle = Throttle(device, lambda notice: send(Heartbeat(notice)))
        load_libraries(device)
        ready = self._open_program(setup) if setup.recipe.manifest.has_main else self._open(setup)
        self._throttle.start()
        if self._is_gpu:
            in_background(lambda: await_display(device) and send(Heartbeat(has_display=True)))
        # A full collection among the compiler's objects takes a tenth of a second, in which nothing is launched.
        gc.collect()
        gc.freeze()
        send(ready)

    def _open(self, setup: Setup) -> Ready:
        compiled = compile_for(setup.device, self._source(), setup.is_pausing)
        backend = open_backend(setup.device, compiled, setup.inputs, setup.sms)
        compiled, kernel = backend.compiled if compiled.pausable else compiled, compiled.kernel
        self._devices, self._has_host_passes = [self._resting(backend)], kernel.has_host_passes
        threads, form = backend.threads, ""
        if compiled.pausable:
            # It needs NVIDIA's libraries.
            from ...kernels.launching.pausable.long_items import PausingLauncher

            try:
                self._launcher = PausingLauncher(self._devices[0], self._source, self._show_life)
            except (DeviceError, WorkloadError) as error:
                compiled = compiled.without_pausing(error)
            else:
                threads, base = self._launcher.threads, compiled.addresses.state
                form = f"{compiled.kind}, {threads} threads at {base:#x}"
        if not compiled.pausable:
            self._launcher = compiled.launcher(self._devices[0], self._source)
        self._checkpointer = None
        if kernel.memory_bytes or compiled.pausable or compiled.kernels:
            self._checkpointer = Checkpointer(backend, kernel, self._launcher, setup, self._source())
        return Ready(compiled.kind, compiled.uses_floats, threads, compiled.notes, form, kernel.faults)

    def _open_program(self, setup: Setup) -> Ready:
        from .program import ProgramCheckpointer, open_devices  # It needs Linux.

        machines, ready = open_devices(setup, self._source())
        self._devices = [self._resting(machine) for machine in machines]
        self._checkpointer = ProgramCheckpointer(setup, self._source(), self._devices, self._show_life)
        self._launcher = self._checkpointer.launcher
        return ready

    def _resting(self, device: Any) -> Any:
        return DutyCycle(device, self._throttle.share, self._on_rest)

    def serve(self, link: Link) -> None:
        """Jobs run in this thread, which has the device's context. Another receives messages meanwhile."""
        orders: SimpleQueue[tuple[Job | Load, threading.Event]] = SimpleQueue()
        threading.Thread(target=self._receive, args=(link, orders), daemon=True).start()
        while True:
            (order, stop), began = orders.get(), time.monotonic()
            try:
                if isinstance(order, Job):
                    self._run_job(order, stop)
                elif self._checkpointer:
                    self._checkpointer.load(order, lambda: self._send(Heartbeat()))
                # The copy may wait for the disk, which says nothing of the rate.
                took = time.monotonic() - began
                if self._checkpointer and isinstance(order, Job) and order.copy:
                    self._checkpointer.copy()
                self._send(Finished(took))
            except ItemError as error:
                self._send(
                    ItemError(error.index, error.reason or self._launcher.explain(error.index), error.lane)
                )
            except (Damaged, OSError, ResultError) as error:
                self._send(error)

    def _receive(self, link: Link, orders: SimpleQueue[Any]) -> None:
        stop, saver = threading.Event(), ThreadPoolExecutor(1)
        while message := link.receive():
            if isinstance(message, Stop):
                stop.set()
            elif isinstance(message, ResourceLimits):
                self._throttle.limits = message
                for device in self._devices:
                    device.budget = message.launch
            elif isinstance(message, Save):
                saver.submit(self._save, message)
            else:
                orders.put((message, stop := threading.Event()))

    def _save(self, order: Save) -> None:
        assert self._checkpointer
        with _reported(self._send):
            try:
                self._send(self._checkpointer.save(order, self._send))
            except (DeviceError, WorkloadError):
                raise
            except Replaced as error:
                self._send(SaveResult(error=error))
            except Exception as error:
                self._send(SaveResult(error=Stalled(f"A checkpoint cannot be saved: {_described(error)}.")))

    def _run_job(self, job: Job, stop: threading.Event) -> None:
        began, size, checkpointer = time.monotonic(), 0, self._checkpointer
        self._confine(self._throttle.limits.sms)
        self._launcher.may_pause = job.may_pause

        def enough() -> bool:
            # To end while the last checkpoint is still being written would only idle the device.
            is_time = time.monotonic() - began >= job.seconds and (
                not checkpointer or checkpointer.is_free.is_set()
            )
            return is_time or size >= MOST_SLICE_BYTES or is_urgent()

        def is_urgent() -> bool:
            # A grid changes only between jobs.
            return stop.is_set() or self._throttle.limits.sms != self._sms

        # While it gives way, it still ends each slice, which keeps its claim and costs the other process little.
        self._must_end = lambda: is_urgent() or (not self._throttle.share() and enough())
        for batch in self._launcher.run(job.work, job.budget, enough, job.lanes, job.seconds):
            size += batch.nbytes
            self._send(batch)
            with suppress(OSError):  # The terminal may have been closed.
                sys.stdout.flush()

    def _on_rest(self) -> bool:
        self._show_life()
        return self._must_end()

    def _show_life(self) -> None:
        if time.monotonic() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._last_heartbeat = time.monotonic()
            self._send(Heartbeat())

    def _confine(self, sms: int | None) -> None:
        if sms == self._sms:
            return
        self._sms = sms
        grant, *_ = [device.confine(sms) for device in self._devices]
        what = "multiprocessors" if self._is_gpu else "cores"
        notice = f"keeping to {grant.granted} of its {grant.of} {what}."
        if not grant.holds_host_passes and self._has_host_passes:
            notice += " Host passes cannot be held to those here, and may use all."
        self._send(Heartbeat(notice))
