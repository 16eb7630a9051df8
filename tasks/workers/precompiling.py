"""Compiles a workload in a child process, to find its faults and to have its code in the cache for a worker."""

from queue import Empty

from ...kernels.faults import CodeFault
from ..devices.discovery import Device
from ..errors import CampaignFailed
from ..planning.plan import Plan
from ..process.child import Child
from .handle import COMPILE_SECONDS

COMPILER = f"{__package__}.compiler"


def precompile(plan: Plan, device: Device) -> tuple[CodeFault, ...]:
    """It takes none of the device's memory or time."""
    try:
        answer = Child.ask(COMPILER, (plan.recipe(), device.id), COMPILE_SECONDS)
    except Empty:
        answer = "the compiler did not end"
    if isinstance(answer, tuple):
        return answer
    if isinstance(answer, Exception):
        raise answer
    cause = answer or "the compiler died"
    raise CampaignFailed(f"The workload could not be compiled for {device.name}: {cause}.")
