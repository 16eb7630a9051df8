"""A flow run that a deployment started. It has a process to itself, and nobody is there to watch."""

import logging
import os
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import httpx
from prefect.client.schemas.objects import State
from prefect.states import Failed

from ..kernels.loading.finding import is_file_name, is_program_name
from ..storage import Damaged
from ..storage.errors import Busy
from ..storage.reader import head_if_readable
from ..storage.schema import claims
from ..storage.store import Store
from ..tasks.errors import REFUSALS, BadInput, CampaignFailed
from ..tasks.loop.session import Session
from ..tasks.planning.request import Request
from ..tasks.process.signals import on_shutdown, stop_signals
from . import run_owners, scheduled_runs, schedules
from .queueing import pool
from .reporting.events import report_stall
from .reporting.reporter import run_reported
from .server import impatient_client


def run_deployed(request: Request) -> State:
    logging.getLogger("slicewise").setLevel(logging.INFO)
    if request.store == schedules.QUEUE:
        stop = threading.Event()
        with impatient_client() as client, _stopping_on_signals(stop.set):
            return pool.run_runner(client, run_owners.this_run(), stop)
    store = None
    try:
        check_absolute(request)
        store = Store(request.store)
        check_owners(request)
        check_unrounded(request)
        return _run(request)
    except (*REFUSALS, CampaignFailed, Damaged, OSError) as error:
        is_tick = run_owners.is_tick(run_owners.this_run())
        if isinstance(error, Busy):
            if is_tick:
                return scheduled_runs.skipped(str(error))
        elif store and (is_tick or head_if_readable(store)):
            with impatient_client() as client:
                report_stall(client, store, str(error))
        return Failed(message=str(error))  # It says all that a traceback would bury.


def check_absolute(request: Request) -> None:
    paths = {f"input {name}": path for name, path in request.inputs.items() if isinstance(path, str)}
    paths["store"] = os.fspath(request.store)
    if isinstance(request.workload, str) and any(
        map(is_file_name, (request.workload, request.workload.rpartition(":")[0]))
    ):
        paths["workload"] = request.workload
    if isinstance(request.workload, str) and is_program_name(request.workload):
        paths["program"] = request.workload
    for what, path in paths.items():
        if "://" not in path and not Path(path).expanduser().is_absolute():
            raise BadInput(
                f"The {what} {path} is a relative path. A deployment does not run in your folder, and a worker "
                "deletes the one that it does run in. Give the absolute path."
            )


def check_unrounded(request: Request) -> None:
    """Prefect's UI turns each number into a float, and sends the shortest digits that give that float."""

    def is_doubtful(value: object) -> bool:
        if isinstance(value, list):
            return any(map(is_doubtful, value))
        # From 1e21 on, it sends an exponent, so the value arrives as a float.
        return (
            isinstance(value, int) and 2**53 <= abs(value) < 10**21 and Decimal(repr(float(value))) == value
        )

    for name, value in (request.params or {}).items():
        if is_doubtful(value):
            raise BadInput(
                f"The parameter {name} is {value}, to which a browser may have rounded another number. "
                "Write it as a string, in quotes."
            )


def check_owners(request: Request) -> None:
    """A reboot empties /tmp. Any user could then put code where a schedule or a queue will look for yours."""
    store = Store(request.store)
    if isinstance(store.path, Path):
        _check_owner(store.path)
    reference, folder = request.workload, ""
    if reference is None and store.exists():
        manifest = store.read().manifest
        reference, folder = manifest.reference, manifest.folder
    if isinstance(reference, str):
        for path in filter(os.path.isabs, (reference, reference.rpartition(":")[0], folder)):
            _check_owner(Path(path))


def _check_owner(path: Path) -> None:
    if sys.platform == "win32":  # There each user has a temporary folder of their own.
        return
    for part in (path, *path.parents):
        with suppress(FileNotFoundError, NotADirectoryError):
            if part.parent.stat().st_mode & stat.S_IWOTH and part.lstat().st_uid not in (0, os.geteuid()):
                raise BadInput(
                    f"{part} is another user's, in a folder where anyone can write, so its code is not run "
                    "unattended. Keep the store and the workload in a folder of your own."
                )


def _run(request: Request) -> State:
    run, store = run_owners.this_run(), Store(request.store)
    with impatient_client() as client:
        if run_owners.is_tick(run):
            verdict = scheduled_runs.judge(client, run)
            if isinstance(verdict, scheduled_runs.Skip):
                return scheduled_runs.skipped(verdict.reason)
            options = replace(request.options, duration=verdict.seconds)
            request = replace(request, options=options, take_over=verdict.take_over, is_scheduled=True)
        with suppress(httpx.HTTPError):
            run_owners.label(client, run, claims.this_process(store.path))
            run_owners.mark_crashed_runs(client)

    with Session(request) as session, _stopping_on_signals(session.stop):
        state = run_reported(session)
    if store.exists() and store.read().finished:
        with suppress(httpx.HTTPError), impatient_client() as client:  # Else the next tick does it.
            schedules.remove(client, run.deployment_id, store.path)
    return state


@contextmanager
def _stopping_on_signals(stop: Callable[[], object]) -> Iterator[None]:
    """Prefect's handler raises, so that a second signal would cut the checkpoint short."""
    numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
    on_shutdown(stop)
    before = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
