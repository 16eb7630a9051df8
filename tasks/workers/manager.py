"""Keeps a worker on one device, starting a new one whenever the last is gone."""

from ..context import RunContext
from ..devices.discovery import Device
from .handle import WorkerHandle
from .messages import Ready


class WorkerManager:
    def __init__(self, context: RunContext, device: Device) -> None:
        self.context, self.device = context, device
        self._worker: WorkerHandle | None = None
        self.last_ready: Ready | None = None
        self.is_recovering = False  # There was a fault, and no checkpoint since.

    @property
    def budget(self) -> float:
        return self.context.launch_budget(self.device)

    @property
    def is_busy(self) -> bool:
        return bool(self._worker and self._worker.job)

    @property
    def is_outdated(self) -> bool:
        """Whether the worker has the other form of the kernel than is now needed."""
        return bool(self._worker) and self._worker.is_pausing != self.context.must_pause(self.device)

    def start(self) -> WorkerHandle:
        """The worker, which may still be compiling."""
        is_pausing = self.context.must_pause(self.device)
        self._worker = self._worker or WorkerHandle(self.context, self.device, is_pausing)
        return self._worker

    def ready(self) -> WorkerHandle:
        """The worker, once it can take work."""
        self.last_ready = self.start().ready()
        return self.start()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None
