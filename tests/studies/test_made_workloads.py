"""Workloads that no file defines by name: those that a function makes, and those of a notebook."""

import importlib
import subprocess
import sys
from dataclasses import replace

import pytest
from campaigns import begun, command, option, run
from slicewise.kernels import WorkloadError
from slicewise.kernels.declaration.identity import code_of
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.introspection.canonical import source_form
from slicewise.kernels.introspection.dispatcher_internals import decoration_of
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage import Damaged, read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks import BadInput, verify
from slicewise.tasks.options import Options
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

CELL = """
from __future__ import annotations
from dataclasses import dataclass
from enum import IntEnum
import numpy as np
from numba import njit
from slicewise.kernels import *

class Sign(IntEnum):
    PLUS = 1

OFFSET = 5

@dataclass(frozen=True)
class Params:
    stop: np.int64 = 100

    def __post_init__(self):
        assert self.stop > OFFSET

@njit
def cube(n):
    return n * n * n

def make(k, weights=np.array([1, 2])):
    def visit(n, p, out):
        add(out.total, k * cube(n) * weights[n % 2] * Sign.PLUS.value + OFFSET)
        emit(out, n)

    return Sweep(
        visit, params=Params, items=lambda p: range(p.stop), totals={"total": Sum(int)}, records={"n": int},
        summary=lambda results, p: {"k": k}, extend="stop",
    )
"""


def total(k, stop=100):
    return sum(k * n**3 * (1 + n % 2) + 5 for n in range(stop))


@pytest.fixture
def module(tmp_path, monkeypatch):
    def imported(source):
        (tmp_path / "maker.py").write_text(source)
        monkeypatch.delitem(sys.modules, "maker", raising=False)
        return importlib.import_module("maker")

    monkeypatch.syspath_prepend(tmp_path)
    yield imported
    sys.modules.pop("maker", None)


@pytest.mark.slow
@pytest.mark.main_use
def test_it_runs_and_goes_on_from_the_cell_or_from_the_store_alone(cell, store, device):
    assert run(cell(CELL)["make"](3), store, {}, device=option(device)).workload == "make"
    assert read_results(store).totals == {"total": total(3)}
    run(None, store, {"stop": 200}, extend=True, device=option(device))
    assert run(cell(f"# Again.\n{CELL}")["make"](3), store, {"stop": 200}).state == "done"
    assert (read_results(store).totals, read_results(store).summary) == ({"total": total(3, 200)}, {"k": 3})


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("make(3)", "make(4)", "k"),
        ("[1, 2]", "[1, 3]", "weights"),
        ("OFFSET = 5", "OFFSET = 6", "OFFSET"),
        ("n * n * n", "n * n", "cube"),
        ("PLUS = 1", "PLUS = -1", "Sign"),
    ],
)
def test_its_identity_covers_what_it_closes_over(cell, store, old, new, changed):
    source = f"{CELL}workload = make(3)"
    begun(cell(source)["workload"], store)
    assert make_plan(Request(None, store)).changes(Store(store).read()) == []
    with pytest.raises(BadInput, match=f"whose code has changed since: .*{changed}"):
        make_plan(Request(cell(source.replace(old, new))["workload"], store))


@pytest.mark.parametrize(
    "decorator",
    [
        "njit('int32(int32)', locals={'n': numba.int32})",
        "numba.vectorize",
        "numba.vectorize(['int8(int8)'])",
        "cuda.jit(device=True)",
    ],
)
def test_a_helper_keeps_what_its_decorator_was_told(cell, decorator):
    names = cell(CELL.replace("@njit", f"import numba\nfrom numba import cuda\n@{decorator}"))
    copy = load(Location.of(names["make"](3))).visit.__globals__["cube"]
    ours, theirs = decoration_of(copy), decoration_of(names["cube"])
    assert ours[1:] == theirs[1:] and source_form(ours.function) == source_form(theirs.function)
    assert ours.function is not theirs.function


def test_an_edit_is_never_taken_for_accepted_while_the_copy_runs(cell, store):
    begun(cell(CELL)["make"](3), store)
    accepting = Options(accept_code=True)
    with pytest.raises(BadInput, match=r"no edit to your program has reached.*--workload stored"):
        make_plan(Request(None, store, options=accepting))
    for name in ("stored", Store(store).read().manifest.reference):
        assert make_plan(Request(name, store, options=accepting)).changes(Store(store).read()) == []


def test_a_store_of_format_2_whose_pickle_held_a_whole_object_goes_on(cell, store):
    source = CELL.replace('extend="stop"', "until=lambda r, p: r.done > LIMITS['done'], until_every=5")
    source += "LIMITS = {'done': 50, 'other': 1}\n"
    plan = make_plan(Request(held := cell(source)["make"](3), store))
    whole = code_of(bind(held, {}, {})).digests
    assert {name for name, _ in whole.items() ^ plan.manifest.code.items()} == {"LIMITS"}
    head = replace(plan.first_head(), manifest=replace(plan.manifest, code=whole), format=2, checkpoints=1)
    assert plan.changes(head) == [] and plan.amended(head).manifest.code == plan.manifest.code
    with pytest.raises(BadInput, match="has changed since: LIMITS"):
        make_plan(Request(cell(source.replace("50", "60"))["make"](3), store)).changes(head)


def test_the_copy_and_the_original_do_not_affect_each_other(cell):
    names = cell(CELL)
    copy = load(Location.of(names["make"](3)))
    names["OFFSET"] = 1000
    assert copy.visit.__globals__["OFFSET"] == 5 and copy.params().stop == 100
    with pytest.raises(AssertionError):
        names["Params"]()


def test_a_stored_workload_names_only_what_is_public_and_reading_never_loads_it(cell, store, tmp_path):
    trap = "class Trap:\n    def __reduce__(self): return print, ('loaded',)\nTRAP = Trap()\n"
    begun(cell(CELL.replace('{"k": k}', "{'k': TRAP}") + trap)["make"](3), store)
    rest = Store(store).read_workload().partition(b"\n")[2]
    assert b"slicewise.kernels:Sweep" in rest and b"slicewise.kernels." not in rest
    script = (
        "import sys; from slicewise.storage import *; from slicewise.tasks import verify; s = sys.argv[1]\n"
        "read_status(s), read_results(s).to_xarray(), read_table(s), export(s, s + '.npz'), verify(s)"
    )
    ended = subprocess.run([sys.executable, "-c", script, store], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, ""), ended.stderr


def test_a_damaged_copy_and_one_from_another_python_say_what_to_do(cell, store):
    begun(workload := cell(CELL)["make"](3), store)
    Store(store).write_workload(Store(store).read_workload().replace(b'"python": "3.', b'"python": "4.', 1))
    with pytest.raises(WorkloadError, match=r"stored by Python 4\..*Run the program that made it again"):
        make_plan(Request(None, store))
    (store / "_slicewise/workload").write_bytes(b"broken")
    with pytest.raises(Damaged, match="Run the program that made the campaign again"):
        make_plan(Request(None, store))
    assert [damage.key for damage in verify(store)] == ["_slicewise/workload"]
    make_plan(Request(workload, store)).complete_store(Store(store).read())
    assert not verify(store)


def test_a_modules_summary_is_refused_only_if_it_was_changed_in_memory(module, store):
    reading = "[OFFSET_2, logging.getLogger(__name__), LOG, FIT, RANDOM, plt.plot, __file__]"
    maker = module(
        CELL.replace('{"k": k}', reading)
        + "import logging\nimport matplotlib.pyplot as plt\n"
        + "LOG, FIT, RANDOM = logging.getLogger(__name__), np.poly1d([1, 2]), np.random.default_rng()\n"
        + "OFFSET_2, workload = 1, make(3)"
    )
    assert not make_plan(Request(maker.workload, store)).location.pickle
    maker.OFFSET_2 = 2
    with pytest.raises(WorkloadError, match=r"They differ in: OFFSET_2\."):
        make_plan(Request(maker.workload, store))


def test_what_cannot_be_carried_is_refused(cell, module, tmp_path):
    with pytest.raises(WorkloadError, match=r"cannot be handed to a worker: .*generator"):
        Location.of(cell(CELL.replace('{"k": k}', "next(G)") + "G = (n for n in [])")["make"](3))
    sharing = "def two(n=0):\n    def up():\n        nonlocal n\n        n += 1\n    return up, lambda: n\nG = two()"
    with pytest.raises(WorkloadError, match="share the variable n"):
        Location.of(cell(CELL.replace('{"k": k}', "len(G)") + sharing)["make"](3))
    held = module(CELL).make(3)
    (tmp_path / "maker.py").write_text(CELL.replace("k * cube", "k + cube") + "\n")
    with pytest.raises(WorkloadError, match="was edited after visit was defined"):
        Location.of(held)
    assert Location.of(module(CELL.replace("k * cube", "k - cube") + "\n\n").make(3)).pickle


@pytest.mark.parametrize(
    ("tail", "is_stored"),
    [
        ("workload = make(3)\nif __name__ == '__main__':\n    create(workload, 's')", False),
        ("workload = make(3)\ncreate(workload, 's')", True),
        (
            "import sys\nworkload = make(int(sys.argv[1]))\nif __name__ == '__main__':\n    create(workload, 's')",
            True,
        ),
        ("for k in [3]:\n    workload = make(k)\n    create(workload, 's')", True),
        (
            "workload = make(2)\nif __name__ == '__main__':\n    workload = make(3)\n    create(workload, 's')",
            True,
        ),
    ],
)
@pytest.mark.slow
def test_a_script_makes_it_and_the_command_runs_it(tmp_path, tail, is_stored):
    (tmp_path / "script.py").write_text(f"{CELL}from slicewise.tasks import create\n{tail}")
    subprocess.run([sys.executable, "script.py", "3"], cwd=tmp_path, check=True)
    if is_stored:
        (tmp_path / "script.py").unlink()
    assert f"total  {total(3)}" in command("resume", tmp_path / "s", "--device=cpu").stdout
    assert Store(tmp_path / "s").read().manifest.is_workload_stored == is_stored


@pytest.mark.slow
def test_a_generator_and_a_simulation_are_carried_and_repaired(cell, tmp_path, device):
    names = cell(
        CELL
        + """
def walks(k):
    def walk(lane, p, out):
        for step in range(k):
            emit(out, lane * k + step)
            yield
    return Chains(walk, lanes=2, records={"n": int})

def growth(k):
    def grow(i, step, s, p, out):
        s.u[i] += k * i
    return Simulation([Pass(grow, over=3)], steps=4, state={"u": (int, 3)})
"""
    )
    run(names["walks"](3), tmp_path / "w", device=option(device))
    run(names["growth"](2), tmp_path / "g", device=option(device))
    (tmp_path / "w/records/n/c.0").unlink()
    assert not verify(tmp_path / "w", repair=True)
    assert read_results(tmp_path / "w").records["n"].tolist() == list(range(6))
    assert read_results(tmp_path / "g").state["u"].tolist() == [0, 8, 16]


@pytest.mark.slow
def test_in_a_jupyter_kernel_a_cell_resumes_and_shows_a_bar(tmp_path, store):
    import nbclient
    import nbformat

    start = f"""
from slicewise.flows import campaign
from slicewise.tasks import checkpoints
workload = make(3)
given = dict(store={str(store)!r}, params={{"stop": 10**6}}, device="cpu", launch="100us")
"""
    halt = "print(list(checkpoints(workload, **given, share='1%', duration='0.1s'))[-1].state)"
    for last, state in [(halt, "interrupted"), ("print(campaign(workload, **given).state)", "done")]:
        cells = [nbformat.v4.new_code_cell(source) for source in (CELL, start, last)]
        notebook = nbclient.execute(
            nbformat.v4.new_notebook(cells=cells), cwd=tmp_path
        )  # Each time in a new kernel.
        outputs = notebook.cells[-1].outputs
        assert [one.text for one in outputs if one.get("name") == "stdout"] == [f"{state}\n"]
    shown = [one.data["text/html"] for one in outputs if one.output_type == "display_data"]
    (bar,) = [html for html in shown if "<progress" in html]
    assert bar.startswith('<progress value="1.0000"') and "1,000,000 of 1,000,000 items" in bar
    assert read_results(store).totals == {"total": total(3, 10**6)}
    assert "change" not in read_status(store).history_counts
