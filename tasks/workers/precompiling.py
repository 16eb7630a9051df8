"""Machine code that is made ahead, so that a device does not wait for the compiler."""

from contextlib import closing
from dataclasses import dataclass, field
from queue import Empty

from ...kernels.faults import CodeFault
from ...storage.schema.manifest import Manifest
from ..devices.discovery import Device
from ..errors import CampaignFailed
from ..planning.plan import Plan
from ..process.child import Child
from .handle import COMPILE_SECONDS

COMPILER = f"{__package__}.compiler"


@dataclass(frozen=True)
class Precompiled:
    manifest: Manifest
    model: str
    program: bytes = field(repr=False)
    faults: tuple[CodeFault, ...] = ()

    def program_for(self, plan: Plan, device: Device) -> bytes:
        """Empty unless it is of this very code, for this model of device."""
        return (
            self.program if (repr(self.manifest), self.model) == (repr(plan.manifest), device.model) else b""
        )


def precompile(plan: Plan, device: Device) -> Precompiled:
    """It takes none of the device's memory or time."""
    with closing(Child(COMPILER)) as child:
        child.send((plan.recipe(), device.id))
        try:
            answer = child.inbox.get(timeout=COMPILE_SECONDS)
        except Empty:
            answer = "the compiler did not end"
    if isinstance(answer, tuple):
        return Precompiled(plan.manifest, device.model, *answer)
    if isinstance(answer, Exception):
        raise answer
    raise CampaignFailed(
        f"The workload could not be compiled for {device.name}: {answer or 'the compiler died'}."
    )
