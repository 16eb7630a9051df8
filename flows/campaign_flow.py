"""The `campaign` flow."""

import logging
import os
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import httpx
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, CancelledRun
from prefect.runtime import flow_run
from prefect.states import Completed

from ..storage import Status, StoreError, read_status
from ..storage.store import Store
from ..tasks.errors import Stopped
from ..tasks.loop.session import Session
from ..tasks.options import OPTIONS, Options, taking
from ..tasks.planning.request import Request
from .deployed import run_deployed
from .prefect_internals import InterceptedFlow
from .reporting.reporter import run_reported
from .run_owners import FLOW, run_name, this_run
from .schedules import QUEUE
from .server import some_server

log = logging.getLogger("slicewise")

# What `conduct` hands to the flow's body: its session, and the flow run that it is a subflow of.
_conducted: ContextVar[tuple[Session, FlowRun | None] | None] = ContextVar("conducted", default=None)


@taking(OPTIONS)
def _campaign(
    workload: Any,
    store: str | Path,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    extend: bool = False,
    **options: Any,
) -> Status:
    """Run a campaign, or resume it, until it is done or its time is up.

    Args:
        workload: A built-in name, file.py[:name], module:name or the workload itself. None finds it through the store.
        store: The folder of the campaign, or its s3:// address.
        params: Values for the workload's parameters. None resumes with those in the store.
        inputs: Arrays, or paths of .npy files or Zarr arrays. They are copied into a new store.
        extend: Continue the campaign to a larger value of the parameter that the workload names for that.
    """
    if conducted := _conducted.get():
        ending: Any = run_reported(*conducted)
    elif this_run().deployment_id:
        ending = run_deployed(_request(workload, store, params, inputs, extend, **options))
    else:  # `with_options` gives a plain flow, which starts here.
        with Session(_request(workload, store, params, inputs, extend, **options)) as session:
            ending = run_reported(session)
    return ending  # Prefect gives the caller the status that a state carries.


class _Campaign(InterceptedFlow):
    """A flow that checks its request before Prefect starts, and brings a server if there is none."""

    def intercept(self, parameters: dict[str, Any], return_state: bool, wait_for: Any) -> Any:
        with Session(_request(**parameters)) as session:
            if session.finish_if_done() and not return_state:
                return read_status(session.plan.store.path)
            try:
                return self.conduct(session, return_state, wait_for)
            except Stopped:  # Its time ran out while it waited for a GPU.
                status = read_status(session.plan.store.path)
                return Completed(name="Stopped", data=status) if return_state else status

    def conduct(self, session: Session, return_state: bool = False, wait_for: Any = None) -> Any:
        """Run the session in a new flow run, or without one if no server can be had. It may have begun already."""

        def begin() -> None:
            """A mistake in the workload is raised here, and not after the wait for a server."""
            if not wait_for:
                session.begin()
            session.prepare()

        session.start()
        parent = FlowRunContext.get()
        token = _conducted.set((session, parent.flow_run if parent else None))
        try:
            with some_server(begin, session.interrupted) as is_up:
                session.prepare()
                if is_up and not session.interrupted.is_set():
                    return self.run_in_engine(**_shown(session), return_state=return_state, wait_for=wait_for)
        except httpx.HTTPError as error:
            log.warning("Prefect stopped answering (%s), so it does not show all of this run.", error)
        except (CancelledRun, Abort):
            if not (session.outcome and session.outcome.done()):
                raise
        finally:
            _conducted.reset(token)
        return session.run()


def _request(workload: Any, store: Any, params: Any, inputs: Any, extend: bool, **options: Any) -> Request:
    return Request(workload, store, params, inputs or {}, extend, Options(**options))


def _shown(session: Session) -> dict[str, Any]:
    """The parameters for Prefect to show. Arrays and functions stay with the session."""
    plan, request = session.plan, session.plan.request
    return {
        "workload": plan.location.reference,
        "store": str(plan.store.path),
        "params": {name: str(value) for name, value in plan.bound.given_params.items()},
        "inputs": {
            n: os.fspath(v) if isinstance(v, str | Path) else "array" for n, v in request.inputs.items()
        },
        "extend": request.extend,
        **vars(request.options),
    }


def _run_name() -> str:
    try:
        store = flow_run.parameters["store"]
        return QUEUE if store == QUEUE else run_name(Store(store))
    except StoreError:  # The run itself will say why.
        return FLOW


campaign = _Campaign(
    _campaign, name=FLOW, flow_run_name=_run_name, validate_parameters=False, persist_result=False
)
