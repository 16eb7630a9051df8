"""A call with no `params` never gives the old results of an edited default."""

import importlib
import sys

import pytest
from campaigns import begun
from slicewise.tasks import BadInput, checkpoints, create
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

SOURCE = """
import random
from dataclasses import dataclass, field
import numpy as np
from slicewise.kernels import Sum, Sweep, add
STOP = 10
@dataclass(frozen=True)
class Params:
    scale: int = 2
    big: int = 10**6
    stop: int = STOP
    shift: float = field(default_factory=lambda: 0.5)
    seed: int = field(default_factory=lambda: random.getrandbits(60))
    table: np.ndarray = field(default_factory=lambda: np.array([1, 2]))
def visit(n, p, out):
    add(out.t, p.scale)
workload = Sweep(visit, params=Params, items=lambda p: range(p.stop), totals={"t": Sum(int)})
"""


@pytest.fixture(params=["file", "module", "object", "cell"])
def written(request, tmp_path, monkeypatch, cell):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source):
        (tmp_path / "edited.py").write_text(source)
        if request.param == "object":
            sys.modules.pop("edited", None)
            return importlib.import_module("edited").workload
        return {
            "file": tmp_path / "edited.py",
            "module": "edited:workload",
            "cell": cell(source)["workload"],
        }[request.param]

    yield write
    sys.modules.pop("edited", None)


def params_of(*request, **more):
    return make_plan(Request(*request, **more)).bound.params


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        ("int = 2", "int = 30", "with scale=2, but the default is now 30"),
        ("STOP = 10", "STOP = 200", "with stop=10, but the default is now 200"),
        ("0.5", "0.25", "with shift=0.5, but the default is now 0.25"),
        ("[1, 2]", "[1, 30]", "with another input table than its default"),
    ],
)
def test_it_is_refused(written, store, old, new, refusal):
    begun(written(SOURCE), store)
    edited = written(SOURCE.replace(old, new))
    for call in (checkpoints, create):
        with pytest.raises(BadInput, match=refusal):
            call(edited, store, accept_code=True)
    assert params_of(None, store)["scale"] == params_of(edited, store, keeps_params=True)["scale"] == 2


def test_values_that_were_given_or_drawn_resume(written, store):
    begun(written(SOURCE), store, {"scale": 7})
    kept = params_of(None, store)
    assert kept["scale"] == 7 and params_of(written(f"# Again.{SOURCE}"), store) == kept
    assert params_of(written(SOURCE.replace("int = 2", "int = 0x7")), store) == kept
    edited = written(SOURCE.replace("int = 2", "int = 30"))
    with pytest.raises(BadInput, match="with scale=7, but the default is now 30"):
        params_of(edited, store)


def test_a_resume_does_not_make_the_edit_pass_but_giving_the_value_does(tmp_path, store):
    (file := tmp_path / "mine.py").write_text(SOURCE)
    begun(file, store)
    file.write_text(SOURCE.replace("int = 2", "int = 30"))
    (plan := make_plan(Request(None, store))).complete_store(plan.store.read())
    with pytest.raises(BadInput, match="the default is now 30"):
        params_of(file, store)
    make_plan(Request(file, store, plan.bound.params)).complete_store(plan.store.read())
    assert params_of(file, store)["scale"] == 2


@pytest.mark.parametrize(
    ("given", "edit", "refusal"),
    [
        ({"scale": 7, "big": 5}, ("", ""), None),
        ({}, ("int = 2", "int = 30"), "scale=2"),
        ({}, ("10**6", "10**12"), "big=1000000"),
        ({"stop": 5}, ("", ""), "stop=5"),  # Its default has no literal, so an edit could not be told.
    ],
)
def test_an_older_store_is_judged_by_the_source_that_it_kept(tmp_path, store, given, edit, refusal):
    source = SOURCE.replace("random.getrandbits(60)", "1")
    (file := tmp_path / "mine.py").write_text(source)
    begun(file, store, given)
    (store / "_slicewise/sources/defaults").unlink()
    next(store.glob("_slicewise/sources/*.txt")).write_text(source)
    file.write_text(source.replace(*edit))
    if refusal:
        with pytest.raises(BadInput, match=refusal):
            params_of(file, store)
    else:
        assert given.items() <= params_of(file, store).items()
