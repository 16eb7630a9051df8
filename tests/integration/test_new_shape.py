"""A shape that the product has never heard of gets slices, resuming, audits, repair and `debug`."""

import pytest
from campaigns import option, run, session
from slicewise.cli.debugging import debug_campaign
from slicewise.storage import read_results
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks.options import Options
from slicewise.tasks.planning.request import Request
from slicewise.tasks.repair import repair

TOY, N = "toy_shape:workload", 100_000


@pytest.mark.slow
def test_a_toy_shape_needs_no_change_to_any_other_file(device, store, capsys, monkeypatch):
    monkeypatch.setattr("slicewise.tasks.policy.next_slice", lambda *_: 1e-6)  # One launch in each.
    with session(TOY, store, on=lambda _: running.stop(), device=option(device), audit="10%") as running:
        assert 0 < running.run().done < N
    assert run(TOY, store, device=option(device)).state == "done"
    (store / "records" / "n" / "c.0").unlink()
    request = Request(TOY, store, options=Options(device=option(device)))
    assert not repair(request, find_damage(Store(store)))
    results = read_results(store)
    assert results.totals == {"squares": N * (N + 1) * (2 * N + 1) // 6}
    assert results.records["n"].tolist() == list(range(N, 0, -1000))
    assert debug_campaign(str(store), None, "3000") == 0
    assert capsys.readouterr().out == "number 3000: squares [9000000], records [(3000,)]\n"
