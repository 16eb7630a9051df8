"""The slice loop as a generator, for programs that do without Prefect."""

import atexit
import os
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..kernels.errors import suggest
from ..storage import Status, read_status
from .errors import BadInput, Stopped
from .options import OPTIONS, Options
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
    from .planning.plan import Request

    known = [option.name for option in OPTIONS]
    if unknown := options.keys() - known:
        raise BadInput(f"There is no option {min(unknown)}. {suggest(min(unknown), known)}")
    news = threading.Event()
    request = Request(workload, store, params, inputs or {}, extend, Options(**options))
    return _follow(Session(request, lambda checkpoint: news.set()), news)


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
