"""What the devices of one run share."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from . import policy
from .devices.discovery import Device
from .devices.limits import ResourceLimits
from .errors import Stopped
from .options import Settings, span_text
from .planning.plan import Plan
from .process.child import Child
from .stalls import record_stall

log = logging.getLogger("slicewise")


@dataclass(frozen=True)
class Checkpoint:
    device: Device
    launches: list[tuple[int, int]]


@dataclass
class DeviceStatus:
    device: Device
    kind: str = ""  # As its last worker said.
    is_set_aside: bool = False
    failed_audits: int = 0
    longest_launch: float | None = None  # After a watchdog kill.
    pausing_slices: int = 0  # For how many more its launches must be able to end within an item or a step.


@dataclass
class RunContext:
    plan: Plan
    settings: Settings
    on_checkpoint: Callable[[Checkpoint], object] = lambda checkpoint: None
    on_stall: Callable[[], object] = lambda: None
    # Checkpoint and end. Any thread may set it.
    stop: threading.Event = field(default_factory=threading.Event)
    limits: ResourceLimits = field(default_factory=ResourceLimits)  # Those now in force.
    devices: dict[str, DeviceStatus] = field(default_factory=dict)  # By id.
    spare_workers: list[Child] = field(default_factory=list)  # Started ahead, and given no device yet.
    more_devices: tuple[str, ...] = ()  # The ids of those that a whole program sees beside its own.
    kinds_confirmed: set[str] = field(default_factory=set)  # Those that have reproduced their known piece.
    # Items or steps are known to be so long that any launch must be able to end in one.
    has_long_work: bool = False
    is_stalled: bool = False

    def launch_budget(self, device: Device) -> float:
        ceilings = (
            self.devices.get(device.id, DeviceStatus(device)).longest_launch,
            self.limits.longest_launch,
        )
        return policy.launch_budget(
            self.limits.launch, self.latest(device).interactive, min(filter(None, ceilings), default=None)
        )

    def can_pause(self, device: Device) -> bool:
        """Whether there is a kernel of our own to make pausable."""
        return device.is_gpu and self.plan.bound.has_python_kernel

    def must_pause(self, device: Device) -> bool:
        status = self.devices.get(device.id, DeviceStatus(device))
        is_needed = self.has_long_work or status.pausing_slices > 0
        return self.can_pause(device) and (is_needed or self._has_long_calls)

    @cached_property
    def _has_long_calls(self) -> bool:
        return self.plan.bound.shape.has_long_calls(self.plan.bound)

    def latest(self, device: Device) -> Device:
        """With what has been learnt of it since the run began."""
        return self.devices.get(device.id, DeviceStatus(device)).device

    def note_display(self, device: Device) -> None:
        status = self.devices.get(device.id)
        if status and not status.device.interactive:
            status.device = replace(device, display=True, watchdog=True)  # An X server brings one.
            budget = span_text(self.launch_budget(device))
            log.warning("%s: it draws a screen now, so launches take %s.", device.name, budget)

    def echo(self, stream: int, text: bytes) -> None:
        """Show what a whole program wrote to its stream 1 or 2. A closed pipe must not end the campaign."""
        with suppress(OSError), open(stream, "wb", closefd=False) as own:
            own.write(text)

    def stall(self, cause: str, stops_all: bool = False) -> None:
        self.is_stalled = True
        record_stall(self.plan.store, cause, stops_all)
        self.on_stall()

    def raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise Stopped
