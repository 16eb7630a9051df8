"""Generators compiled into chains. The same function, run by plain Python, is the oracle."""

import ast
import itertools
import textwrap
from collections import namedtuple

import numpy as np
import published
import pytest
import zarr
from campaigns import EXAMPLES, option, run, session, workers
from hypothesis import Phase, given, settings
from launching import Stepping, rows_of
from programs import by_plain_python, programs
from slicewise.kernels import Chains, WorkloadError, emit, local_array, normal, random_stream
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.loading.finding import Location, load
from slicewise.kernels.shapes.chains import inference
from slicewise.kernels.shapes.chains.bound import FINISHED_BIT
from slicewise.kernels.shapes.chains.generators.value_types import Members
from slicewise.kernels.shapes.chains.interpreter import run_lane
from slicewise.storage import read_results
from slicewise.tasks.errors import BadInput

NUMBERS = itertools.count()
INTEGER = np.dtype(np.int64)


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    def written(source):
        file = tmp_path_factory.getbasetemp() / f"program_{next(NUMBERS)}.py"
        file.write_text(textwrap.dedent(source))
        return str(file)

    return written


def known_kinds(bound, probe):
    """In the random programs every type is known, which spares each a compile."""
    pair = Members(None, (INTEGER, Members(None, (np.dtype(bool), INTEGER))))
    return {name: pair if "pair" in name else INTEGER for name in probe.__code__.co_varnames}


@pytest.mark.slow
@settings(max_examples=120, phases=[Phase.generate])
@given(source=programs())
def test_the_transformed_function_pauses_at_every_yield_and_gives_the_same(write, source):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "variable_types", known_kinds)
        bound = bind(load(Location.of(write(source))), {}, {})
    for lane in range(3):
        state = {name: np.zeros(shape, dtype) for name, (dtype, shape) in bound.state.items()}
        steps = [outcome.records for outcome in run_lane(bound, state, lane, bound.length)][1:]
        assert steps == by_plain_python(bound, lane) and state["_place"] >= FINISHED_BIT


def assert_as_plain_python(compiled):
    lanes = range(compiled.bound.lanes)
    expected = [row for lane in lanes for step in by_plain_python(compiled.bound, lane) for row in step]
    for found in (compiled.run(), compiled.run(cuts=range(1, 40))):
        assert rows_of(found.records) == expected


@settings(max_examples=2, phases=[Phase.generate])
@given(source=programs().filter(lambda source: 1200 < len(source) < 2500 and "for" in source))
@pytest.mark.slow
def test_a_compiled_sample_gives_the_same(write, device, source):
    assert_as_plain_python(Stepping(write(source), device))


Body = namedtuple("Body", "x alive")


def settle(body, trail, stream, limit=3):
    for k in range(limit):
        trail[k, 1] += np.float32(0.5)
        body = Body(body.x / 2 + normal(stream), k < 1)
        yield
    return body


def varied(lane, p, out):
    small, flag = np.int8(lane), lane > 1
    yield
    small = int(small) * 1000
    trail, stream = local_array((3, 2), np.float32), random_stream(1, lane)
    if flag:
        late = np.uint64(2**63) + np.uint64(lane)
    for big in range(np.uint64(2**63), np.uint64(2**63 + 2)):
        yield
        emit(out, 0, big)
    body = Body(1.0, True)
    for _ in range(2):
        body = yield from settle(body, trail, stream)
        emit(out, small + trail[2, 1] + body.alive, late % np.uint64(1000) if flag else np.uint64(0))
        emit(out, round(body.x * 1e6), 0)


@pytest.mark.slow
def test_the_state_is_the_variables_under_their_own_names_in_numbas_types(device):
    compiled = Stepping(Chains(varied, lanes=3, records={"x": float, "n": np.uint64}, emits=2), device)
    shown = {
        name: (dtype.name, shape) for name, (dtype, shape) in compiled.bound.state.items() if name[0] != "_"
    }
    assert shown == {
        "big": ("uint64", ()),
        "flag": ("bool", ()),
        "late": ("uint64", ()),
        "settle_body_0": ("float64", ()),
        "settle_body_1": ("bool", ()),
        "small": ("int64", ()),
        "stream": ("uint64", (4,)),
        "trail": ("float32", (3, 2)),
    }
    assert_as_plain_python(compiled)


@pytest.mark.slow
def test_the_search_gives_the_published_count_through_a_kill_and_refuses_moved_yields(
    tmp_path, store, device
):
    file, n = tmp_path / "queens.py", 13 if device == "cpu" else 16
    file.write_text(source := (EXAMPLES / "queens.py").read_text())

    def kill_and_then_stop(checkpoint):
        workers()[0].kill() if running._loops[0].slices == 1 else running.stop()

    with session(
        file, store, {"n": n}, device=option(device), slice="10ms", launch="1ms", on=kill_and_then_stop
    ) as running:
        status = running.run()
    assert (status.state, status.unit, status.total) == ("interrupted", "lanes", n**4) and status.done > 0
    saved = zarr.open_group(next((store / "_slicewise" / "saves").iterdir()), mode="r")
    assert saved["stack"].shape == (n**4, 31, 4) and saved["depth"][:].max() > 0

    file.write_text(source.replace("        yield\n", "            yield\n"))
    with pytest.raises(BadInput, match="declaration has changed since: yield 1"):
        session(file, store, {"n": n}, accept_code=True)
    file.write_text("# A comment moves every line.\n" + source)
    run(file, store, {"n": n}, device=option(device))
    assert read_results(store).totals["solutions"] == published.QUEENS[n]


@pytest.mark.slow
def test_progress_is_in_yields_where_they_are_expected_though_a_lane_may_take_more(write, store):
    file = write("""
        from slicewise.kernels import Chains, Sum, add
        def count(lane, p, out):
            for _ in range(10 * lane):
                add(out.yields, 1)
                yield
        workload = Chains(count, lanes=4, steps=15, totals={"yields": Sum(int)})
        """)
    status = run(file, store)
    assert (status.state, status.done, status.unit, read_results(store).totals) == (
        "done",
        60,
        "steps",
        {"yields": 60},
    )


@pytest.mark.parametrize(
    ("body", "line", "cause"),
    [
        ("yield lane", "yield lane", "Use emit() for results"),
        ("x = yield", "x = yield", "stands alone"),
        ("if (yield from helper(1)):\n    pass", "if (yield from helper(1)):", "stands alone"),
        ("for x in (1, 2):\n    yield", "for x in (1, 2):", "must be over range(...)"),
        ("try:\n    yield\nfinally:\n    pass", "try:", "`try` cannot run"),
        ("x = [1 for _ in range(2)]\nyield", "x = [1 for _ in range(2)]", "Write a loop"),
        ("yield from range(3)", "yield from range(3)", "a call of a generator function"),
        ("yield from helper()", "yield from helper()", "missing a required argument"),
        ("yield from helper(1)", "yield from main(n, n, n)", "main calls itself"),
        ("yield\nreturn 1", "return 1", "A lane returns nothing"),
        ("yield\nemit(out, nowhere)", "emit(out, nowhere)", "'nowhere' is not defined"),
        ("yield\nemit(out, lane / 2)", "emit(out, lane / 2)", "was given float64"),
        ("a = local_array(2, np.int8)\nb = a\nyield\nemit(out, b[0])", "yield", "an array cannot be kept"),
        ("x = lane\nyield\nx = x / 2\nyield  # 2\nemit(out, int(x))", "yield  # 2", "no type holds both"),
        (
            "for n in range(3):\n    yield\n    if n:\n        x = n\nemit(out, x)",
            "yield",
            "a value before the loop",
        ),
        ("helper(1)\nyield", "def helper(n):", "Call it with `yield from`"),
        (
            "a = local_array(2, np.int8)\nyield\nb = a\na = local_array(2, np.int8)\nemit(out, b[0])",
            "b = a",
            "same memory",
        ),
        ("n, N = lane, -lane\nyield\nemit(out, n + N)", "def main(lane, p, out):", "if case is ignored"),
    ],
)
def test_all_else_is_refused_at_loading_with_the_line_and_a_way_round(write, body, line, cause):
    source = (
        "import numpy as np\nfrom slicewise.kernels import *\ndef helper(n):\n    yield from main(n, n, n)\n"
    )
    source += f"def main(lane, p, out):\n{textwrap.indent(body, '    ')}\n"
    with pytest.raises(WorkloadError) as raised:
        bind(
            load(Location.of(write(source + "workload = Chains(main, lanes=1, records={'n': int})"))), {}, {}
        )
    _, _, shown, said = str(raised.value).splitlines()
    assert shown.strip() == line and cause in said


def test_a_generator_compiles_after_a_notebook_has_marked_pythons_shared_nodes(monkeypatch):
    tree = ast.parse("x").body[0].value
    monkeypatch.setattr(tree.ctx, "parent", tree, raising=False)
    assert "stack" in bind(load(Location.of(EXAMPLES / "queens.py")), {"n": 6}, {}).state
