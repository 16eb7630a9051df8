"""The kernel of chains: any budget and any slicing give what a model and plain Python give."""

import math

import numpy as np
import published
import pytest
from campaigns import WALKS
from hypothesis import given, settings
from hypothesis import strategies as st
from launching import Stepping, rows_of
from slicewise.kernels import Chains, WorkloadError, emit, random_bits, random_stream, total_of
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ItemError
from slicewise.kernels.launching.backends.selection import compile_for, compile_python
from slicewise.kernels.shapes.chains.interpreter import run_lane
from slicewise.kernels.workloads import lorenz
from workloads import walks


def assert_as_modelled(found, p):
    state, totals, rows = walks.model(p)
    assert all(np.array_equal(found.state[name], values) for name, values in state.items())
    assert found.totals == totals and rows_of(found.records) == rows


@pytest.fixture(scope="module")
def walking(device):
    """More lanes than a warp or a block holds, which finish at different steps, and a buffer that fills."""
    return Stepping(WALKS, device, buffer_bytes=4000, lanes=301, steps=500, round=64, life=400)


@settings(max_examples=10)
@given(
    budget=st.sampled_from([5e-5, 1e-3, 0.1]),
    cuts=st.lists(st.integers(1, 500), max_size=4),
    pause=st.booleans(),
)
def test_any_budget_and_slicing_give_the_models_state_totals_and_records(walking, budget, cuts, pause):
    assert_as_modelled(walking.run(budget, cuts, pause), walking.bound.p)


def test_plain_python_gives_the_same(walking):
    found, bound = walking.run(), walking.bound
    for lane in (0, 17, 300):
        state = {name: np.zeros(shape, dtype) for name, (dtype, shape) in bound.state.items()}
        rows = [row for outcome in run_lane(bound, state, lane, bound.length) for row in outcome.records]
        assert all(np.array_equal(found.state[name][lane], values) for name, values in state.items())
        assert rows == [row for row in rows_of(found.records) if row[0] == lane]


@pytest.mark.gpu
def test_more_lanes_than_the_device_has_threads_all_emitting_at_once(gpu):
    compiled = Stepping(WALKS, gpu, lanes=700_001, steps=6, round=2, every=2, life=5, work=300)
    assert_as_modelled(compiled.run(1e-4), compiled.bound.p)


def draw_twice(lane, s, p, out):
    s.first = random_bits(random_stream(7, out))


def draw_again(lane, n, s, p, out):
    emit(out, random_bits(random_stream(7, out)))
    if n == 3:
        emit(out, 0)


def test_a_lanes_own_stream_goes_on_and_more_records_than_declared_are_an_error(device):
    def chains(steps):
        declared = {"state": {"first": np.uint64}, "records": {"bits": np.uint64}}
        return Stepping(Chains(draw_twice, draw_again, lanes=1, steps=steps, **declared), device)

    compiled, stream = chains(4), random_stream(7, 0)
    with pytest.raises(ItemError) as raised:
        compiled.run()
    assert (raised.value.index, raised.value.lane) == (3, 0)
    compiled.bound = bind(
        Chains(
            draw_twice, draw_again, lanes=1, steps=3, state={"first": np.uint64}, records={"bits": np.uint64}
        ),
        {},
        {},
    )
    found = compiled.run(cuts=[1])
    blocks = [random_bits(stream) for _ in range(8)][::2]  # Each call begins a new block of two draws.
    assert [found.state["first"][0], *found.records["bits"]] == blocks


@pytest.mark.slow
def test_lorenz_gives_sprotts_exponent_and_the_same_bits_however_it_is_cut(device):
    compiled = Stepping("lorenz", device, lanes=96, steps=400_000)
    whole, cut = compiled.run(budget=1.0), compiled.run(budget=1e-3, cuts=[1, 12_345])
    assert whole.parts == cut.parts and all(
        whole.state[n].tobytes() == cut.state[n].tobytes() for n in "xyzuvw"
    )
    figures = lorenz.summary(whole, compiled.bound.p)
    assert math.isclose(figures["exponent"], published.LORENZ_EXPONENT, abs_tol=3 * figures["exponent_error"])
    assert 1e-4 < figures["exponent_error"] < 1e-3


def nothing(lane, s, p, out):
    pass


def misspells(lane, n, s, p, out):
    s.cuont = 1


def misreads(lane, n, s, p, out):
    s.count = s.cuont


def truncates(lane, n, s, p, out):
    s.count = n / 2


def rebinds(lane, n, s, p, out):
    s.a = s.b


def reads_a_total(lane, n, s, p, out):
    s.count = total_of(out)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (misspells, "no state variable cuont. Did you mean count?"),
        (misreads, "no state variable cuont. Did you mean count?"),
        (truncates, "s.count is declared as int64, but is given a float64"),
        (rebinds, "s.a is an array. Assign to its elements"),
        (reads_a_total, "only for a Simulation"),
    ],
)
def test_mistakes_with_state_are_named_by_their_line(target, step, cause):
    chains = Chains(nothing, step, lanes=1, steps=1, state={"count": int, "a": (int, 2), "b": (int, 2)})
    with pytest.raises(WorkloadError) as raised:
        if target == "cpu":
            compile_for("cpu", bind(chains, {}, {}))
        else:
            cuda_target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target")
            compile_python(cuda_target.CudaTarget((9, 0)), bind(chains, {}, {}))
    assert cause in str(raised.value) and f"line {step.__code__.co_firstlineno + 1}:" in str(raised.value)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"lanes": 0}, "`lanes` must be an integer from 1"),
        ({"steps": 1e6}, "`steps` must be an integer"),
        ({"state": {}}, "`state` must name its parts"),
        ({"state": {"x": str}}, "Give a number type"),
        ({"state": {"x": (float, 0)}}, "a shape of positive integers"),
        ({"state": {"x": (float, 10_000)}}, "Large arrays belong in a Simulation"),
        ({"emits": 0}, "`emits` must be"),
        ({"check": nothing}, "a function of (s, p)"),
    ],
)
def test_bad_declarations_are_refused(declared, message):
    with pytest.raises(WorkloadError) as raised:
        bind(
            Chains(nothing, misspells, **{"lanes": 1, "steps": 1, "state": {"x": float}, **declared}), {}, {}
        )
    assert message in str(raised.value)


def begin(lane, s, p, out):
    s.x = 0.1 + lane / 100


def logistic(lane, n, s, p, out):
    s.x = 3.99 * s.x * (1 - s.x)


def logistic_with_yields(lane, p, out):
    x = 0.1 + lane / 100
    for _ in range(500):
        x = 3.99 * x * (1 - x)
        yield
    while x - 0.5 < 0.497:
        x = 3.99 * x * (1 - x)
        yield


@pytest.mark.slow
@pytest.mark.parametrize(
    "workload",
    [
        Chains(begin, logistic, lanes=64, steps=500, state={"x": float}),
        Chains(logistic_with_yields, lanes=64),
    ],
    ids=["steps", "yields"],
)
def test_a_product_that_ends_one_step_is_never_fused_with_a_sum_in_the_next(device, workload):
    """If it were, the bits would depend on where launches end. The map is chaotic, so one rounding shows."""
    compiled, expected = Stepping(workload, device), 0.1 + np.arange(64) / 100
    for _ in range(500):
        expected = 3.99 * expected * (1 - expected)
    while compiled.bound.open_ended and (going := expected - 0.5 < 0.497).any():
        expected = np.where(going, 3.99 * expected * (1 - expected), expected)
    for found in (compiled.run(), compiled.run(cuts=range(1, 500, 7))):
        assert found.state["x"].tolist() == expected.tolist()
