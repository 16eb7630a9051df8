"""A `summary`, an `until` or an import that never returns is a stall, and does not hold up a stop."""

import builtins
import threading

import pytest
from campaigns import begun
from slicewise.storage import read_results, read_status
from slicewise.tasks import policy
from slicewise.tasks.errors import Stalled, Stopped
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

WORKLOAD = """
import builtins
from slicewise.kernels import Sum, Sweep, add

def visit(n, p, out):
    add(out.total, n)

def waits(results, p):
    builtins.gate.wait()
    return {{}}

workload = Sweep(visit, items=range(100), totals={{"total": Sum(int)}}, version=1, {})
"""
HASTY = Options(device="cpu", hang_after="1s")


@pytest.fixture
def gate(monkeypatch):
    monkeypatch.setattr(policy, "SAVE_PATIENCE", 2)
    monkeypatch.setattr(builtins, "gate", closed := threading.Event(), raising=False)
    yield closed
    closed.set()


@pytest.mark.slow
@pytest.mark.parametrize("function", ["summary=waits", "until=waits, until_every=50"])
def test_a_function_that_never_returns_stalls_the_campaign_until_it_does(function, gate, store, tmp_path):
    (file := tmp_path / "waiting.py").write_text(WORKLOAD.format(function))
    with Session(Request(file, store, options=HASTY)) as session:
        session.stop_at_a_stall()
        session.run()
    assert read_status(store).state == "stalled"
    assert f"`{function.partition('=')[0]}` has not returned for 2 s" in read_status(store).stall.cause
    gate.set()
    with Session(Request(file, store, options=Options(device="cpu"))) as session:
        assert session.run().state == "done"
    assert read_results(store).totals == {"total": 4950}


def test_a_scheduled_run_gives_up_an_import_that_never_returns(gate, store, tmp_path):
    (file := tmp_path / "waiting.py").write_text(WORKLOAD.format(""))
    begun(file, store)
    file.write_text(WORKLOAD.format("") + "builtins.gate.wait()")
    before = set(threading.enumerate())
    with pytest.raises(Stalled, match="The import of the workload has not returned for 2 s"):
        make_plan(Request(None, store, options=HASTY, is_scheduled=True))
    gate.set()
    for importing in set(threading.enumerate()) - before:  # It puts sys.path back as it ends.
        importing.join()


def test_a_stop_does_not_wait_for_the_stall(gate, store):
    with Session(Request("collatz", store, {"stop": 100}, options=HASTY)) as session:
        session.stop()
    patience = session.plan.reducer.patience
    assert patience.call("A quick function", lambda: 7) == 7
    with pytest.raises(Stopped):
        patience.call("An endless function", gate.wait)
