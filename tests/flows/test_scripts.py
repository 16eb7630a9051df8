"""A script that defines a workload and starts its campaign, with no main guard."""

import subprocess
import sys
from dataclasses import replace

import pytest
from slicewise.kernels import WorkloadError
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage import read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

HEAD = """
import shutil
from pathlib import Path
from slicewise.kernels import Sum, Sweep, add
from slicewise.tasks import checkpoints

NOTES = Path(__file__).with_name("notes")
NOTES.write_text(NOTES.read_text() + "ran " if NOTES.exists() else "ran ")
BASE, TABLE = 3, []

def visit(n, p, out):
    add(out.sum, n * FACTOR)

def fill():
    TABLE.append(BASE)

workload = Sweep(visit, items=range(100), totals={"sum": Sum(int)})
fill()
FACTOR = TABLE[0] * 2
shutil.rmtree("s.zarr", ignore_errors=True)
"""
RUN = 'status = list(checkpoints(workload, "s.zarr", device="cpu"))[-1]'
RUNNER = """
from slicewise.tasks import checkpoints, create
def go(workload):
    create(workload, "s.zarr")
def harmless():
    pass
class Job:
    def run(self, workload):
        go(workload)
"""
REFUSAL = r'script\.py, line \d+, starts a campaign .* under `if __name__ == "__main__":`'


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runner.py").write_text(RUNNER)
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/__init__.py").write_text("from .jobs import start")
    (tmp_path / "lab/jobs.py").write_text(RUNNER.replace("go(", "start("))
    return tmp_path / "script.py"


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(
    "arguments", [["script.py"], pytest.param(["-c", "import script"], marks=pytest.mark.slow)]
)
def test_it_runs_and_nothing_else_that_it_does_is_repeated(script, arguments):
    script.write_text(HEAD + RUN)
    ended = python(*arguments)
    assert ended.returncode == 0, ended.stderr
    assert read_results("s.zarr").totals == {"sum": 6 * sum(range(100))}
    assert read_status("s.zarr").workload == "script"
    assert script.with_name("notes").read_text() == "ran "


@pytest.mark.slow
def test_what_it_sets_in_another_module_is_never_lost(script):
    script.with_name("physics.py").write_text("SCALE = 1")
    script.write_text(
        f"import physics\nphysics.SCALE = 3\n{HEAD.replace('* FACTOR', '* physics.SCALE')}{RUN}"
    )
    assert "other code in script than this run began with: physics.SCALE" in python("script.py").stderr
    assert not script.with_name("s.zarr").exists()


@pytest.mark.slow
def test_a_campaign_that_names_such_a_script_ends_when_the_script_is_run(script):
    head = HEAD.replace('shutil.rmtree("s.zarr", ignore_errors=True)', "")
    script.write_text(head)
    plan = make_plan(Request("script.py:workload", "s.zarr"))
    plan.create_store(replace(plan.first_head(), format=2, checkpoints=1))
    script.write_text(head + RUN)
    with pytest.raises(WorkloadError, match=REFUSAL):
        make_plan(Request(None, "s.zarr"))
    assert python("script.py").returncode == 0
    assert read_results("s.zarr").totals == {"sum": 6 * sum(range(100))}
    assert make_plan(Request(None, "s.zarr")).changes(Store("s.zarr").read()) == []


@pytest.mark.parametrize("reference", ["script.py", "script:workload", "importer.py"])
@pytest.mark.parametrize(
    "tail",
    [
        RUN,
        f"def main():\n    {RUN}\nmain()",
        f"class Job:\n    def run(self):\n        {RUN}\nJob().run()",
        f"if BASE:\n    for _ in range(2):\n        {RUN}",
        f"if __name__ == '__main__':\n    pass\nelse:\n    {RUN}",
        f"if __name__ != '__main__':\n    {RUN}",
        "go = checkpoints\ngo(workload, 's.zarr')",
        "import slicewise.flows\nslicewise.flows.campaign(workload, 's.zarr')",
        "import slicewise.tasks as st\nst.create(workload, 's.zarr')",
        "from slicewise import tasks\ntasks.fork('old.zarr', 's.zarr')",
        "from slicewise.flows import *\nqueue(['s.zarr'])",
        "import runner\nrunner.go(workload)",
        "from runner import go as start\ndef main():\n    start(workload)\nmain()",
        "from runner import *\nJob().run(workload)",
        "import runner\nrunner.create(workload, 's.zarr')",
        "import lab\nlab.start(workload)",
    ],
)
def test_a_file_that_would_start_a_campaign_is_never_run(script, tail, reference):
    script.write_text(HEAD + tail)
    script.with_name("importer.py").write_text("from script import workload")
    script.with_name("s.zarr").mkdir()
    with pytest.raises(WorkloadError, match=REFUSAL):
        load(Location.of(reference))
    assert script.with_name("s.zarr").exists() and not script.with_name("notes").exists()


@pytest.mark.parametrize(
    "tail",
    [
        f"if __name__ == '__main__':\n    {RUN}",
        f"try:\n    if BASE and '__main__' == __name__:\n        {RUN}\nfinally:\n    pass",
        "from slicewise.tasks import *\nfork = 2",
        f"def main():\n    {RUN}\nCOMMANDS = [main]",
        f"class Job:\n    def run(self):\n        {RUN}\njob = Job()",
        "from slicewise.kernels import *\ndef campaign():\n    pass\ncampaign()",
        "import runner\nrunner.harmless()\nCOMMANDS = [runner.go, runner.Job()]",
        "import runner\ndef go():\n    runner.harmless()\ngo()",
    ],
)
def test_any_other_file_is_run_whole(script, tail):
    script.write_text(HEAD + tail)
    assert load(Location.of("script.py")).visit.__globals__["FACTOR"] == 6
    assert script.with_name("notes").exists()


@pytest.mark.slow
def test_a_running_script_is_known_to_be_unguarded_however_it_starts_its_campaign(script):
    script.write_text(f"{HEAD}import runner\nfor job in [runner.go]:\n    job(workload)")
    ended = python("script.py")
    assert ended.returncode == 0, ended.stderr
    assert script.with_name("notes").read_text() == "ran "


@pytest.mark.slow
def test_a_constant_that_only_the_summary_reads_is_kept_as_the_script_set_it(script):
    head = HEAD.replace("Sum(int)}", "Sum(int)}, summary=lambda r, p: BASE")
    script.write_text(
        f"{head}import runner\nif __name__ == '__main__':\n    BASE = 7\n    runner.go(workload)"
    )
    assert python("script.py").returncode == 0
    assert make_plan(Request(None, "s.zarr")).bound.workload.summary(None, None) == 7


def test_a_call_that_cannot_be_seen_is_told_to_go_under_a_guard(script):
    script.write_text(f"{HEAD}globals()['checkpoints'](workload, 's.zarr')")
    with pytest.raises(WorkloadError, match='under `if __name__ == "__main__":`'):
        load(Location.of("script.py"))
    assert not script.with_name("s.zarr").exists()
