"""Code that the fingerprint must understand, since a workload that it cannot hash is refused."""

import array
import datetime
import operator
import string
import struct
import uuid
from dataclasses import replace

import numpy as np
import pytest
from slicewise.kernels.introspection.canonical import definition_of
from slicewise.kernels.introspection.fingerprint import fingerprint, fingerprint_2
from slicewise.tasks import BadInput
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

BODIES = [
    "1", "2", "1.0", "None", "(1, 2)", "-1", "'a'", "p", "not p", "1 if p else 2", "1 if False else p",
    "True and p", "[n for n in p]", "lambda: 3", "lambda p: 4", "(yield)", "f'{p}'",
]  # fmt: skip


def using(value):
    return lambda: value


def test_lambdas_on_one_line_are_told_apart(cell):
    source = f"found = [{', '.join(f'lambda p: {body}' for body in BODIES)}]"
    found = cell(source)["found"]
    nodes = [definition_of(one) for one in (*found, found[13](0), found[14](0))]
    texts = [source[node.body.col_offset : node.body.end_col_offset] for node in nodes]
    assert texts == [*(body.replace("(yield)", "yield") for body in BODIES), "3", "4"]
    assert not fingerprint(*found).unknown


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.polynomial.Polynomial([n]),
        lambda n: np.polynomial.Chebyshev([1], domain=[0, n]),
        lambda n: (np.polynomial.Hermite, np.polynomial.HermiteE)[n - 1]([1]),
        lambda n: np.poly1d([n, 1]),
        lambda n: np.finfo(f"f{4 * n}"),
        lambda n: array.array("d", [n]),
        lambda n: datetime.timezone(datetime.timedelta(hours=n)),
        lambda n: operator.itemgetter(n),
        lambda n: string.Template(f"${n}"),
        lambda n: struct.Struct(f"{n}i"),
        lambda n: uuid.UUID(int=n),
        lambda n: pytest.importorskip("pandas").DataFrame({"a": [1, n], "b": ["x", "y"]}),
        lambda n: pytest.importorskip("pandas").Series([1.0], index=[n]),
        lambda n: pytest.importorskip("scipy.interpolate").CubicSpline([0, 1, 2], [0, n, 0]),
        lambda n: pytest.importorskip("scipy.interpolate").make_interp_spline([0, 1], [0, n], k=1),
        lambda n: pytest.importorskip("scipy.sparse").csr_array(np.eye(3, k=n)),
    ],
)
def test_a_value_object_counts_by_its_contents(make):
    one, same, other = (fingerprint(using(make(n))) for n in (1, 1, 2))
    assert not one.unknown and one.digests == same.digests != other.digests


def test_an_object_with_a_changing_state_does_not():
    assert fingerprint(using(np.random.default_rng(1))).unknown == {"value": "a numpy.random.Generator"}


def test_a_store_of_format_2_goes_on_with_what_it_could_not_hash(tmp_path, store):
    source = """
import numpy as np
from slicewise.kernels import HostPass, Simulation
FORCE = np.polynomial.Polynomial([2.0])
a, b = lambda: 1, lambda: 1 if False else FORCE
def push(step, s, p, stream):
    s.x[0] += a() + b()(step)
workload = Simulation([HostPass(push)], state={"x": (float, 1)}, steps=10)
"""
    (file := tmp_path / "mine.py").write_text(source)
    plan = make_plan(Request(file, store))
    old = fingerprint_2(*plan.bound.functions)
    assert "FORCE" in old.unknown and not plan.faults
    manifest = replace(plan.manifest, code=plan.manifest.code | old.digests)
    head = replace(plan.first_head(), manifest=manifest, format=2, checkpoints=1)
    assert plan.changes(head) == []
    file.write_text(source.replace("2.0", "30.0"))
    with pytest.raises(BadInput, match="has changed since: FORCE"):
        make_plan(Request(file, store)).changes(plan.amended(head))
