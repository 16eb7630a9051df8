"""One flow run of `slicewise serve`, in a child process. It is sent the run's id, and stops at the next message."""

import signal
import sys
import threading

from prefect import get_client
from prefect.engine import handle_engine_signals
from prefect.flow_engine import run_flow

from ...tasks.process.child import Link
from ..campaign_flow import campaign


def main(link: Link) -> None:
    run_id = link.receive()

    def stop_when_told() -> None:
        link.receive()
        signal.raise_signal(signal.SIGTERM)  # From within, since on Windows one from outside only kills.

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=stop_when_told, daemon=True).start()
    with handle_engine_signals(run_id), get_client(sync_client=True) as client:
        run_flow(campaign, flow_run=client.read_flow_run(run_id), return_type="state")
    sys.exit()  # Prefect sends its last events as the interpreter exits.
