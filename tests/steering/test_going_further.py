"""A campaign that has ended goes on: with a changed `until`, or by `resume --extend`."""

import numpy as np
import pytest
from campaigns import RING, WORKLOADS, assert_jobs, command, option, run, session, snapshot
from faults import spoil
from slicewise import tasks
from slicewise.kernels import WorkloadError
from slicewise.storage import read_results, read_status
from slicewise.tasks import BadInput
from workloads import ring

EVERY = {"sweep": 3000, "chains": 10, "simulation": 10}  # 3,000 units of work in each.
SHAPES = ["sweep", "chains", pytest.param("simulation", marks=pytest.mark.main_use)]


@pytest.fixture
def ending(tmp_path):
    """Call it to write `workloads/jobs.py` with another `until`."""

    def write(test, more=""):
        source = (WORKLOADS / "jobs.py").read_text().replace('results.totals["count"] >= p.enough', test)
        (tmp_path / "mine.py").write_text(source.replace('shared = {"params"', f'shared = {{{more}"params"'))
        return tmp_path / "mine.py"

    return write


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_a_stricter_until_takes_the_campaign_on_to_the_bits_of_one_run(store, device, ending, shape):
    file, params = ending('results.totals["count"] >= 5000'), {"stop": 10**9, "every": EVERY[shape]}
    run(f"{file}:{shape}", store, params, device=option(device))
    assert_jobs(store, 6000)
    ending('results.totals["count"] >= 14_000')
    before = snapshot(store)
    with pytest.raises(BadInput, match=r"is_enough.*--accept-code"):
        session(None, store)
    assert snapshot(store) == before
    with session(None, store, accept_code=True, device=option(device)) as dying:
        assert not dying.finish_if_done()
        dying.prepare()
    assert (read_status(store).state, read_status(store).reason) == ("interrupted", None)
    status = run(None, store, device=option(device), slice="10ms", launch="100us")
    assert status.state == "done" and status.reason.startswith("`until` was true")
    assert "It no longer is" in status.history[-1].message
    assert_jobs(store, 15_000)


@pytest.mark.slow
def test_only_an_until_that_is_false_at_the_end_goes_on_and_only_when_asked(store, ending):
    """Under a `version`, the edit itself is no change."""
    version = '"version": 1, '
    file = ending('results.totals["count"] >= 5000', version)
    run(f"{file}:sweep", store, {"stop": 7000, "every": 3000})
    ending('results.totals["count"] >= 10', version)
    assert session(None, store, accept_code=True).finish_if_done()
    with pytest.raises(BadInput, match=r"stopped early.*change `until`"):
        session(None, store, {"stop": 10**6}, extend=True, accept_code=True)
    ending('results.totals["typo"]', version)
    with pytest.raises(WorkloadError, match=r"(?s)`until` raised.*typo"):
        session(None, store, accept_code=True)
    ending('results.totals["count"] >= 10_000', version)
    assert session(None, store).finish_if_done()
    assert run(None, store, {"stop": 10**6}, extend=True, accept_code=True).done == 12_000
    assert_jobs(store, 12_000)


@pytest.mark.slow
def test_a_repair_neither_goes_on_nor_stops_short_under_another_until(store, ending):
    file = ending('results.totals["count"] >= 5000')
    run(f"{file}:simulation", store, {"stop": 10**9, "every": 10})
    ending("False")
    spoil(store / "state/steps/c.0", "flip")
    assert tasks.verify(store, repair=True, accept_code=True) == []
    assert read_status(store).state == "done"
    assert_jobs(store, 6000)
    ending('results.totals["count"] >= 9000')
    assert tasks.create(None, store, accept_code=True).state == "interrupted"
    run(None, store)
    assert_jobs(store, 9000)


@pytest.mark.slow
def test_a_hit_is_final(store, ending):
    run(f"{ending('False')}:sweep", store, {"stop": 10**6, "hit": 2999, "every": 3000})
    assert session(None, store, accept_code=True).finish_if_done()


@pytest.mark.slow
def test_resume_extends_with_the_other_parameters_as_they_were(store, slicewise):
    params = {"cells": 30, "steps": 20, "every": 5}
    run(RING, store, params)
    for arguments, said in (
        (["--extend"], "Give it with -p"),
        (["-p", "steps=30"], "Add --extend"),
        (["--extend", "-p", "steps=10"], "only add items or steps"),
        (["--extend", "-p", "every=2"], "use `slicewise fork`"),
        (["--later", "--extend", "-p", "steps=30"], "takes no other option"),
    ):
        status, _, error = slicewise("resume", store, *arguments)
        assert status == 2 and said in error
    ended = command("resume", store, "--extend", "-p", "steps=33", "--workload", RING, "--device", "cpu")
    assert "done, 33 of 33 steps" in ended.stdout, ended.stderr
    state, *_ = ring.model(ring.Params(**params | {"steps": 33}))
    np.testing.assert_equal(dict(read_results(store).state), state)
