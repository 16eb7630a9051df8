"""The `campaign` flow."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import fields
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.exceptions import Abort, CancelledRun
from prefect.runtime import flow_run
from prefect.states import Completed
from prefect.utilities.callables import get_call_parameters

from ..storage import Status, StoreError, read_status
from ..storage.store import Store
from ..tasks.errors import Stopped
from ..tasks.loop.session import Session
from ..tasks.loop.slice_task import retry_with_prefect
from ..tasks.options import Duration, Options
from ..tasks.planning.plan import Request
from .deployed import run_deployed
from .reporter import Narrator
from .run_owners import FLOW, this_run
from .server import some_server

log = logging.getLogger("slicewise")

_prepared: ContextVar[Callable[[], State] | None] = ContextVar("prepared", default=None)


def _campaign(
    workload: Any,
    store: str | Path,
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    extend: bool = False,
    device: Sequence[str] | str = Options.device,
    launch: Duration | None = Options.launch,
    slice: Duration = Options.slice,
    duration: Duration | None = Options.duration,
    audit: str | float = Options.audit,
    hang_after: Duration = Options.hang_after,
    accept_code: bool = Options.accept_code,
    share: str | float | None = Options.share,
    sms: str | int | None = Options.sms,
    max_temperature: str | float | None = Options.max_temperature,
    give_way: bool | None = Options.give_way,
) -> Status:
    """Run a campaign, or resume it, until it is done or its time is up.

    Args:
        workload: A built-in name, file.py[:name], module:name or the workload itself. None finds it through the store.
        store: The folder of the campaign, or its s3:// address.
        params: Values for the workload's parameters. None resumes with those in the store.
        inputs: Arrays, or paths of .npy files or Zarr arrays. They are copied into a new store.
        extend: Continue the campaign to a larger value of the parameter that the workload names for that.
        device: auto, cpu or cuda:N, or a list of them.
        launch: The budget of one launch, such as 5ms.
        slice: The time between checkpoints.
        duration: Checkpoint and stop after this long, such as 8h.
        audit: Compute this share of the work twice, such as 1%, and compare.
        hang_after: Take a launch that has not ended after this long to be hung.
        accept_code: Go on although the workload's code has changed.
        share: The most of the time that the campaign holds a device, such as 50%.
        sms: Keep to this many multiprocessors.
        max_temperature: Lower the share to keep a GPU below so many degrees Celsius.
        give_way: Rest while another process computes on the same GPU.
    """
    ending: Any = _ending(_request(locals()))  # Prefect gives the caller the status that a state carries.
    return ending


def _ending(request: Request) -> State | Status:
    if perform := _prepared.get():
        return perform()
    if this_run().deployment_id:
        return run_deployed(request)
    with Session(request) as session:  # `with_options` gives a plain flow, which starts here.
        if session.finish_if_done():
            return read_status(request.store)
        with Narrator(session) as narrator, suppress(Stopped):
            session.run(retry_with_prefect)
        return narrator.state_of(read_status(request.store))


class _Campaign(Flow[..., Status]):
    """A flow that checks its request before Prefect starts, and brings a server if there is none."""

    def __call__(self, *args: Any, return_state: bool = False, wait_for: Any = None, **kwargs: Any) -> Any:  # pyright: ignore
        with Session(_request(get_call_parameters(self.fn, args, kwargs))) as session:
            if session.finish_if_done() and not return_state:
                return read_status(session.plan.store.path)
            try:
                return self.conduct(session, return_state=return_state, wait_for=wait_for)
            except Stopped:  # Its time ran out while it waited for a GPU.
                status = read_status(session.plan.store.path)
                return Completed(name="Stopped", data=status) if return_state else status

    def conduct(self, session: Session, **prefect: Any) -> Any:
        outcome: Future[Status] = Future()
        parent = FlowRunContext.get()

        def perform() -> State:
            with Narrator(session, parent.flow_run if parent else None) as narrator:
                try:
                    outcome.set_result(session.run(retry_with_prefect))
                except Exception as error:
                    outcome.set_exception(error)
            return narrator.state_of(outcome.result())

        session.start()
        token = _prepared.set(perform)
        try:
            with some_server(meanwhile=session.prepare) as is_up:
                if is_up and not session.stopping.is_set():
                    return super().__call__(**_shown(session), **prefect)
        except httpx.HTTPError as error:
            log.warning("Prefect stopped answering (%s), so it does not show all of this run.", error)
        except (CancelledRun, Abort):
            if not outcome.done():
                raise
        finally:
            _prepared.reset(token)
        return outcome.result() if outcome.done() else session.run()


def _request(given: Mapping[str, Any]) -> Request:
    options = Options(**{field.name: given[field.name] for field in fields(Options)})
    return Request(
        given["workload"], given["store"], given["params"], given["inputs"] or {}, given["extend"], options
    )


def _shown(session: Session) -> dict[str, Any]:
    """The parameters for Prefect to show. Arrays and functions stay with the session."""
    plan, request = session.plan, session.plan.request
    return {
        "workload": plan.location.reference,
        "store": str(plan.store.path),
        "params": {name: str(value) for name, value in plan.bound.params.items()},
        "inputs": {
            n: os.fspath(v) if isinstance(v, str | Path) else "array" for n, v in request.inputs.items()
        },
        "extend": request.extend,
        **vars(request.options),
    }


def _run_name() -> str:
    try:
        return Store(flow_run.parameters["store"]).name
    except StoreError:  # The run itself will say why.
        return FLOW


campaign = _Campaign(
    _campaign, name=FLOW, flow_run_name=_run_name, validate_parameters=False, persist_result=False
)
