"""One run of a queued campaign, in a child process. `queueing/run.py` has its messages."""

import logging
import sys
from contextlib import suppress
from dataclasses import replace

from prefect import tags

from ..storage import Damaged
from ..storage.errors import Busy
from ..storage.schema import claims
from ..tasks.errors import REFUSALS, CampaignFailed, Stopped
from ..tasks.loop.session import Session
from ..tasks.options import options_of
from ..tasks.planning.request import Request
from ..tasks.process.child import Link
from ..tasks.process.threads import in_background
from ..tasks.workers.precompiling import precompile
from .campaign_flow import campaign
from .deployed import check_owners
from .queueing.run import QUEUED_TAG, Ended, Phase


def main(link: Link) -> None:
    logging.getLogger("slicewise").setLevel(logging.INFO)
    problem = ""
    try:
        with suppress(Stopped, Busy):
            _run(link)
    except (*REFUSALS, CampaignFailed, Damaged, OSError) as error:
        problem = str(error)
    link.send(Ended(problem))
    sys.exit()  # Prefect sends its last events as the interpreter exits.


def _run(link: Link) -> None:
    entry, likely_device = link.receive()
    request = Request(None, entry.store, options=options_of(entry.options), is_scheduled=True)
    check_owners(request)
    precompile(Session(request).plan, likely_device)
    link.send(Phase.READY)

    request = replace(request, options=replace(request.options, device=link.receive()))
    check_owners(request)  # Days may have passed, so it checks and plans again.
    with Session(request) as session:
        in_background(lambda: (link.receive(), session.stop()))
        store = session.plan.store
        if session.finish_if_done():
            return
        session.start()
        head = store.read()
        if head.paused or head.failure or len(claims.running(head, store.path)) > 1:
            return  # Since the runner looked. Another machine's runner may have taken it in the same moment.
        session.prepare()
        link.send(Phase.RUNNING)
        with tags(QUEUED_TAG):
            campaign.conduct(session)
