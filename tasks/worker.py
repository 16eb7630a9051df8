"""The worker: the process that owns one device. A watchdog kill poisons it, and nothing else."""

import pickle
import sys
import threading
import time
import traceback
from queue import Queue
from typing import Any

from ..kernels.errors import DeviceError, ItemError, WorkloadError
from ..kernels.fingerprint import fingerprint
from ..kernels.loading import load
from ..kernels.native import Program, compile_for, open_backend
from ..kernels.native.launches import Launcher
from ..kernels.plain import run_plain, users_traceback
from ..kernels.sweep import BoundSweep, bind
from .child import Link
from .messages import Finished, Job, Ready, Setup, Trouble

# A slice's records wait in memory for its commit, so this many end it early.
MOST_SLICE_BYTES = 128 * 2**20
EXPLAINING_SECONDS = 0.9


def main(link: Link) -> None:
    # Sending has a thread of its own, so that launches go on meanwhile. The short queue bounds memory.
    outbox: Queue[Any] = Queue(2)
    threading.Thread(target=lambda: any(map(link.send, iter(outbox.get, None))), daemon=True).start()
    try:
        device, setup, kept = link.receive()
        program = pickle.loads(kept) if kept else compile_for(device, _bind(setup))
        launcher = Launcher(open_backend(device, program, setup.inputs))
        outbox.put(Ready(program.kind, program.uses_floats, kept or _pickled(program)))
        while message := link.receive():
            if isinstance(message, Job):
                outbox.put(_do(message, launcher, setup, link, outbox))
    except WorkloadError as error:
        outbox.put(error)
    except DeviceError as error:
        outbox.put(Trouble(str(error), error.watchdog))
    except Exception as error:
        outbox.put(Trouble("".join(traceback.format_exception_only(error)).strip()[-1000:]))


def _bind(setup: Setup) -> BoundSweep:
    sys.path[:] = setup.search_path
    sweep = load(setup.location)
    found = fingerprint(sweep.visit)
    if changed := sorted({name for name, _ in found.items() ^ setup.code.items()}):
        raise WorkloadError(
            f"A new worker finds other code in {setup.location.reference} than this run began with: "
            f"{', '.join(changed)}. Was it edited, or does a constant differ each time that it is imported?"
        )
    return bind(sweep, setup.params, setup.inputs)


def _pickled(program: Program) -> bytes:
    try:
        return pickle.dumps(program)
    except pickle.PicklingError:
        return b""


def _do(job: Job, launcher: Launcher, setup: Setup, link: Link, outbox: Queue[Any]) -> Finished | ItemError:
    began, size = time.monotonic(), 0

    def enough() -> bool:
        # All that can arrive during a job is Stop.
        return time.monotonic() - began >= job.seconds or size >= MOST_SLICE_BYTES or link.has_mail()

    try:
        for batch in launcher.run(job.work, job.budget, enough):
            size += sum(column.nbytes for block in batch.records for column in block.values())
            outbox.put(batch)
            sys.stdout.flush()
    except ItemError as error:
        return ItemError(error.index, error.reason or _explain(setup, error.index))
    return Finished(time.monotonic() - began)


def _explain(setup: Setup, index: int) -> str:
    """Compiled code only tells that it raised. Plain Python tells what and where, if it is quick enough."""
    found = ["raised an exception"]

    def replay() -> None:
        try:
            list(run_plain(_bind(setup), range(index, index + 1)))
            found[0] += ", though not in plain Python, so look for an integer that wraps"
        except WorkloadError:
            pass  # The source has changed since it was compiled.
        except Exception as error:
            found[0] += f":\n{users_traceback(error)}"

    thread = threading.Thread(target=replay, daemon=True)
    thread.start()
    thread.join(EXPLAINING_SECONDS)
    return found[0]
