"""Campaigns that end early: at the first hit, or when `until` is true."""

import json

import pytest
from campaigns import JOBS, assert_jobs, command, option, run, run_together, session, snapshot
from slicewise.kernels import Sum, Sweep, WorkloadError
from slicewise.storage import read_status
from slicewise.tasks import BadInput, CampaignFailed

SHORT = {"slice": "100ms", "launch": "2ms"}


@pytest.mark.slow
def test_the_lowest_hit_wins_whichever_device_gets_there_first(store, two_devices):
    """The items after it are hits too, but for one that fails."""
    params = {"stop": 10**12, "rounds": 50, "hit": 2_000_003, "bad": 2_000_004}
    status = run_together(f"{JOBS}:sweep", store, params, device=two_devices, **SHORT)
    assert (status.state, status.reason) == ("done", "It ended at item 2000003, which called `finish`.")
    assert_jobs(store, 2_000_004)
    assert not list((store / "_slicewise").glob("parked/*"))
    before = snapshot(store)
    printed = command(
        "run", f"{JOBS}:sweep", store, *(f"-p={name}={value}" for name, value in params.items())
    )
    assert ": done, 2,000,004 of" in printed.stdout and status.reason in printed.stdout
    assert snapshot(store) == before


@pytest.mark.slow
def test_a_hit_may_be_the_first_item(store, device):
    assert run(f"{JOBS}:sweep", store, {"stop": 10**12, "hit": 0}, device=option(device)).state == "done"
    assert_jobs(store, 1)


@pytest.mark.parametrize(
    ("shape", "every", "count"),
    [("sweep", 400_000, 1_200_000), ("chains", 1000, 1_200_000), ("simulation", 700, 1_050_000)],
)
@pytest.mark.slow
def test_until_is_asked_at_fixed_counts_however_the_work_is_cut(store, two_devices, shape, every, count):
    params = {"stop": 10**9, "rounds": 20, "enough": 10**6, "every": every, "bad": 1_200_001}
    options = {"device": two_devices, **SHORT}
    with session(
        f"{JOBS}:{shape}", store, params, on=lambda checkpoint: running.stop(), **options
    ) as running:
        assert running.run().reason is None
    status = run_together(None, store, **options)
    reached = f"{count:,} items" if shape == "sweep" else f"{count // 300:,} steps"
    assert (status.state, status.reason) == ("done", f"`until` was true after {reached}.")
    assert_jobs(store, count)
    assert json.loads(command("status", store, "--json").stdout)["reason"] == status.reason


@pytest.mark.slow
def test_a_campaign_whose_until_is_never_true_can_be_extended_until_it_is(store):
    params = {"stop": 25, "enough": 9000, "every": 10}
    assert run(f"{JOBS}:chains", store, params).reason is None
    assert_jobs(store, 7500)
    assert "30 steps" in run(f"{JOBS}:chains", store, {**params, "stop": 100}, extend=True).reason
    assert_jobs(store, 9000)
    with pytest.raises(BadInput, match="cannot be extended, since it stopped early"):
        run(f"{JOBS}:chains", store, {**params, "stop": 200}, extend=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "said"), [("'sun'", "KeyError: 'sun'"), ("open('/no/such/file').read()", "FileNotFoundError")]
)
def test_an_until_that_raises_fails_the_campaign_until_it_is_mended(store, tmp_path, wrong, said):
    source = (
        "from slicewise.kernels import *\n"
        "def visit(n, p, out):\n    add(out.sum, n)\n"
        "def until(results, p):\n    return results.totals[{}] > 1000\n"
        "workload = Sweep(visit, items=range(10**9), totals={{'sum': Sum(int)}}, until=until, until_every=20)\n"
    )
    (file := tmp_path / "mine.py").write_text(source.format(wrong))
    with pytest.raises(CampaignFailed, match=f"(?s)`until` raised an exception after 20 items.*{said}"):
        run(file, store)
    assert read_status(store).state == "failed"
    file.write_text(source.format("'sum'"))
    assert run(file, store, accept_code=True).done == 60


def test_until_needs_its_count():
    with pytest.raises(WorkloadError, match="go together"):
        Sweep(lambda n, p, out: None, items=range(9), totals={"n": Sum(int)}, until=lambda results, p: True)
