"""Parameters, inputs and declarations, as people give them."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np
import pytest
from numpy.typing import NDArray
from slicewise.kernels import Histogram, Max, Sum, Sweep, WorkloadError
from slicewise.kernels.declaration.parameters import instantiate
from slicewise.kernels.declaration.workload import bind
from slicewise.tasks.errors import BadInput
from slicewise.tasks.options import Options, Settings, span_text


@dataclass(frozen=True)
class Params:
    n: int = 0
    small: np.uint8 = 0
    x: float = 0.0
    flag: bool = False
    size: Literal["S", "W"] = "S"


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        *[
            ("n", text, 10**12)
            for text in ("1e12", "1E+12", " 10**12 ", "10^12", "1_000_000_000_000", "0.1e13", 1e12)
        ],
        ("n", "9007199254740993", 2**53 + 1),
        ("n", "9.007199254740993e15", 2**53 + 1),
        ("n", "2**63 - 1", 2**63 - 1),
        ("n", "-2**40", -(2**40)),
        ("n", "0xFF", 255),
        ("n", "007", 7),
        ("n", "5.0", 5),
        ("n", np.int32(5), 5),
        ("x", "1e-3", 0.001),
        ("x", "2**10", 1024.0),
        ("x", "-inf", -np.inf),
        ("x", 3, 3.0),
        ("flag", "TRUE", True),
        ("flag", "no", False),
        ("size", "W", "W"),
    ],
)
def test_values_are_read_exactly(name, given, value):
    found = getattr(instantiate(Params, {name: given}, {}).p, name)
    assert found == value and type(found) is type(value)


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        ("n", "1.5", "not a whole number"),
        ("n", "2**10**10", "not an integer"),
        ("n", "2**99999999999", "too large"),
        ("n", "1e999999999", "too large"),
        ("n", "1e-999999999", "not a whole number"),
        ("n", "2**64", "outside the range of int64"),
        ("n", "nan", "not an integer"),
        ("n", "", "not an integer"),
        ("n", "1,000", "comma"),
        ("n", "1.000", "decimals or thousands"),
        ("n", "__import__('os').getpid()", "not an integer"),
        ("n", 2.0**62, "cannot hold so large an integer"),
        ("n", True, "not a number"),
        ("small", "256", "0 to 255"),
        ("x", "0,5", "comma"),
        ("x", "1e999", "too large"),
        ("x", "1e-999", "too small"),
        ("flag", "2", "neither true nor false"),
        ("size", "X", "Choose from: S, W"),
        ("sise", "S", "Did you mean size?"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(name, given, cause):
    with pytest.raises(WorkloadError, match=re.escape(cause)):
        instantiate(Params, {name: given}, {})


@dataclass(frozen=True)
class Inputs:
    narrow: NDArray[np.int16]


def test_an_input_takes_its_declared_type_only_if_nothing_is_lost():
    assert instantiate(Inputs, {}, {"narrow": np.array([1.0, -3.0])}).p.narrow.dtype == np.int16
    for values in ([1.5], [70_000], [np.nan], [1j], ["1"], 5):
        with pytest.raises(WorkloadError, match="The input narrow"):
            instantiate(Inputs, {}, {"narrow": np.array(values)})
    with pytest.raises(WorkloadError, match="Give it with --input narrow=PATH"):
        instantiate(Inputs, {"narrow": "a.npy"}, {})


def visit(n, p, out):
    pass


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        ({"items": [1, 2]}, "must give a range"),
        ({"items": 100}, "write range(100)"),
        ({"items": range(2**63 + 1)}, "64-bit integers"),
        ({"items": (range(2**32), range(2**31 + 1))}, "at most 2**63"),
        ({"items": lambda p: p.nothing}, "`items` raised AttributeError"),
        ({"totals": {}}, "produces nothing"),
        ({"totals": {"a": Sum}}, "must be like Sum(int)"),
        ({"totals": {"a b": Sum(int)}}, "valid in Python"),
        ({"totals": {"a": Sum(int), "A": Sum(int)}}, "is taken"),
        ({"totals": {"a": Max(int), "a_item": Histogram(1)}}, "is taken"),
        ({"records": {"../a": int}}, "valid in Python"),
        ({"records": {"a": str}}, "Use bool, an integer type"),
        ({"params": Params, "extend": "x"}, "must name an integer parameter"),
        ({"params": dict}, "must be a dataclass"),
    ],
)
def test_a_bad_declaration_is_refused_with_its_cause(declaration, cause):
    with pytest.raises(WorkloadError, match=re.escape(cause)):
        bind(Sweep(visit, **{"items": range(1), "totals": {"a": Sum(int)}, **declaration}), {}, {})


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ("50ms", 0.05),
        ("1.5 s", 1.5),
        ("10min", 600),
        ("1h30m", 5400),
        ("8H", 28800),
        (2, 2),
        (timedelta(hours=1), 3600),
    ],
)
def test_times(given, seconds):
    assert Settings.of(Options(slice=given)).slice == pytest.approx(seconds)


@pytest.mark.parametrize(
    "options",
    [
        {"slice": "5"},
        {"slice": "-1s"},
        {"launch": "5s"},
        {"duration": "soon"},
        {"audit": "1"},
        {"audit": "101%"},
    ],
)
def test_bad_options(options):
    with pytest.raises(BadInput, match=r"^--"):
        Settings.of(Options(**options))


def test_times_for_people():
    assert [*map(span_text, (0.005, 59, 60, 3725, 3 * 86400 + 7200))] == [
        "5 ms",
        "59 s",
        "1 min",
        "1 h 2 min",
        "3 d 2 h",
    ]
