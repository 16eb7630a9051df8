"""Functions in CUDA C++, called from kernels in Python."""

import shutil
from dataclasses import dataclass, field

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import WORKLOADS, run
from launching import Stepping, compute, rows_of
from slicewise.kernels import (
    CFunction,
    Chains,
    Pass,
    Simulation,
    Sum,
    Sweep,
    WorkloadError,
    add,
    emit,
    local_array,
)
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_for, compile_python
from slicewise.kernels.ptx.rounding.cubins import machine_code
from slicewise.kernels.python.compiler.cuda.target import CudaTarget
from slicewise.storage import read_results
from slicewise.tasks import BadInput
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

HEADER = WORKLOADS / "programs/functions.cuh"
fnv, divide, negated, is_odd, spring, weigh, double = (
    CFunction(f"{HEADER}:{name}")
    for name in ("hashes::fnv<uint64_t>", "divide", "negated", "is_odd", "spring", "weigh", "step")
)
triple = CFunction(
    "triple", source="__device__ int triple(int x) { return FACTOR * x; }", defines={"FACTOR": 3}
)


@dataclass(frozen=True)
class Params:
    text: np.ndarray = field(default_factory=lambda: np.frombuffer(b"foobar", np.uint8))
    table: np.ndarray = field(default_factory=lambda: np.arange(7) / 4)


def visit(n, p, out):
    quotient, rest = local_array(1, np.uint32), local_array(1, np.uint32)
    divide(100, n + 1, quotient, rest)
    numbers = quotient[0], rest[0], negated(n), is_odd(n), triple(-n)
    emit(out, fnv(p.text, n), *numbers, spring(n, 0.1), weigh(p.table, n))


columns = {"hash": np.uint64, **dict.fromkeys("abcde", np.int64), "spring": np.float32, "weight": np.float64}
sweep = Sweep(visit, items=range(7), params=Params, records=columns)


@pytest.mark.gpu
def test_numbers_and_arrays_pass_both_ways(gpu):
    hashes, *rest = compute(sweep, gpu).records.values()
    # The test vectors of FNV-1a for "", "f" and "foobar", from the IETF's draft-eastlake-fnv.
    assert hashes[[0, 1, 6]].tolist() == [0xCBF29CE484222325, 0xAF63DB4C8601EAD9, 0x85944171F73967E8]
    expected = [(*divmod(100, n + 1), -n, n % 2, -3 * n, np.float32(-0.1 * n), n / 2) for n in range(7)]
    assert rows_of(dict(enumerate(rest))) == expected


def grow(i, step, s, p, out):
    s.x[i, 0] += 1
    double(s.x[i])


def begin(lane, s, p, out):
    s.x = 0


def advance(lane, step, s, p, out):
    s.x = triple(s.x + lane)


@pytest.mark.gpu
def test_passes_and_chains_call_them(gpu):
    simulation = Simulation([Pass(grow, over=range(5))], state={"x": (np.float64, (5, 2))}, steps=3)
    assert Stepping(simulation, gpu).run().state["x"].tolist() == [[14, 0]] * 5
    chains = Chains(begin, advance, lanes=4, steps=2, state={"x": np.int64})
    assert Stepping(chains, gpu).run().state["x"].tolist() == [0, 12, 24, 36]


@pytest.mark.slow
@pytest.mark.main_use
def test_they_are_inlined_on_a_gpu_and_refused_elsewhere(store):
    def plain(n, p, out):
        add(out.sum, np.int32(3 * np.int32(n)))

    def calling(n, p, out):
        add(out.sum, triple(n))

    bounds = [bind(Sweep(one, items=range(7), totals={"sum": Sum(int)}), {}, {}) for one in (plain, calling)]
    (alone,), (linked,) = (machine_code(compile_python(CudaTarget((7, 5)), one).launch) for one in bounds)
    assert len(linked) <= 1.02 * len(alone)
    compile_python(CudaTarget((6, 1)), bind(sweep, {}, {}))
    with pytest.raises(WorkloadError, match=r"triple is a function in CUDA C\+\+, which runs on a GPU"):
        compile_for("cpu", bounds[1])
    with pytest.raises(BadInput, match="needs an NVIDIA GPU, but its only device is the CPU"):
        run(sweep, store)
    assert not store.exists()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("negated", "0.5", "Argument 1 of negated is int8, but was given float64"),
        ("negated", "n, n", "negated takes fewer than 2 arguments"),
        ("weigh", "p.text, n", "is a pointer to float64, but was given an array of uint8"),
        ("weigh", "p.table[::2], n", "gaps between its elements"),
        ("weigh", "n, n", "Give it an array"),
        ("step", "p.table", "may write through, but inputs .* are read-only"),
        ("unset", "n", "the variable set_by_main is all zeros"),
        ("counted", "n", "the variable counter may be set as the program runs"),
        ("whose", "n", "it depends on which thread calls it"),
        ("when", "n", "depends on which thread calls it, or when"),
        ("through", "n", "the variable pointer may be set"),
        ("together", "n", "works together with other threads"),
        ("first", "n", "takes or returns 2 of float32"),
        ("absent", "n", "does not have what the workload names"),
    ],
)
def test_a_call_that_could_go_wrong_is_refused(name, arguments, message, tmp_path):
    (file := tmp_path / "calls.py").write_text(f"def visit(n, p, out):\n    function({arguments})\n")
    exec(
        compile(file.read_text(), file, "exec"),
        names := {"function": CFunction(f"{HEADER}:{name}"), "__name__": "calls"},
    )
    bound = bind(Sweep(names["visit"], items=range(7), params=Params, totals={"sum": Sum(int)}), {}, {})
    with pytest.raises(WorkloadError, match=f"(?s)line 2.*{message}"):
        compile_python(CudaTarget((7, 5)), bound)


def test_array_references_and_distances_pass_and_a_float_atomic_is_noted():
    find, deposit = (CFunction(f"{HEADER}:{name}") for name in ("find", "deposit"))

    def each(i, step, s, p, out):
        find(p.table, s.place)
        deposit(s.x)

    state = {"x": (np.float32, 1), "place": (np.int64, 1)}
    bound = bind(Simulation([Pass(each, over=3)], params=Params, state=state, steps=1), {}, {})
    (note,) = compile_python(CudaTarget((7, 5)), bound).notes
    assert "adds floats atomically" in note.text and note.may_vary


WORKLOAD = """
from slicewise.kernels import CFunction, Sum, Sweep, add
negated = CFunction("functions.cuh:negated")
def visit(n, p, out):
    add(out.sum, negated(n))
workload = Sweep(visit, items=range(10), totals={"sum": Sum(int)})
"""


def test_the_source_is_part_of_the_identity_and_its_folder_is_not(tmp_path):
    def code(folder, more=""):
        folder.mkdir()
        (folder / HEADER.name).write_text(HEADER.read_text() + more)
        (folder / "mine.py").write_text(WORKLOAD)
        return make_plan(Request(str(folder / "mine.py"), folder / "s.zarr")).manifest.code

    assert code(tmp_path / "a") == code(tmp_path / "b") != code(tmp_path / "c", "#define MORE\n")


@pytest.mark.gpu
@pytest.mark.checked
def test_a_campaign_calls_one(tmp_path, store, slicewise):
    shutil.copy(HEADER, tmp_path)
    (tmp_path / "mine.py").write_text(WORKLOAD)
    run(str(tmp_path / "mine.py"), store, device="cuda:0")
    assert read_results(store).totals == {"sum": -45}
    assert slicewise("check", tmp_path / "mine.py")[0] == 0
