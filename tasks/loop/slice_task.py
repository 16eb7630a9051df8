"""The Prefect task around one slice."""

import os
from collections.abc import Callable

os.environ["DO_NOT_TRACK"] = "1"  # Prefect reads this as it is imported, and would otherwise report its use.

from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from ..errors import Fault


def _is_fault(task: Any, run: Any, state: Any) -> bool:
    return isinstance(state.data, Fault)


# The waits between retries are the loop's own, since they depend on the store and must yield to a stop.
@task(name="slice", retry_condition_fn=_is_fault, cache_policy=NO_CACHE, persist_result=False)
def run_slice(work: Any) -> None:
    work()


def run_as_task(work: Callable[[], None], name: str, retries: int) -> None:
    run_slice.with_options(task_run_name=name, retries=retries)(work)
