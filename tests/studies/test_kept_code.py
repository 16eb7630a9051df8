"""A scheduled or queued campaign goes on with the code that it began with, whatever becomes of its files."""

import os
import shutil
import stat
import sys

import pytest
from campaigns import WORKLOADS, begun
from slicewise.kernels import WorkloadError
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage import StoreError, read_results, read_status
from slicewise.storage.store import KEPT_CODE, Store
from slicewise.tasks import BadInput, verify
from slicewise.tasks.loop.session import Session
from slicewise.tasks.options import Options
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

SECRET = "hunter2-0123456789"
MINE = f"""
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from slicewise.kernels import Sum, Sweep, add
import kept_tools.powers
from kept_settings import Settings, offset

UNREAD = {SECRET!r}

class Weights(NamedTuple):
    weight: int = 2
    login: str = {SECRET!r} + "!"

WEIGHTS = Weights()

@dataclass(frozen=True)
class Params:
    stop: int = 100

    def unused(self):
        return {SECRET!r}

@cache
def scale(n):
    return 10 * n

def visit(n, p, out):
    add(out.total, WEIGHTS.weight * kept_tools.powers.power(n) + offset())

workload = Sweep(
    visit,
    params=Params,
    items=lambda p: range(p.stop),
    totals={{"total": Sum(int)}},
    summary=lambda results, p: {{"scaled": scale(Settings.size)}},
)
"""
FILES = {
    "mine.py": MINE,
    "kept_settings.py": f"class Settings:\n    size, login = 4, {SECRET!r}\n\ndef offset():\n    return 1\n",
    "kept_tools/powers.py": f"EXPONENT, OTHER = 3, {SECRET!r}\n\ndef power(n):\n    return n**EXPONENT\n",
}
MODULES = "kept_settings", "kept_tools", "kept_tools.powers"
TOTAL = sum(2 * n**3 + 1 for n in range(100))


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # A .pyc can miss an edit within its second.
    for name, text in FILES.items():
        (file := tmp_path / "code" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return tmp_path / "code/mine.py"


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def scheduled(store):
    return Request(None, store, options=Options(device="cpu"), is_scheduled=True)


EDITS = {
    "kernel": lambda mine: edit(mine, "+ offset()", "- offset()"),
    "constant": lambda mine: edit(mine.parent / "kept_tools/powers.py", "= 3,", "= 2,"),
    "module": lambda mine: edit(mine.with_name("kept_settings.py"), "return 1", "return 20"),
    "items": lambda mine: edit(mine, "range(p.stop)", "range(1, p.stop)"),
    "parameter": lambda mine: edit(mine, "stop: int = 100", "stop: int = 100\n    start: int = 0"),
    "syntax": lambda mine: edit(mine, "def visit", "df visit"),
    "exit": lambda mine: mine.write_text("raise SystemExit"),
    "gone": lambda mine: shutil.rmtree(mine.parent),
}


@pytest.mark.parametrize("how", EDITS)
def test_only_a_scheduled_run_passes_over_an_edit(mine, store, how):
    begun(mine, store)
    assert not make_plan(scheduled(store)).edit
    EDITS[how](mine)
    plan, head = make_plan(scheduled(store)), Store(store).read()
    assert plan.edit and plan.manifest == head.manifest and not plan.changes(head)
    assert make_plan(Request("stored", store)).edit
    for named in (mine, None):
        with pytest.raises((BadInput, WorkloadError)):
            make_plan(Request(named, store))


@pytest.mark.parametrize("new", ["return (", "return \0", "return 2"])
def test_an_edit_just_after_the_import_is_passed_over_too(mine, store, new):
    begun(mine, store)
    recipe, text = make_plan(scheduled(store)).recipe(), FILES["kept_settings.py"]
    rewriting = f"import pathlib\npathlib.Path(__file__).write_text({text.replace('return 1', new)!r})"
    for begin in (recipe.bind, lambda: make_plan(scheduled(store)).bound):
        mine.with_name("kept_settings.py").write_text(text + rewriting)
        assert "(copy " in begin().workload.visit.__code__.co_filename


@pytest.mark.slow
def test_the_kept_code_gives_the_first_results_and_status_says_so(mine, store, slicewise):
    begun(mine, store)
    EDITS["constant"](mine)
    EDITS["module"](mine)
    with Session(scheduled(store)) as running:
        status = running.run()
    assert (status.state, status.runs_kept_code, status.history_counts) == ("done", True, {"kept code": 1})
    assert (read_results(store).totals, read_results(store).summary) == ({"total": TOTAL}, {"scaled": 40})
    assert "the store's copy" in str(slicewise("status", store))


def test_the_history_tells_of_it_once_and_the_status_until_the_edit_is_undone(mine, store):
    def tick():
        return Store(store).update(make_plan(scheduled(store)).amended)

    begun(mine, store)
    EDITS["kernel"](mine)
    tick()
    (event,) = tick().events
    assert "whose code has changed since: visit" in event.message and read_status(store).runs_kept_code
    mine.write_text(MINE)
    assert tick().events == (event,) and not read_status(store).runs_kept_code


def test_accepted_code_replaces_the_copy_and_the_old_copy_is_no_longer_believed(mine, store):
    begun(mine, store)
    EDITS["kernel"](mine)
    plan = make_plan(Request(mine, store, options=Options(accept_code=True)), will_write=True)
    head = Store(store).update(plan.amended)
    mine.unlink()
    with pytest.raises(WorkloadError, match="of code that the campaign no longer has"):
        make_plan(scheduled(store))
    plan.complete_store(head)
    assert make_plan(scheduled(store)).manifest.code == plan.manifest.code


def test_the_copy_is_its_owners_and_holds_only_what_is_read(mine, store):
    begun(mine, store)
    assert b"n**EXPONENT" in (store / KEPT_CODE).read_bytes()
    assert not [file for file in store.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
    assert os.name != "posix" or stat.S_IMODE((store / KEPT_CODE).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("setup", "read", "reason"),
    [
        ("import os\nvalue = os.environ['MY_TOKEN']", "len(value)", "the value of MY_TOKEN"),
        (f"API_KEY = 'k{SECRET}'", "len(API_KEY)", "the value of API_KEY"),
        ("import kept_settings", "len(dir(kept_settings))", "the module kept_settings as a whole"),
        ("import threading\nlock = threading.Lock()", "lock.locked()", "cannot pickle"),
    ],
)
def test_what_cannot_be_kept_runs_until_it_is_edited(mine, store, monkeypatch, caplog, setup, read, reason):
    monkeypatch.setenv("MY_TOKEN", f"t{SECRET}")
    mine.write_text(setup + MINE.replace("scale(Settings.size)", read))
    begun(mine, store)
    assert SECRET.encode() not in (store / KEPT_CODE).read_bytes()
    make_plan(scheduled(store), will_write=True)
    assert "An edit to its workload will stop" in caplog.text
    EDITS["kernel"](mine)
    with pytest.raises(BadInput, match=f"(?s)whose code has changed since.*{reason}"):
        make_plan(scheduled(store))


def test_what_no_digest_covers_is_not_kept(mine, store):
    edit(mine, "    visit,", "    visit, version=1, until=until, until_every=10,")
    edit(
        mine,
        "def visit",
        "def until(results, p):\n    import kept_settings\n    return kept_settings.offset() > 5\n\ndef visit",
    )
    begun(mine, store)
    edit(mine, "version=1", "version=2")
    with pytest.raises(BadInput, match="A copy of until could not be checked"):
        make_plan(scheduled(store))


def test_an_edit_to_a_file_that_it_depends_on_is_refused(mine, store):
    mine.with_name("table.txt").write_text("1")
    edit(mine, "    visit,", "    visit, depends_on='table.txt',")
    begun(mine, store)
    mine.with_name("table.txt").write_text("2")
    with pytest.raises(BadInput, match=r"the file table\.txt"):
        make_plan(scheduled(store))


def test_a_store_with_no_sound_copy_gains_one_at_its_next_run(mine, store):
    begun(mine, store)
    (store / KEPT_CODE).write_bytes(b"spoilt")
    assert len(verify(store)) == 1 and verify(store, repair=True) == []
    EDITS["kernel"](mine)
    with pytest.raises(BadInput, match="kept-code is missing"):
        make_plan(scheduled(store))
    mine.write_text(MINE)
    make_plan(scheduled(store)).complete_store(Store(store).read())
    EDITS["kernel"](mine)
    assert make_plan(scheduled(store)).edit


def test_a_notebooks_workload_outlasts_an_edit_to_a_module(mine, store, cell, monkeypatch):
    monkeypatch.chdir(mine.parent)
    monkeypatch.syspath_prepend(mine.parent)
    load(Location.of(mine))  # So that those of earlier tests are forgotten.
    for name in MODULES:
        del sys.modules[name]
    begun(cell(MINE)["workload"], store)
    for name in MODULES:  # As for a later process.
        del sys.modules[name]
    EDITS["module"](mine)
    assert "offset" in make_plan(scheduled(store)).edit


@pytest.mark.parametrize(("name", "params"), [("unmodified", {"rounds": 1}), ("spans", {})])
def test_cuda_sources_and_headers_are_kept(tmp_path, store, name, params):
    folder = shutil.copytree(WORKLOADS, tmp_path / "code")
    begun(folder / f"{name}.py", store, params)
    sources = make_plan(scheduled(store)).bound.other_sources()
    for file in folder.glob("programs/*.*"):
        file.write_text("#error edited\n")
    plan = make_plan(scheduled(store))
    assert plan.edit and plan.bound.other_sources() == sources != {}


def test_so_is_a_c_function(mine, store):
    (header := mine.with_name("one.cuh")).write_text("__device__ int one() { return 1; }")
    edit(
        mine,
        "def visit",
        "from slicewise.kernels import CFunction\none = CFunction('one.cuh:one')\ndef visit",
    )
    edit(mine, "offset())", "one())")
    begun(mine, store)
    header.unlink()
    assert [*make_plan(scheduled(store)).bound.other_sources().values()] == [
        "__device__ int one() { return 1; }"
    ]


def test_a_copy_that_is_not_what_it_was_is_refused(mine, store):
    begun(mine, store)
    content = Store(store).read_kept_code()
    Store(store).write_kept_code(content.replace(b"n**EXPONENT", b"n *EXPONENT"))
    mine.unlink()
    with pytest.raises(
        WorkloadError, match=r"(?s)cannot go on with a copy of its code.*changed since: .*power"
    ):
        make_plan(scheduled(store))


def test_a_store_that_was_moved_is_not_called_damaged(store, tmp_path):
    begun("collatz", store, {"stop": 100})
    (opened := Store(store)).read()
    store.rename(tmp_path / "elsewhere")
    (store / "_slicewise/saves").mkdir(parents=True)  # As a write that was under way does.
    with pytest.raises(StoreError, match=r"no longer at .* moved or deleted"):
        opened.update(lambda head: head.noting("any", "thing"))
