"""Forks a campaign while it runs and is being struck."""

import shutil
import subprocess
import sys
import time

from slicewise.storage import StoreError, read_status

from .outcome import outcome, require_same
from .victim import uninterrupted


def fork_meanwhile(old, new, share, has_ended):
    """Once `old` has done that share of its work. Returns False if it was too near its end by then."""
    while not has_ended() and not _has_done(old, share):
        time.sleep(0.2)
    command = [sys.executable, "-m", "slicewise.cli", "fork", old, new]
    ended = subprocess.run(command, capture_output=True, text=True)
    if ended.returncode and not ("give it more" in ended.stderr or "moves on faster" in ended.stderr):
        raise RuntimeError(f"the fork failed: {ended.stderr}")
    return not ended.returncode


def finish_fork(lane, workload, store, whole):
    """Struck like any campaign, it must equal a copy that is left alone, and end in the state of `whole`."""
    twin = shutil.copytree(store, store.with_suffix(".twin"))
    lane.finish(workload, None, store)
    found = outcome(store)
    require_same(found, uninterrupted(workload, None, twin, lane.device), "its uninterrupted copy")
    require_same(_state(found), _state(whole), "the campaign that it was forked from")
    shutil.rmtree(twin)


def _has_done(store, share):
    try:
        status = read_status(store)
    except StoreError:  # It is not made yet.
        return False
    return status.done > share * status.total


def _state(arrays):
    return {name: digest for name, digest in arrays.items() if name.startswith("state/")}
