"""One run of a campaign, as a process to be killed. It prints a line of JSON at each checkpoint."""

import json
import logging
import sys
import time

from slicewise.storage import read_status
from slicewise.tasks.context import RunContext
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request
from slicewise.tasks.workers import handle

WORKER = "soaking.worker"
FAULTS = ("worker died", "device error", "hang", "watchdog")


def main(workload, store, params, options, prefect):
    def checkpointed(checkpoint):
        launches, now = checkpoint.launches, time.time()
        counts = read_status(store).history_counts
        # The device's clock is not the host's. Counting back from now errs late, by the time of one commit.
        began = now - ((launches[-1][1] - launches[0][0]) / 1e9 if launches else 0)
        print(json.dumps({"began": began, "faults": sum(counts.get(kind, 0) for kind in FAULTS)}), flush=True)

    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.disable(logging.INFO)  # A line for each task would bury the faults.
    handle.WORKER = WORKER
    RunContext.echo = lambda *output: None  # A whole program would print amid the lines of JSON.
    with Session(Request(workload, store, params, options=Options(**options)), checkpointed) as session:
        if session.finish_if_done():
            return
        if prefect:
            session.begin()
            from slicewise.flows import campaign

            campaign.conduct(session)
        else:
            session.run()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
