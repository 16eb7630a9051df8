"""Records a *stall*: a campaign should be advancing, and is not. Whatever its cause, the next checkpoint ends it."""

import json
import logging
import time
from contextlib import suppress
from dataclasses import asdict, replace

from ..storage import Damaged, StoreError
from ..storage.files.credentials import redacted
from ..storage.files.notes import StallNote
from ..storage.reader import head_if_readable, stall_of
from ..storage.schema import claims
from ..storage.schema.entries import Stall
from ..storage.schema.head import FORMAT, Head
from ..storage.store import Store

LONGEST_CAUSE = 1000

log = logging.getLogger("slicewise")


def record_stall(store: Store, cause: str, stops_all: bool = False) -> None:
    """On this machine, and for other machines in the head, if that can be written.

    Unless the cause `stops_all` devices, there is no stall while any device has work.
    """
    head, now = head_if_readable(store), time.time()
    if head and (head.outcome != "unfinished" or head.paused):
        return
    if head and not stops_all and any(claim.spans for claim in claims.running(head, store.path)):
        return
    note, before, cause = StallNote(store.path), stall_of(store, head), redacted(cause)[:LONGEST_CAUSE]
    stall = Stall(cause, now, now, head.checkpoints if head else None)
    stall = replace(before, cause=cause, tried=now) if before else stall
    try:
        if not before:
            note.announced.unlink(missing_ok=True)
        note.write(json.dumps(asdict(stall)))
    except OSError as error:
        log.warning("The stall of %s could not be noted on this machine: %s", store.path, error)

    def stalled(head: Head) -> Head:
        head = head if before else head.noting("stalled", cause)
        # An earlier release must still be able to open a store that this one has not run.
        return replace(head, stall=stall) if head.format == FORMAT else head

    if head:
        with suppress(StoreError, Damaged, OSError):
            store.update(stalled)
            store.publish()
