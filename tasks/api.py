"""What programs can do without Prefect: run the slice loop as a generator, and create, fork or verify a campaign."""

import atexit
import os
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..storage import Damaged, Status, read_status
from .errors import Stopped
from .options import Options, options_of
from .process.threads import in_background

if TYPE_CHECKING:
    from .loop.session import Session


def checkpoints(
    workload: Any,
    store: str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    extend: bool = False,
    **options: Any,
) -> Generator[Status, None, None]:
    """Run a campaign, or resume it, and yield its status after each checkpoint and when the run has ended.

    The arguments are those of `slicewise.flows.campaign`. The devices do not wait for the caller, who is given
    the latest checkpoint. Closing the generator checkpoints and stops.
    """
    # The quick commands import this package too, and need neither of these.
    from .loop.session import Session
    from .planning.request import Request

    news = threading.Event()
    request = Request(workload, store, params, inputs or {}, extend, options_of(options))
    return _follow(Session(request, lambda checkpoint: news.set()), news)


def create(
    workload: Any,
    store: str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    extend: bool = False,
    *,
    accept_code: bool = False,
) -> Status:
    """Check and compile the workload, and make the campaign's store, without computing.

    The arguments are those of `slicewise.flows.campaign`. A campaign that exists as asked is left as it is.
    """
    from .creation import create_campaign
    from .planning.request import Request

    create_campaign(Request(workload, store, params, inputs or {}, extend, Options(accept_code=accept_code)))
    return read_status(store)


def fork(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    workload: Any = None,
    accept_code: bool = False,
) -> Status:
    """Make a new campaign that goes on from the last checkpoint of chains or a simulation, without computing.

    It has the old one's state, step and random streams, and its parameters and inputs but for those given. Its totals,
    records and frames begin empty. The old campaign may be running, and is not changed.
    """
    from .forking import fork_campaign
    from .planning.request import Request

    fork_campaign(old, Request(workload, new, params, inputs or {}, options=Options(accept_code=accept_code)))
    return read_status(new)


def verify(
    store: str | os.PathLike[str],
    *,
    repair: bool = False,
    workload: Any = None,
    device: str = "auto",
    accept_code: bool = False,
) -> list[Damaged]:
    """Check every checksum, and that all work is covered once. Returns the damage, or what `repair` left of it."""
    from ..storage.store import Store
    from ..storage.verify import find_damage
    from . import repair as repairing
    from .planning.request import Request

    found = find_damage(Store(store).require())
    if not (found and repair):
        return found
    return repairing.repair(
        Request(workload, store, options=Options(device=device, accept_code=accept_code)), found
    )


def _follow(session: "Session", news: threading.Event) -> Generator[Status, None, None]:
    def run() -> None:
        with session, suppress(Stopped):
            if not session.finish_if_done():
                session.run()

    def end() -> None:
        session.stop()
        wait([running])

    store, running = session.plan.store, in_background(run)
    running.add_done_callback(lambda _: news.set())
    atexit.register(end)  # A generator that is left open is closed only after its threads are frozen.
    try:
        while True:
            if news.wait(0.25):  # On Windows, Ctrl-C ends no wait.
                news.clear()
                if running.done():
                    break
                if (status := read_status(store.path)).state == "running":
                    yield status
    finally:
        end()
        atexit.unregister(end)
    running.result()
    if store.exists():
        yield read_status(store.path)
