"""Takes the program's threads through the phases of a save or a restore. threads.c is the other side."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..loader import Loader, set_word, system_call
from ..native.layout import ThreadPhase, ThreadSlot
from ..system_calls import NUMBERS

_PATIENCE = 600  # Seconds for a thread to stop. It may be within one long write.


def living(loader: Loader) -> list[ThreadSlot]:
    slots = loader.lasting.threads
    real_ids = np.frombuffer(memoryview(slots), np.int32).reshape(len(slots), -1)[:, 0].copy()
    return [slots[index] for index in np.flatnonzero(real_ids).tolist()]


def start(loader: Loader) -> None:
    """Makes those of the table. They wait for `let_go`."""
    _bring_to(ThreadPhase.STARTING, loader)


def let_go(loader: Loader) -> None:
    set_word(loader.control.phase, ThreadPhase.RUNNING)


def stop(loader: Loader, serve: Callable[[], None]) -> None:
    """A thread that is within a trap stops only once that has been served."""

    def hurry(late: set[int]) -> None:
        _send_stop(loader, late)
        serve()

    _bring_to(ThreadPhase.STOPPING, loader, hurry)
    _bring_to(ThreadPhase.NOTING, loader)


def start_and_stop_at_once(loader: Loader) -> None:
    """Each returns to its saved registers, where it finds the signal waiting. Raises if one cannot."""
    count = len(living(loader))
    start(loader)
    _send_stop(loader, {thread.real_id for thread in living(loader)})
    _bring_to(ThreadPhase.STOPPING, loader)
    if len(living(loader)) != count:
        raise ProcessLookupError("a thread has crashed")


def _send_stop(loader: Loader, real_ids: set[int]) -> None:
    for real_id in real_ids - {0}:
        with suppress(ProcessLookupError):
            system_call(NUMBERS["tgkill"], loader.pid, real_id, signal.SIGSTKFLT)


def _bring_to(phase: ThreadPhase, loader: Loader, hurry: Callable[[set[int]], None] = lambda _: None) -> None:
    def find_late() -> set[int]:
        return {thread.real_id for thread in living(loader) if thread.phase != phase}

    set_word(loader.control.phase, phase)
    give_up = time.monotonic() + _PATIENCE
    while late := find_late() or find_late():  # Twice, since a thread may have started another meanwhile.
        loader.check_alive()
        hurry(late)
        if time.monotonic() > give_up:
            raise TimeoutError(f"A thread of the program has not stopped within {_PATIENCE} s.")
        time.sleep(100e-6)
