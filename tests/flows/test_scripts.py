"""A script that defines a workload and starts its campaign, with no main guard."""

import subprocess
import sys
from contextlib import nullcontext

import pytest
from slicewise.kernels import WorkloadError
from slicewise.kernels.loading import Location, load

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


def test_it_runs_and_nothing_else_that_it_does_is_repeated(tmp_path):
    ending = "from slicewise.storage import read_results\nprint(status.state, read_results('s.zarr').totals)"
    (tmp_path / "script.py").write_text(f"{HEAD}{RUN}\n{ending}\n")
    ended = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert ended.stdout == f"done {{'sum': {6 * sum(range(100))}}}\n", ended.stderr
    assert (tmp_path / "notes").read_text() == "ran "


@pytest.mark.parametrize(
    ("tail", "is_whole"),
    [
        (f"def main():\n    {RUN}\nmain()", False),
        (f"for _ in range(2):\n    {RUN}\nFACTOR = status.done", False),
        (f"if __name__ == '__main__':\n    {RUN}", True),
        (f"def main():\n    {RUN}", True),
        ("from slicewise.kernels import *\ndef campaign():\n    pass\ncampaign()", True),
    ],
)
def test_only_a_file_that_would_start_a_campaign_is_cut(tmp_path, monkeypatch, tail, is_whole):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").write_text(HEAD + tail)
    assert load(Location.of("script.py")).visit.__globals__["FACTOR"] == 6
    assert (tmp_path / "notes").exists() == is_whole


def test_a_call_that_cannot_be_seen_is_told_to_go_under_a_guard(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").write_text(f"{HEAD}go = checkpoints\ngo(workload, 's.zarr')")
    with pytest.raises(WorkloadError, match='under `if __name__ == "__main__":`'):
        load(Location.of("script.py"))
    assert not (tmp_path / "s.zarr").exists()


@pytest.mark.parametrize(
    ("clearing", "is_refused"),
    [
        ("shutil.rmtree(STORE)", False),
        ("if STORE.exists():\n    shutil.rmtree(STORE)", False),
        ("def clear():\n    shutil.rmtree(f'{BASE}.zarr')\nclear()", False),
        ("def prepare():\n    shutil.rmtree(STORE)\n    TABLE.append(1)\nprepare()", True),
    ],
)
def test_a_store_named_after_a_constant_is_never_cleared_again(tmp_path, monkeypatch, clearing, is_refused):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "3.zarr").mkdir()
    (tmp_path / "script.py").write_text(f"{HEAD}STORE = Path(f'{{BASE}}.zarr')\n{clearing}\n{RUN}")
    with pytest.raises(WorkloadError, match="may delete files") if is_refused else nullcontext():
        load(Location.of("script.py"))
    assert (tmp_path / "3.zarr").exists()
