"""One flow run of `slicewise serve`, in a child process. It is sent the run's id, and stops at the next message."""

import signal
import sys
import threading

from ...tasks.process.child import Link
from ..campaign_flow import campaign
from ..prefect_internals import execute_run


def main(link: Link) -> None:
    run_id = link.receive()

    def stop_when_told() -> None:
        link.receive()
        signal.raise_signal(signal.SIGTERM)  # From within, since on Windows one from outside only kills.

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=stop_when_told, daemon=True).start()
    execute_run(campaign, run_id)
    sys.exit()  # Prefect sends its last events as the interpreter exits.
