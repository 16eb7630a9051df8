"""The child process of one run that `slicewise serve` or the queue starts. `children.py` has its messages."""

import logging
import signal
import sys
from contextlib import closing, suppress
from dataclasses import replace
from uuid import UUID

from prefect import tags

from ...storage import Damaged
from ...storage.errors import Busy
from ...storage.schema import claims
from ...tasks.devices.discovery import Device
from ...tasks.errors import REFUSALS, CampaignFailed, Stopped
from ...tasks.loop.session import Session
from ...tasks.planning.plan import make_plan
from ...tasks.planning.request import Request
from ...tasks.process.child import Link
from ...tasks.process.threads import in_background
from ...tasks.workers.handle import start_worker
from ...tasks.workers.precompiling import precompile
from ..campaign_flow import campaign
from ..children import Ended, RunPhase
from ..deployed import check_owners
from ..prefect_internals import execute_run
from ..run_owners import QUEUED_TAG


def main(link: Link) -> None:
    logging.getLogger("slicewise").setLevel(logging.INFO)
    order, problem = link.receive(), ""
    try:
        with suppress(Stopped, Busy):
            _run_due(link, order) if isinstance(order, UUID) else _run_queued(link, *order)
    except (*REFUSALS, CampaignFailed, Damaged, OSError) as error:
        problem = str(error)
    link.send(Ended(problem))
    sys.exit()  # Prefect sends its last events as the interpreter exits.


def _run_due(link: Link, run_id: UUID) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # From within, since on Windows a signal from outside only kills.
    in_background(link.receive).add_done_callback(lambda _: signal.raise_signal(signal.SIGTERM))
    execute_run(campaign, run_id)


def _run_queued(link: Link, request: Request, likely_device: Device) -> None:
    check_owners(request)
    with closing(start_worker()) as spare:
        precompile(make_plan(request, will_write=True), likely_device)
        link.send(RunPhase.READY)
        device = link.receive()
        request = replace(request, options=replace(request.options, device=device.name))
        check_owners(request)  # Days may have passed, so it checks and plans again.
        with Session(request) as session, tags(QUEUED_TAG):
            in_background(link.receive).add_done_callback(lambda _: session.stop())
            session.stop_at_a_stall()
            store = session.plan.store
            if session.finish_if_done():
                return
            session.start(device, spare)
            head = store.read()
            if head.paused or head.failure or len(claims.running(head, store.path)) > 1:
                return  # Since the runner looked. Another machine's runner may have taken it in the same moment.
            session.prepare()
            link.send(RunPhase.RUNNING)
            # The next campaign need not wait for this one's last reports to Prefect.
            session.begin().add_done_callback(lambda ended: ended.exception() or link.send(Ended()))
            campaign.conduct(session)
