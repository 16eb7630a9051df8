"""A run stays alive to others when the clock is set, or drifts as it does under WSL2."""

import time
from dataclasses import asdict, replace
from types import SimpleNamespace

import psutil
import pytest
from campaigns import STEADY, session
from slicewise.flows import run_owners
from slicewise.storage import read_status
from slicewise.storage.errors import Busy
from slicewise.storage.schema import claims
from slicewise.storage.store import Store


def set_clock(monkeypatch, ahead):
    """Linux derives its boot time from the clock, so that moves too."""
    clock, boot = time.time, psutil.boot_time()
    monkeypatch.setattr(time, "time", lambda: clock() + ahead)
    if psutil.LINUX:
        monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: boot + ahead)


def test_a_live_run_is_neither_taken_for_dead_nor_evicted(store, monkeypatch):
    with session(STEADY, store, {"stop": 1000}) as first:
        first.plan.store.create(first.plan.first_head(), {})
        first.start()
        (claim,), seconds = Store(store).read().claims, first._loops[0].lease.seconds
        for ahead in (3, 86400, -86400):
            with monkeypatch.context() as patch:
                set_clock(patch, ahead)
                assert read_status(store).state == "running"
                with session(STEADY, store) as second, pytest.raises(Busy):
                    second.start()
                # A run that has really fallen silent still loses its claim.
                assert claims.has_lapsed(claim, time.time() + seconds + 1)


def test_an_owner_of_an_earlier_release_is_judged_by_its_start_time(store):
    owner = replace(claims.this_process(store), birth="")
    assert claims.is_alive(owner) and not claims.is_alive(replace(owner, started=owner.started - 60))
    labels = {f"slicewise.{name}": value for name, value in asdict(owner).items() if name != "birth"}
    assert run_owners._owner(SimpleNamespace(labels=labels)) == owner
