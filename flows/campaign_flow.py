"""The `campaign` flow."""

import os
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import fields
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.runtime import flow_run
from prefect.utilities.callables import get_call_parameters

from ..storage import Status, read_status
from ..tasks.options import Duration, Options
from ..tasks.plan import Request
from ..tasks.session import Session
from ..tasks.slice_task import retry_with_prefect
from .server import some_server

_session: ContextVar[Session | None] = ContextVar("session", default=None)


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
) -> Status:
    """Run a campaign, or resume it, until it is done or its time is up.

    Args:
        workload: A built-in name, file.py[:name], module:name or a Sweep. None finds it through the store.
        store: The folder of the campaign.
        params: Values for the workload's parameters. None resumes with those in the store.
        inputs: Arrays, or paths of .npy files or Zarr arrays. They are copied into a new store.
        extend: Continue the campaign to a larger value of the parameter that the workload names for that.

    The other arguments are the command line's options. `duration` is `--for`.
    """
    if session := _session.get():
        return session.run(retry_with_prefect)
    with Session(_request(locals())) as session:  # A deployment calls this function, and not the flow.
        return read_status(store) if session.finish_if_done() else session.run(retry_with_prefect)


class _Campaign(Flow[..., Status]):
    """A flow that checks its request before Prefect starts, and brings a server if there is none."""

    def __call__(self, *args: Any, return_state: bool = False, wait_for: Any = None, **kwargs: Any) -> Any:  # pyright: ignore
        with Session(_request(get_call_parameters(self.fn, args, kwargs))) as session:
            if session.finish_if_done() and not return_state:
                return read_status(session.plan.store.path)
            return self.conduct(session, return_state=return_state, wait_for=wait_for)

    def conduct(self, session: Session, **prefect: Any) -> Any:
        session.start()
        plan, token = session.plan, _session.set(session)
        try:
            with some_server(meanwhile=session.prepare) as is_up:
                if not is_up or session.stopping.is_set():
                    return session.run()
                # These are for Prefect to show. Arrays and functions stay with the session.
                return super().__call__(
                    plan.location.reference,
                    str(plan.store.path),
                    params={name: str(value) for name, value in plan.bound.params.items()},
                    inputs={
                        n: os.fspath(v) if isinstance(v, str | Path) else "array"
                        for n, v in plan.request.inputs.items()
                    },
                    extend=plan.request.extend,
                    **vars(plan.request.options),
                    **prefect,
                )
        finally:
            _session.reset(token)


def _request(given: Mapping[str, Any]) -> Request:
    options = Options(**{field.name: given[field.name] for field in fields(Options)})
    return Request(
        given["workload"], given["store"], given["params"], given["inputs"] or {}, given["extend"], options
    )


def _run_name() -> str:
    return Path(flow_run.parameters["store"]).name


campaign = _Campaign(
    _campaign, name="campaign", flow_run_name=_run_name, validate_parameters=False, persist_result=False
)
