"""What counts as a change to a campaign."""

from dataclasses import replace
from pathlib import Path

import pytest
from campaigns import STEADY
from slicewise.kernels.introspection.fingerprint import fingerprint
from slicewise.kernels.introspection.fingerprint_1 import fingerprint_1
from slicewise.kernels.loading.finding import Location, load
from slicewise.tasks.errors import BadInput
from slicewise.tasks.options import Options
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

MAIN = """\
import numpy as np
import tools
from math import sin as wave
from slicewise.kernels import Sum, Sweep, add
WEIGHTS = np.array([1.0, 2.0])
UNUSED = 1
def visit(n, p, out):
    x = tools.twice(n)
    add(out.total, wave(x) * WEIGHTS[n % 2])
workload = Sweep(visit, items=range(9), totals={"total": Sum(float)})
"""
TOOLS = "FACTOR = 2\ndef twice(n, plus=0):\n    return FACTOR * n + plus\n"


def visit_of(folder, old="", new=""):
    folder.mkdir()
    assert old in MAIN + TOOLS
    (folder / "main.py").write_text(MAIN.replace(old, new))
    (folder / "tools.py").write_text(TOOLS.replace(old, new))
    return load(Location.of(folder / "main.py")).visit


def print_of(*edit):
    return fingerprint(visit_of(*edit)).digests


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("    x = tools", '    """Words."""\n\n    # More words.\n    x: int = tools', set()),
        ("twice(n, plus=0):", "twice(\n    n: int,\n    plus: int = 0,\n) -> int:", set()),
        ("FACTOR * n + plus", "(FACTOR*n)+plus", set()),
        ("UNUSED = 1", "UNUSED = 2\n\n\ndef other(): pass", set()),
        ("FACTOR = 2", "FACTOR = 0x2", set()),
        ("FACTOR = 2", "FACTOR = 2.0", {"FACTOR"}),
        ("2.0])", "2.5])", {"WEIGHTS"}),
        ("plus=0", "plus=1", {"twice"}),
        ("n + plus", "n - plus", {"twice"}),
        ("import sin", "import cos", {"visit"}),
    ],
)
def test_the_fingerprint_names_what_changed_and_ignores_the_rest(tmp_path, old, new, changed):
    before, after = print_of(tmp_path / "a"), print_of(tmp_path / "b", old, new)
    assert {name for name, _ in before.items() ^ after.items()} == changed


def test_the_fingerprint_is_the_same_in_every_python_and_every_release(tmp_path):
    """Stores hold these digests, so a change to them strands campaigns."""
    assert print_of(tmp_path / "b") == {
        "visit": "cdd8bf92461ef288e3f10d764f0e811c",
        "WEIGHTS": "81ef280ee8979f673635c2288c0de77b",
        "twice": "d7b9e8d96d0b2a4890f2d41053bbe61f",
        "FACTOR": "5f6f0f3ebb5eb25c82b351471f52cb59",
    }
    assert fingerprint_1(visit_of(tmp_path / "a")) == {
        "visit": "3cc4d9380171ee565cc45540f2657164",
        "WEIGHTS": "81ef280ee8979f673635c2288c0de77b",
        "twice": "6eeafddaa193e084714ca6a7144c5752",
        "FACTOR": "d4735e3a265e16eee03f59718b9b5d03",
    }


@pytest.mark.parametrize(
    ("old", "new", "params", "flags", "outcome"),
    [
        ("", "", {"stop": 100, "every": 3}, {}, "with every=7, but you asked for every=3"),
        (
            "",
            "",
            {"stop": 200, "every": 3},
            {"extend": True},
            "stop=100, every=7, but you asked for stop=200, every=3",
        ),
        ("", "", {"stop": 50}, {"extend": True}, "with stop=100, but you asked for stop=50"),
        ("range(p.stop)", "range(p.stop, 2 * p.stop)", {"stop": 200}, {"extend": True}, "asked for stop=200"),
        ("range(p.stop)", "range(1, p.stop)", {"stop": 100}, {}, "`items` have changed"),
        ('extend="stop",', "", {"stop": 200}, {"extend": True}, "no parameter that --extend could raise"),
        (
            "Histogram(5)",
            "Histogram(6)",
            {"stop": 100},
            {"accept_code": True},
            "has changed since: residues",
        ),
        ('"n": np.int64', '"n": np.int32', {"stop": 100}, {}, "has changed since: n"),
        ("version=1", "version=2", {"stop": 100}, {}, "version 1 is now 2"),
        (
            "version=1",
            "version=2",
            {"stop": 100},
            {"accept_code": True},
            ["Accepted changed code: version 1 is now 2."],
        ),
        ("n % 5", "n % 4", {"stop": 100}, {}, []),
        ("", "", {"stop": "1e6"}, {"extend": True}, ["Extended from stop=100 to stop=1e6."]),
    ],
)
def test_a_request_must_match_its_store(tmp_path, store, old, new, params, flags, outcome):
    file, source = (
        tmp_path / "mine.py",
        Path(STEADY).read_text().replace("    extend=", "    version=1,\n    extend="),
    )
    file.write_text(source)
    head = make_plan(Request(file, store, {"stop": 100})).first_head()
    head = replace(head, frontier=10)
    file.write_text(source.replace(old, new))
    options = Options(accept_code=flags.get("accept_code", False))
    plan = make_plan(Request(file, store, params, extend=flags.get("extend", False), options=options))
    if isinstance(outcome, list):
        assert plan.changes(head) == outcome
    else:
        with pytest.raises(BadInput, match=outcome):
            plan.changes(head)
