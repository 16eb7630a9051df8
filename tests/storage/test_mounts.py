"""A store on a network file system."""

import time
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest
from campaigns import STEADY, session
from slicewise.storage.errors import Busy
from slicewise.storage.schema import claims
from slicewise.storage.schema.entries import Claim
from slicewise.tasks.devices.discovery import cpu
from slicewise.tasks.lease import Lease


@pytest.mark.parametrize(
    ("options", "is_refused"),
    [("rw,nolock", True), ("rw,local_lock=all", True), ("localflock", True), ("rw,local_lock=none", False)],
)
def test_a_second_machine_joins_only_if_locks_reach_it(store, monkeypatch, options, is_refused):
    mounts = [(store.anchor, "rw"), (str(store.parent), options), (f"{store}2", "nolock")]
    found = [SimpleNamespace(mountpoint=point, opts=opts) for point, opts in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)
    running = session(STEADY, store, {"stop": 9})
    elsewhere = Claim("t", replace(claims.this_process(store), host="other"), "cpu", time.time() + 600)
    running.plan.create_store(claims.with_claim(running.plan.first_head(), elsewhere))
    lease = Lease(running._context, cpu())
    if is_refused:
        with pytest.raises(Busy, match="only one machine at a time"):
            lease.join()
    else:
        lease.join()
    assert len(lease.refresh().claims) == 2 - is_refused
