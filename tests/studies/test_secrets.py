"""A store holds no secret, and no copy in it is more widely readable than its original."""

import os
import stat
from dataclasses import replace

import numpy as np
import pytest
from campaigns import begun, run
from slicewise.kernels import WorkloadError
from slicewise.kernels.introspection.canonical import source_form
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage import origin, read_results
from slicewise.storage.files.credentials import credentials
from slicewise.storage.files.modes import widest_mode
from slicewise.storage.schema.entries import Failure
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.tasks import BadInput, fork
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

KEY = "made-up-key-0123456789"
PROGRAM = """
import argparse, collections, configparser, dataclasses, functools, os, types, typing
import numpy as np
from slicewise.kernels import *
{}
def make():
    def visit(n, p, out):
        add(out.t, n)
    return Sweep(visit, items=range(4), totals={{"t": Sum(int)}}, summary=lambda r, p: {{"got": {}}})
"""
WITH_AN_INPUT = """
from dataclasses import dataclass
import numpy as np
from slicewise.kernels import *
@dataclass(frozen=True)
class Params:
    table: np.ndarray
    steps: int = 2
def grow(i, step, s, p, out):
    s.u[i] += p.table[i]
workload = Simulation([Pass(grow, over=4)], params=Params, steps=lambda p: p.steps, state={"u": (int, 4)})
"""
METHODS = """
class C:
    def __init__(self): self.key, self._job = KEY, '17'
    def job(self): return self.again(2)
    def again(self, n): return self.again(n - 1) if n else self._job
    def constant(self): return '17'
c = C()"""
WITH_METHODS = """
import dataclasses, functools
from slicewise.kernels import *
HOOK = {!r}
@dataclasses.dataclass(frozen=True)
class Base:
    def notify(self): return HOOK
    def __len__(self): return self.checked()
    def checked(self): return 4
@dataclasses.dataclass(frozen=True)
class Params(Base):
    k: int = 2
    ADDRESS = HOOK
    def __post_init__(self): assert self.double == 4
    @property
    def double(self): return 2 * self.k
    def stop(self): return self.double + 1
    def whole(self): return getattr(self, "notify")()
def helper(n, p): return n * p.k
def report(q): return q.notify()
def visit(n, p: Params, out): add(out.t, helper(n, p))
def make():
    return Sweep(
        visit, params=Params, items=lambda p: range(p.stop()), totals={{"t": Sum(int)}}, summary=lambda r, p: {}
    )
"""
with_modes = pytest.mark.skipif(os.name != "posix", reason="Only POSIX files have modes.")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def holding(store, text=KEY):
    return [file.name for file in store.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]


def mode(store, pattern):
    (file,) = store.glob(f"_slicewise/{pattern}")
    return stat.S_IMODE(file.stat().st_mode)


def summary_of_copy(store):
    return make_plan(Request(None, store)).bound.workload.summary(None, None)["got"]


@pytest.mark.parametrize(
    ("setup", "reading"),
    [
        ("from os import environ", "environ.get('JOB')"),
        ("get = os.environ.get", "get('JOB')"),
        ("get = functools.partial(os.environ.__getitem__, 'JOB')", "get()"),
        ("places = [os.environ]", "next(iter(places))['JOB']"),
        ("view = os.environ.items()", "dict(view)['JOB']"),
        pytest.param("from os import environb", "environb[b'JOB'].decode()", marks=with_modes),
        ("env = dict(os.environ)", "env.get('JOB', 'none')"),
        ("env = os.environ.copy()", "env.get('ABSENT') or env['JOB']"),
        ("env = collections.ChainMap({}, dict(os.environ))", "env['JOB']"),
        ("given = types.SimpleNamespace(env=dict(os.environ))", "given.env['JOB']"),
        ("def job(env=dict(os.environ)):\n    return env['JOB']", "job()"),
        ("def reader(env):\n    return lambda: env['JOB']\njob = reader(dict(os.environ))", "job()"),
    ],
)
def test_the_environment_is_left_out(cell, store, monkeypatch, setup, reading):
    monkeypatch.setenv("JOB", "17")
    monkeypatch.setenv("HARMLESS_BY_ITS_NAME", KEY)
    begun(cell(PROGRAM.format(setup, reading))["make"](), store)
    assert not holding(store) and summary_of_copy(store) == "17"


@pytest.mark.parametrize(
    ("setup", "reading"),
    [
        ("c = {'s3': {'key': KEY, 'job': '17'}}", "c['s3']['job']"),
        ("c = argparse.Namespace(key=KEY, job='17')", "c.job"),
        ("class C:\n    key, job = KEY, '17'", "C.job"),
        ("@dataclasses.dataclass\nclass C:\n    key: str = KEY\n    job: str = '17'\nc = C()", "c.job"),
        (
            "@dataclasses.dataclass(slots=True)\nclass C:\n    key: str\n    job: str\nc = C(KEY, '17')",
            "c.job",
        ),
        ("class C(typing.NamedTuple):\n    key: str = KEY\n    job: str = '17'\nc = C()", "c.job.strip()"),
        ("c = configparser.ConfigParser()\nc['a'] = {'key': KEY, 'job': '17'}", "c['a']['job']"),
        ("c = types.ModuleType('config')\nc.key, c.job = KEY, '17'", "c.job"),
        (METHODS, "c.job()"),
        (f"{METHODS}\njob = c.job", "job()"),
        (f"{METHODS}\nconstant = c.constant", "constant()"),
        (
            "class C:\n    key, n = KEY, '17'\n    @classmethod\n    def job(cls): return cls.n\njob = C.job",
            "job()",
        ),
        ("key, job = KEY, lambda: '17'  # KEY", "job()"),
        (
            "def outer():\n    key = KEY\n    def job(): return '17'  # KEY\n    return job\njob = outer()",
            "job()",
        ),
    ],
)
def test_what_is_not_read_is_left_out(cell, store, setup, reading):
    begun(cell(PROGRAM.format(setup.replace("KEY", repr(KEY)), reading))["make"](), store)
    assert not holding(store) and summary_of_copy(store) == "17"


@pytest.mark.parametrize(
    ("setup", "reading", "value"),
    [
        ("c = {'a': 1, 'b': 2}", "c['a'] + len(c)", 3),
        ("c = {'a': 1, 'b': 2}\ndef other(): return c['b']", "c['a'] + other()", 3),
        ("c = {'a': 1}\nsame = [c]\ndef put(): same[0]['a'] = 3", "put() or c['a']", 3),
        ("c = {'a': 1, 'b': 2}", "c['a'] + eval('c')['b']", 3),
        ("c = collections.defaultdict(lambda: 3)", "c['a']", 3),
        ("class C:\n    a = 1\n    @property\n    def b(self): return self.a + 1\nc = C()", "c.a + c.b", 3),
        ("class C:\n    def get(self, name): return len(name)\nc = C()", "c.get('abc')", 3),
        ("class C:\n    a = 3\n    def f(self): return getattr(self, 'a')\nf = C().f", "f()", 3),
        ("class C:\n    def f(self): return len(self)\n    def __len__(self): return 3\nf = C().f", "f()", 3),
        (
            "class B:\n    def f(self): return self.a\n"
            "class C(B):\n    a = 3\n    def f(self): return super().f()\nc = C()",
            "c.f()",
            3,
        ),
        ("class C:\n    a = 1\n    def put(self): self.a = 3\nc = C()\nput = c.put", "put() or c.a", 3),
        ("c = types.SimpleNamespace(a=3)\nc.me = c", "c.me.me.a", 3),
    ],
)
def test_all_that_is_read_is_kept(cell, setup, reading, value):
    copy = load(Location.of(cell(PROGRAM.format(setup, reading))["make"]()))
    assert copy.summary(None, None) == {"got": value}


def test_members_of_the_parameters_that_nothing_uses_are_left_out(cell, store):
    begun(cell(WITH_METHODS.format(KEY, "(len(r), p.stop())"))["make"](), store)
    bound = make_plan(Request(None, store)).bound
    assert not holding(store) and bound.workload.summary([], bound.p) == (0, 5) and len(bound.p) == 4


@pytest.mark.parametrize(
    "reading",
    [
        "p.notify()",
        "p.ADDRESS",
        "p.whole()",
        "report(p)",
        "'{0.ADDRESS}'.format(p)",
        "p.__class__.ADDRESS",
        "Params().notify()",
        "Base().notify()",
        "eval('p.notify()')",
    ],
)
def test_those_that_may_be_used_are_kept(cell, reading):
    copy = load(Location.of(cell(WITH_METHODS.format(KEY, reading))["make"]()))
    assert copy.summary(None, copy.params()) == KEY


@pytest.mark.parametrize(
    "setup",
    [
        "f = lambda x: x + 1",
        "é, f = 'é', (lambda x: x +\n  1)",
        "f = (\nlambda x:\nx + 1)",
        "if 1:\n\t@(lambda g: g)\n\tdef f(x):\n\t\treturn x + len('''\n''')",
        "f = (lambda y: lambda x: x + y)(1)",
    ],
)
def test_a_copied_function_keeps_its_source_and_its_place(cell, setup):
    names = cell(PROGRAM.format(setup, "f(2)"))
    copy = load(Location.of(names["make"]())).summary.__globals__["f"]
    assert copy(2) == 3 and source_form(copy) == source_form(names["f"])


@pytest.mark.parametrize(
    ("name", "value", "setup", "reading", "refusal"),
    [
        ("ANY", KEY, "env = dict(os.environ)", "len(env)", r"a copy of \d+ environment variables"),
        ("ANY", KEY, "get = dict(os.environ).get", "get('JOB')", r"a copy of \d+ environment variables"),
        ("ANY", KEY, "pairs = list(os.environ.items())", "pairs[0]", r"a copy of \d+ environment variables"),
        ("LAB_TOKEN", KEY, "text = str(os.environ)", "len(text)", "the value of .*LAB_TOKEN"),
        ("PGPASSWORD", KEY, "c = {'a': os.environ['PGPASSWORD']}", "len(c)", "the value of PGPASSWORD"),
        ("DB", f"sql://me:{KEY}@db", "url = os.environ['DB']", "len(url)", "the value of .*DB"),
    ],
)
def test_a_secret_that_cannot_be_left_out_is_refused(
    cell, store, monkeypatch, name, value, setup, reading, refusal
):
    monkeypatch.setenv(name, value)
    with pytest.raises(WorkloadError, match=refusal) as raised:
        begun(cell(PROGRAM.format(setup, reading))["make"](), store)
    assert not store.exists() and KEY not in str(raised.value)


def test_so_is_a_parameter_that_holds_one(tmp_path, store, monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", KEY)
    (file := tmp_path / "mine.py").write_text(
        WITH_AN_INPUT.replace("steps: int", "url: str = ''\n    steps: int")
    )
    with pytest.raises(BadInput, match="url holds the value of LAB_API_KEY"):
        begun(file, store, {"url": f"https://lab?key={KEY}"}, {"table": np.arange(4)})


def test_ordinary_values_are_no_credentials(tmp_path, monkeypatch):
    ordinary = {
        "MAX_TOKEN": "100000000",
        "SORT_KEY": "temperature",
        "A_SECRET": "1.5",
        "SSH_KEY": str(tmp_path),
    }
    monkeypatch.setattr(os, "environ", ordinary | {"AWS_SESSION_TOKEN": KEY, "KEYBOARD": KEY})
    assert credentials() == {"AWS_SESSION_TOKEN": KEY}


def test_messages_in_the_head_lose_their_credentials(cell, store, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", KEY)
    begun(cell(PROGRAM.format("", "1"))["make"](), store)
    message = f"{KEY} is refused by https://me:sesame@lab"
    Store(store).update(
        lambda head: replace(head.noting("failed", message), failure=Failure(Span(0, 1), message))
    )
    head = Store(store).read()
    assert head.failure.message == head.events[-1].message == "$LAB_TOKEN is refused by https://***@lab"


def test_of_a_named_file_only_the_functions_are_kept(tmp_path, store):
    (file := tmp_path / "mine.py").write_text(f"PASSWORD = {KEY!r}{WITH_AN_INPUT}")
    begun(file, store, inputs={"table": np.arange(4)})
    (kept,) = store.glob("_slicewise/sources/*-mine.py.txt")
    assert kept.read_text() == "# Line 9\ndef grow(i, step, s, p, out):\n    s.u[i] += p.table[i]\n"
    assert not holding(store)


@with_modes
@pytest.mark.parametrize(
    ("of_file", "of_folder", "of_copy"),
    [(0o644, 0o755, 0o644), (0o666, 0o711, 0o644), (0o640, 0o755, 0o640), (0o400, 0o755, 0o400),
     (0o644, 0o700, 0o600), (0o644, 0o750, 0o640)],
)  # fmt: skip
def test_a_copy_is_no_wider_than_its_original_at_any_time(
    tmp_path, store, monkeypatch, of_file, of_folder, of_copy
):
    (folder := tmp_path / "mine").mkdir()
    (folder / "mine.py").write_text(WITH_AN_INPUT)
    np.savez(folder / "t.npz", a=np.arange(4))
    (tmp_path / "link.npz").symlink_to(folder / "t.npz")
    for file in folder.iterdir():
        file.chmod(of_file)
    folder.chmod(of_folder)
    while_written, sync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: while_written.add(os.fstat(file).st_mode) or sync(file))
    inputs = {"table": f"{tmp_path}/link.npz:a"}
    begun(folder / "mine.py", store, inputs=inputs)
    assert mode(store, "inputs/*") == mode(store, "sources/*.txt") == of_copy
    assert set(filter(stat.S_ISREG, while_written)) == {stat.S_IFREG | of_copy, stat.S_IFREG | 0o600}
    assert mode(store, "kept-code") == 0o600

    next(store.glob("_slicewise/inputs/*")).unlink()
    make_plan(Request(folder / "mine.py", store, inputs=inputs)).complete_store(Store(store).read())
    assert mode(store, "inputs/*") == of_copy


@with_modes
def test_another_group_is_not_let_in(tmp_path, monkeypatch):
    (file := tmp_path / "original").touch(0o640)
    monkeypatch.setattr(os, "getegid", lambda: file.stat().st_gid + 1)
    assert widest_mode([file], tmp_path) == 0o600


@with_modes
def test_what_came_from_memory_is_for_its_owner_alone(cell, store):
    begun(cell(WITH_AN_INPUT)["workload"], store, inputs={"table": np.arange(4)})
    assert {mode(store, pattern) for pattern in ("inputs/*", "sources/*.txt", "workload")} == {0o600}


@with_modes
@pytest.mark.slow
def test_a_fork_of_a_private_campaign_is_private(tmp_path, store):
    (tmp_path / "mine.py").write_text(WITH_AN_INPUT)
    run(tmp_path / "mine.py", store, inputs={"table": np.arange(4)})
    fork(store, tmp_path / "open.zarr", {"steps": 3})
    store.chmod(0o700)
    fork(store, new := tmp_path / "new.zarr", {"steps": 3})
    assert [stat.S_IMODE(one.stat().st_mode) for one in (tmp_path / "open.zarr", new)] == [0o755, 0o700]
    twin = origin.twin_keys(Store(new).read())[0]
    (new / twin).unlink()
    origin.mend(Store(new).files, twin)
    assert mode(new, twin.removeprefix("_slicewise/")) == mode(new, "inputs/*") == 0o600
    run(None, new)
    assert read_results(new).state["u"].tolist() == [0, 3, 6, 9]


@pytest.mark.slow
def test_a_kernel_reads_what_is_left_of_a_named_tuple(cell, store):
    setup = f"c = collections.namedtuple('C', 'key scale')({KEY!r}, 5)"
    run(cell(PROGRAM.format(setup, "1").replace("out.t, n", "out.t, c.scale * n"))["make"](), store)
    assert read_results(store).totals == {"t": 30} and not holding(store)
