"""The Prefect task around one slice."""

import os

os.environ["DO_NOT_TRACK"] = "1"  # Prefect reads this as it is imported, and would otherwise report its use.

from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import TagsContext

from .. import policy
from ..errors import Fault
from .device_loop import Shift


def _is_fault(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.data, Fault)


# The waits between retries are the shift's own, since they depend on the store and must yield to a stop.
@task(
    name="slice",
    retries=policy.RETRIES,
    retry_condition_fn=_is_fault,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def run_slice(work: Any) -> None:
    work()


def retry_with_prefect(shift: Shift) -> None:
    name = f"slice {shift.slices + 1} on {shift.station.device.name}"
    with (
        TagsContext()
    ):  # For a task with tags Prefect first asks the API for a slot, and the device would wait.
        run_slice.with_options(task_run_name=name)(shift.run_slice)
