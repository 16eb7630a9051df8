"""Compiled code means what the Python means, on both back ends, or says that it does not."""

import ast
import itertools
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from kernel_programs import by_plain_python, kernel_programs
from launching import Compiled, Stepping, compute, rows_of
from slicewise.kernels import WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.errors import ItemError
from slicewise.kernels.loading.finding import Location, load
from slicewise.kernels.python.compiler.cpu_target import CpuTarget
from slicewise.kernels.python.transforms.definition import read
from workloads import meanings

NUMBERS = itertools.count()
HEAD = """\
import math, random
from dataclasses import dataclass
import numba, numpy as np
from numba import cuda
from slicewise.kernels import *
A = np.array([10, 3, 7, 1], np.uint8)
@dataclass(frozen=True)
class Params:
    n: int = 2
"""
SWEEP = 'workload = Sweep(main, params=Params, items=range(6), records={"v": float})'
CHAINS = 'workload = Chains(main, params=Params, lanes=2, emits=9, records={"v": float})'


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    def written(body, helpers=""):
        file = tmp_path_factory.getbasetemp() / f"meaning_{next(NUMBERS)}.py"
        main = "def main(n, p, out):\n" + textwrap.indent(textwrap.dedent(body), "    ")
        file.write_text(f"{HEAD}{textwrap.dedent(helpers)}\n{main}\n{CHAINS if 'yield' in body else SWEEP}\n")
        return str(file)

    return written


def said_for(target, file):
    """Each refusal, fault or warning, with the text of its line. Only the user's function is compiled."""
    if target == "cuda":
        target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((7, 5))
    try:
        bound = bind(load(Location.of(file)), {}, {})
        _, kernel = bound.shape.build_kernel(CpuTarget() if target == "cpu" else target, bound)
    except WorkloadError as error:
        *_, line, cause = str(error).splitlines()
        return [("refused", line.strip(), cause)]
    lines = Path(file).read_text().splitlines()
    faults = [one.message.splitlines() for one in (*bound.faults, *kernel.faults)]
    return [("fault", line.strip(), cause) for _, line, cause in faults] + [
        ("warned", lines[line - 1].strip(), text) for _, line, text, _ in kernel.cautions
    ]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["as_written", "loops_and_arrays", "libraries"])
def test_it_gives_what_python_gives_compiled_and_interpreted(device, name):
    compiled = Compiled(getattr(meanings, name), device)
    records = compiled.run().records
    assert records["found"].tolist() == records["expected"].tolist() != []
    assert not compiled.backend.compiled.kernel.faults
    if name != "loops_and_arrays":  # NumPy's own integers overflow in that one.
        (outcome,) = compiled.bound.shape.interpret(compiled.bound, range(1), range(1), {})
        assert outcome.records == rows_of(records)


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        "if n != 4:\n    w = 2\nemit(out, w)",
        "for k in range(4 - n):\n    pass\nemit(out, k)",
        "if n < 4 and (w := n):\n    pass\nw += 1\nemit(out, w)",
        "if n != 4:\n    w = n\ndef inner(x):\n    return w + x\nemit(out, inner(n))",
        "for x in range(np.uint64(2**63 - 4) + np.uint64(n), 0, -1):\n    emit(out, x)\n    break",
    ],
)
def test_an_item_fails_where_it_reads_no_value_or_its_range_wraps(write, device, body):
    compiled = Compiled(write(body), device)
    assert compiled.run(range(4)).records["v"].size == 4
    with pytest.raises(ItemError) as raised:
        compiled.run(range(4, 5))
    assert raised.value.index == 4


REMADE = "for t in range(3):\n    {}\n    new = {}\n    new[0, 0] = {} + 1\nemit(out, new[0, 0])"
MAKE = "local_array((1, 2), np.int64)"


def remade(keep, read, make=MAKE):
    return f"new = {make}\n" + REMADE.format(keep, make, read)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("body", "verdicts", "line", "cause"),
    [
        (remade("old = new[0]", "old[0]"), "refused", "old = new[0]", "`new` is made again"),
        (remade("old = new.T, 1", "old[0][0, 0]"), "refused", "old = new.T, 1", "made again"),
        (remade("old = same(new)", "old[0, 0]"), "refused", "old = same(new)", "made again"),
        (remade("old = new", "old[0, 0]", "np.zeros((1, 2))"), "warned refused", "old = new", "made again"),
        ("a = local_array(2, int)\na[0] += n / 2", "fault", "a[0] += n / 2", "drops its fraction"),
        ("a, x = local_array(2, int), 1.0\nif n:\n    x = n / 2\na[0] = x", "fault", "a[0] = x", "fraction"),
        ("a = local_array(2, np.uint8)\na[:] = 0.5", "fault", "a[:] = 0.5", "array of uint8"),
        ("a = local_array(2, int)\na.fill(0.5)", "fault", "a.fill(0.5)", "drops its fraction"),
        ("for _ in range(n / 2):\n    pass", "fault", "for _ in range(n / 2):", "given a float"),
        ("emit(out, len(range(np.uint64(n))))", "fault", None, "2**63 values or more"),
        ("emit(out, n & ~(n > 5))", "refused", None, "Write `not x`"),
        ("emit(out, ~(A[n % 4] > 5))", "refused", None, "Write `not x`"),
        ("emit(out, small(n))", "refused", "return ~(n > 5)", "Write `not x`"),
        ("emit(out, np.fmod(local_array(2, np.int8), 3)[0])", "refused", None, ""),
        ("emit(out, np.random.normal())", "fault refused", None, "random_stream"),
        ("emit(out, random.random())", "fault refused", None, "ignore the workload's seed"),
        ("emit(out, strict(n))", "fault", "@numba.njit(error_model='python')", "has no effect"),
        ("emit(out, cuda.grid(1))", "refused", None, "Use the function's first argument"),
        ("cuda.syncthreads()", "refused", None, "Make two passes"),
        ("emit(out, cuda.threadIdx.x)", "refused fault", None, "use a local_array"),
        ("emit(out, A.copy()[0])", "warned refused", None, "Loop over the elements"),
        ("emit(out, np.zeros(n)[0])", "warned refused", None, "whose size varies"),
        ("emit(out, A.max())", "warned refused", None, "Loop over the elements"),
        ("emit(out, same(y=n))", "refused", None, "same() cannot take these arguments"),
        (
            "f = lambda x, k=1: x * k\ng = f\nemit(out, g(n, k=2))",
            "refused",
            "emit(out, g(n, k=2))",
            "keyword",
        ),
        (
            "k = p.n\nk += n\nlocal_array(k, int)",
            "refused",
            "local_array(k, int)",
            "follows from the parameters",
        ),
        ("emit(out, round(n / 3, ndigits=1))", "refused", None, "positional arguments"),
    ],
)
def test_all_else_is_refused_or_flagged_with_its_line(write, target, body, verdicts, line, cause):
    helpers = """
        def same(x):
            return x
        @numba.vectorize
        def small(n):
            return ~(n > 5)
        @numba.njit(error_model='python')
        def strict(n):
            return A[n]
    """
    ((verdict, shown, said),) = said_for(target, write(body, helpers))
    assert (verdict, shown) == (
        verdicts.split()[0 if target == "cpu" else -1],
        line or body,
    ) and cause in said


@pytest.mark.filterwarnings("ignore:This may run only on the CPU")
def test_a_shape_is_never_taken_from_what_may_change_or_from_another_scope(write):
    body = """
        def inner():
            size = 1
            return size
        found = [1]
        found.append(n)
        emit(out, len(np.zeros(len(found))) + 10 * len(np.zeros(size)) + 100 * inner())
    """
    assert set(compute(write(body, "size = 4"), "cpu").records["v"]) == {142}


def test_a_float_that_is_certainly_whole_may_be_stored_among_integers(write):
    assert (
        said_for("cpu", write("a = local_array(3, int)\na[0], a[1], a[2] = 1.0, n // 0.3, np.floor(n / 2)"))
        == []
    )


def test_a_helpers_signature_is_ignored_only_for_a_campaign_that_a_release_began(write):
    file = write("emit(out, low(n) == n)", "@numba.njit('uint64(uint64)')\ndef low(x):\n    return x")
    bound = replace(bind(load(Location.of(file)), {}, {}), first_format=2)
    _, kernel = bound.shape.build_kernel(CpuTarget(), bound)
    assert [fault.kind for fault in kernel.faults] == ["ignored option"]


ATOMICS = """
    import numpy as np
    from numba import cuda
    from slicewise.kernels import Pass, Simulation

    def deposit(i, step, s, p, out):
        cuda.atomic.add(s.counts, (i % 2, i % 3), 1)
        cuda.atomic.sub(s.words, 0, 2)
        cuda.atomic.xor(s.words, 1, i)
        cuda.atomic.or_(s.words, 2, i)
        cuda.atomic.max(s.floats, 0, i / 2)
        cuda.atomic.min(s.floats, 1, -i)
        cuda.atomic.inc(s.ring, 0, 6)

    state = {"counts": (np.int32, (2, 3)), "words": (int, 3), "floats": (float, 2), "ring": (np.uint32, 1)}
    workload = Simulation([Pass(deposit, over=60_001)], state=state, steps=3)
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_cudas_atomics_lose_nothing_on_either_back_end(tmp_path, device):
    (file := tmp_path / "atomics.py").write_text(textwrap.dedent(ATOMICS))
    compiled = Stepping(str(file), device)
    state = compiled.run().state
    assert not compiled.backend.compiled.kernel.faults
    assert state["counts"].tolist() == [[30_003, 30_000, 30_000], [30_000] * 3]
    assert state["words"].tolist() == [-360_006, np.bitwise_xor.reduce(np.arange(60_001)), 2**16 - 1]
    assert (state["floats"].tolist(), state["ring"].tolist()) == ([30_000, -60_000], [180_003 % 7])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_atomics_whose_results_depend_on_the_order_are_flagged(tmp_path, target):
    lines = ["cuda.atomic.add(s.floats, 0, i)", "s.words[cuda.atomic.add(s.words, 0, 1)] = i"]
    source = textwrap.dedent(ATOMICS).replace(
        "\n\nstate", "".join(f"\n    {line}" for line in lines) + "\nstate"
    )
    (file := tmp_path / "atomics.py").write_text(source)
    assert [(line, "order of the threads" in said) for _, line, said in said_for(target, file)] == [
        (line, True) for line in lines
    ]


GENERATOR = """
    prev, wide = 0, local_array(2 * p.n, np.int64)
    fresh = np.zeros(len(wide) + 1)
    zero = mul_mod(modulus=len(wide), b=len(A), a=abs(n))
    for i in range(4):
        emit(out, A[i] - prev)
        prev, wide[i] = A[i], i
        if i == n:
            late = i
        yield
    for u in range(np.uint64(0), np.uint64(2**64 - 1)):
        fresh[4] += 1
        if u > np.uint64(0):
            break
        yield
    new = local_array((1, 2), np.int64)
    yield
    old = new[0]
    old[0] = 5
    new = local_array((1, 2), np.int64)
    new[0, 0] = old[0] + 1
    yield
    emit(out, zero + wide.sum() + fresh[4] + late + 10 * new[0, 0])
"""


@pytest.mark.slow
def test_a_yield_changes_no_type_shape_range_or_view(write, device):
    compiled = Stepping(write(GENERATOR), device)
    for found in (compiled.run(), compiled.run(cuts=range(1, 12))):
        assert found.records["v"].tolist() == [10, -7, 4, -6, 68, 10, -7, 4, -6, 69]


@pytest.mark.slow
def test_a_lane_fails_where_it_reads_no_value_after_a_yield(write, device):
    with pytest.raises(ItemError) as raised:
        Stepping(write("if n == 0:\n    w = 2\nyield\nemit(out, w)"), device).run(cuts=[1])
    assert (raised.value.lane, raised.value.index) == (1, 1)


def test_a_generators_code_grows_only_in_step_with_its_nested_breaks(write):
    def size(count):
        tests = "".join(f"    if n > {k}:\n        if i > {k}:\n            break\n" for k in range(count))
        bound = bind(
            load(Location.of(write(f"for i in range(9):\n    yield\n{tests}    emit(out, i)"))), {}, {}
        )
        pieces = [
            one for one in bound.parts[1].__globals__.values() if getattr(one, "__name__", "") == "main"
        ]
        return sum(len(list(ast.walk(ast.Module(read(piece).body, [])))) for piece in pieces)

    assert size(8) < 2 * size(4)


def assert_as_python_or_flagged(file, device):
    try:
        workload = load(Location.of(file))
        compiled = (Stepping if hasattr(workload, "lanes") else Compiled)(workload, device)
    except WorkloadError as error:
        assert file in str(error) and "Numba cannot" not in str(error)
        return
    if compiled.backend.compiled.kernel.faults:  # Those stop a campaign.
        return
    bound = compiled.bound
    for work in [range(bound.lanes)] if bound.state else [range(n, n + 1) for n in range(bound.length)]:
        expected = by_plain_python(bound, work)
        if expected is not OverflowError:  # There NumPy's small integers wrap, and compiled ones are wider.
            try:
                found = (
                    (compiled.run(cuts=range(1, 9)) if bound.state else compiled.run(work))
                    .records["v"]
                    .tolist()
                )
            except ItemError:
                found = UnboundLocalError
            assert found == expected


@pytest.fixture(scope="module")
def write_whole(tmp_path_factory):
    def written(source):
        (file := tmp_path_factory.getbasetemp() / f"random_{next(NUMBERS)}.py").write_text(source)
        return str(file)

    return written


@pytest.mark.slow
@pytest.mark.main_use
@settings(max_examples=8, phases=[Phase.generate])
@given(source=kernel_programs())
def test_a_random_program_gives_pythons_answer_or_is_flagged(write_whole, device, source):
    assert_as_python_or_flagged(write_whole(source), device)


@pytest.mark.slow
@pytest.mark.timeout(900)
@settings(max_examples=50, phases=[Phase.generate])
@given(source=kernel_programs())
def test_many_random_programs_give_pythons_answer_or_are_flagged(write_whole, source):
    assert_as_python_or_flagged(write_whole(source), "cpu")
