"""The slice loop as a generator."""

import subprocess
import sys
from contextlib import closing

import pytest
from campaigns import JOBS, STEADY, assert_steady, option, workers
from slicewise.kernels import WorkloadError
from slicewise.storage import read_status
from slicewise.tasks import BadInput, CampaignFailed, checkpoints


def test_it_retries_after_a_death_and_closing_it_stops_cleanly(store, device):
    params = {"stop": 10**15, "every": 1000}
    options = {"device": option(device), "slice": "10ms", "launch": "100us", "share": "1%"}
    with closing(checkpoints(STEADY, store, params, **options)) as running:
        first = next(running)
        workers()[0].kill()
        later = next(status for status in running if "recovered" in status.history_counts)
    status = read_status(store)
    assert first.state == "running" and 0 < first.done < later.done <= status.done
    assert status.state == "interrupted" and not workers()


@pytest.mark.slow
def test_it_ends_with_the_last_status_and_a_finished_store_gives_that_alone(store):
    *_, last = checkpoints(STEADY, store, {"stop": 10**5}, device="cpu")
    assert last.state == "done" and list(checkpoints(None, store)) == [last]
    assert_steady(store, 10**5)


@pytest.mark.slow
def test_bad_input_is_refused_by_the_call_and_a_failure_is_raised_by_the_loop(store):
    with pytest.raises(BadInput, match=r"no option devise\. Did you mean device"):
        checkpoints(STEADY, store, {"stop": 9}, devise="cpu")
    with pytest.raises(CampaignFailed, match="Item 5 "):
        list(checkpoints(f"{JOBS}:sweep", store, {"stop": 9, "bad": 5}, device="cpu"))


@pytest.mark.slow
def test_a_program_that_leaves_it_open_still_ends_and_never_imports_prefect(store):
    script = (
        "import sys; from slicewise.tasks import checkpoints\n"
        f"running = checkpoints({STEADY!r}, sys.argv[1], {{'stop': 10**15, 'every': 10**6}}, device='cpu', slice=0.1)\n"
        "print(next(running).state, 'prefect' in sys.modules)"
    )
    ended = subprocess.run([sys.executable, "-c", script, store], capture_output=True, text=True, timeout=120)
    assert (ended.stdout, ended.stderr, ended.returncode) == ("running False\n", "", 0)
    assert read_status(store).state == "interrupted"


ENDLESS = """
from slicewise.kernels import Sum, Sweep, add, emit

def visit(n, p, out):
    if n % 10**6 == 0:
        {statement}

workload = Sweep(visit, items=range(10**15), {declared})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "declared"),
    [
        ("emit(out, n)", "records={'n': int}"),
        ("add(out.hits, n % 3, 1)", "totals={'hits': Sum(int, shape=3)}"),
    ],
    ids=["records", "map"],
)
def test_a_program_that_leaves_it_open_keeps_its_last_slice(store, tmp_path, statement, declared):
    (workload := tmp_path / "endless.py").write_text(ENDLESS.format(statement=statement, declared=declared))
    script = (
        "import sys, time; from slicewise.tasks import checkpoints\n"
        "running = checkpoints(*sys.argv[1:], device='cpu')\n"
        "print(next(running).done); time.sleep(0.3)"
    )
    ended = subprocess.run(
        [sys.executable, "-c", script, workload, store], capture_output=True, text=True, timeout=120
    )
    assert (ended.stderr, ended.returncode) == ("", 0) and read_status(store).done > int(ended.stdout)


@pytest.mark.parametrize("names", [{}, {"__file__": "<stdin>"}], ids=["exec", "piped"])
def test_a_workload_without_source_is_told_how_to_get_one(store, names):
    exec("from slicewise.kernels import *\nw = Sweep(lambda n, p, out: 0, items=range(9), totals={})", names)
    with pytest.raises(WorkloadError, match=r"Put it in a \.py file"):
        checkpoints(names["w"], store)
