"""An edit that changes a result is noticed, or the user is told that it would not be."""

import itertools

import pytest
from campaigns import run
from holders import HOLDERS, IMPORTS
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from slicewise.kernels import WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage import read_results
from slicewise.tasks.errors import BadInput
from slicewise.tasks.planning.plan import identify

NUMBERS = itertools.count()
HEAD = IMPORTS + "from slicewise.kernels import Sum, Sweep, add\n"
TAIL = """
def visit(n, p, out):
    add(out.total, n)
def until(results, p):
    return {}
workload = Sweep(visit, items=range(9), totals={{"total": Sum(int)}}, until=until, until_every=3{})
"""


def identity_and_result(folder, holders, value, in_module):
    source = ""
    for depth, (statement, expression) in enumerate(holders):
        source += statement.format(name=f"held{depth}", value=value) + "\n"
        value = expression.format(name=f"held{depth}")
    (folder := folder / str(next(NUMBERS))).mkdir()
    if in_module:  # It has the name of one of Python's own, which nothing here imports.
        (folder / "sunau.py").write_text(f"{HEAD}{source}def get():\n    return {value}\n")
        source, value = "import sunau\n", "sunau.get()"
    (folder / "main.py").write_text(HEAD + source + TAIL.format(value, ""))
    location = Location.of(folder / "main.py")
    bound = bind(load(location), {}, {})
    return *identify(location, bound), bound.workload.until(None, None)


def assert_noticed(folder, holders, in_module=False):
    (before, doubts, result), (same, _, _), (after, _, edited) = (
        identity_and_result(folder, holders, value, in_module) for value in ("2", "2", "3")
    )
    assert before == same and (result == edited or before != after or doubts)
    return doubts


@pytest.mark.parametrize("holder", HOLDERS, ids=lambda holder: holder[0][:40])
def test_a_change_is_noticed_in_each_kind_of_value(tmp_path, holder):
    is_opaque = any(name in "".join(holder) for name in ("vectorize", "memoryview", "globals"))
    assert not assert_noticed(tmp_path, [holder]) or is_opaque


@settings(max_examples=60, phases=[Phase.generate])
@given(holders=st.lists(st.sampled_from(HOLDERS), min_size=2, max_size=4), in_module=st.booleans())
def test_a_change_is_noticed_however_the_value_is_passed_on(tmp_path_factory, holders, in_module):
    assert_noticed(tmp_path_factory.getbasetemp(), holders, in_module)


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        ("from numba import float32 as f", "float32", "float64"),
        ("import numba\n@numba.njit('uint8(int64)')\ndef f(x):\n    return x", "uint8", "int8"),
        (
            "import numba\n@numba.njit(locals={'x': numba.int8})\ndef f(y):\n    x = y\n    return x",
            "int8",
            "int16",
        ),
        ("import numba\n@numba.vectorize(['int8(int64)'])\ndef f(x):\n    return x", "int8", "int16"),
        (
            "import numba\n@numba.njit\ndef g(x):\n    return 2 * x\nG = (g,)\ndef f(x):\n    return G[0](x)",
            "2",
            "3",
        ),
        (
            "import tools\ndef g(x, module):\n    return module.K\ndef f(x):\n    return g(x, tools)",
            "K = 2",
            "K = 3",
        ),
    ],
)
def test_a_change_is_noticed_in_what_only_a_kernel_has(tmp_path, source, old, new):
    def identity(edit):
        (folder := tmp_path / str(next(NUMBERS))).mkdir()
        (folder / "tools.py").write_text(edit("K = 2"))
        (folder / "main.py").write_text(
            HEAD + edit(source) + TAIL.format("False", "").replace("total, n", "total, f(n)")
        )
        return identify(location := Location.of(folder / "main.py"), bind(load(location), {}, {}))

    before, after = identity(str), identity(lambda text: text.replace(old, new))
    assert before != after and before == identity(str) and not before[1]


def test_what_cannot_be_digested_is_refused_unless_there_is_a_version(tmp_path, store):
    source = HEAD + "import time\nCURVE, BEGAN = np.vectorize(abs), [time.time_ns()]\n"
    (file := tmp_path / "main.py").write_text(source + TAIL.format("CURVE(1) > BEGAN[0]", ""))
    with pytest.raises(WorkloadError, match="`version`") as raised:
        run(file, store)
    assert all(f"A change to {name} would go unnoticed" in str(raised.value) for name in ("CURVE", "BEGAN"))
    assert not store.exists()
    file.write_text(source + TAIL.format("CURVE(1) > BEGAN[0]", ", version=1"))
    assert identify(Location.of(file), bind(load(Location.of(file)), {}, {}))[1] == []


def test_a_file_that_the_workload_depends_on_counts_even_with_a_version(tmp_path, store):
    (file := tmp_path / "main.py").write_text(
        HEAD + TAIL.format("False", ", version=1, depends_on=['table.txt']")
    )
    with pytest.raises(WorkloadError, match=r"table\.txt cannot be read"):
        run(file, store)
    (tmp_path / "table.txt").write_text("1")
    run(file, store)
    assert read_results(store)._head.manifest.code["the file table.txt"] == "3616459e843ce465b6cbe7656cab6b62"
    (tmp_path / "table.txt").write_text("2")
    with pytest.raises(BadInput, match=r"changed since: the file table\.txt"):
        run(file, store)
