"""A user's own files, compiled for both targets. None of this needs a GPU."""

import textwrap

import numpy as np
import pytest
from launching import compute
from slicewise.kernels import WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_for, compile_python
from slicewise.kernels.loading.finding import BUILT_IN, Location, load
from workloads import jobs

TEMPLATE = """\
import math
from dataclasses import dataclass
import numpy as np
from slicewise.kernels import *
TABLE = {{1: 2}}
@dataclass(frozen=True)
class Params:
    stop: int = 10
    scale: float = 1.0
    label: str = "a"
    data: np.ndarray = None
def helper(n):
{helper}
def visit(n, p, out):
{visit}
workload = Sweep(visit, params=Params, items=lambda p: range(p.stop), extend="stop",
                 totals={{"total": Sum(int), "best": Max(int)}}, records={{"n": np.int32}})
"""


def for_gpu(capability, bound):
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget(capability)
    return compile_python(target, bound)


@pytest.mark.parametrize(
    "capability", [(6, 1), pytest.param((9, 0), marks=pytest.mark.slow)], ids=["sm_61", "sm_90"]
)
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_workload_compiles_to_a_cubin(name, capability):
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target")
    if capability < (7, 5) and "CUDA 12" not in target.CudaTarget(capability).kind:
        pytest.skip("only the CUDA 12 libraries compile for Pascal")
    params = {"stop": 10**12} if name in ("collatz", "pseudoprimes") else {}
    program = for_gpu(capability, bind(load(Location.of(name)), params, {}))
    assert program.launch[:4] == program.self_test[:4] == b"\x7fELF"
    assert program.kind.startswith("cuda sm_{}{}".format(*capability))
    assert bool(program.kernel.floats) == (not params)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["sweep", "chains", "simulation"])
def test_maps_top_lists_and_hits_compile_to_a_cubin(shape):
    assert for_gpu((9, 0), bind(getattr(jobs, shape), {"stop": 9}, {})).launch[:4] == b"\x7fELF"


def test_helpers_may_come_from_other_files_closures_and_njit(tmp_path, device):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "__init__.py").write_text("")
    (tmp_path / "parts" / "deep.py").write_text(
        "OFFSET = 100\ndef shift(n, by=2):\n    return n + by + OFFSET\n"
    )
    (tmp_path / "tools.py").write_text(
        "import numba, numpy as np\nPRIMES = np.array([2, 3, 5])\n"
        "@numba.njit\ndef prime(n):\n    return PRIMES[n % 3]\n"
    )
    source = """
        import math
        from dataclasses import dataclass
        import numpy as np
        import parts.deep
        import slicewise.kernels as sw
        from tools import prime

        @dataclass
        class Params:
            offset: int = 3  # Tuples have a method of this name, and of the next.
            count: np.uint8 = 4
            flag: bool = True

        def scaled(factor):
            return lambda n: factor * n

        triple = scaled(3)

        def visit(n, p, out):
            sw.emit(out, parts.deep.shift(triple(n)) + prime(n) + int(math.sqrt(n)) + p.offset * p.count + p.flag)
            sw.add(out.offset, 1)

        mine = sw.Sweep(visit, params=Params, items=range(20), totals={"offset": sw.Sum(int)}, records={"v": int})
    """
    (tmp_path / "mine.py").write_bytes(
        b"\xef\xbb\xbf" + textwrap.dedent(source).replace("\n", "\r\n").encode()
    )
    found = compute(str(tmp_path / "mine.py"), device)
    n = np.arange(20)
    assert np.array_equal(
        found.records["v"], 3 * n + 102 + np.array([2, 3, 5])[n % 3] + np.sqrt(n).astype(int) + 13
    )
    assert found.totals == {"offset": 20}


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("visit", "helper", "line", "cause"),
    [
        (
            "add(out.total, helper(n))",
            "return undefined(n)",
            "return undefined(n)",
            "'undefined' is not defined",
        ),
        ("add(out.total, helper(n))", "return TABLE[n]", "return TABLE[n]", "cannot use `TABLE`, a dict"),
        ("add(out.total, helper(n))", "return n + (1, 2)", "return n + (1, 2)", "Numba has no add(int64, "),
        ("add(out.totl, 1)", "", None, "no total totl. Did you mean total?"),
        ("add(out.total, p.scal)", "", None, "no parameter scal. Did you mean scale?"),
        ("add(out.total, p.stop)", "", None, "cannot read p.stop: --extend"),
        ("add(out.total, n / 2)", "", None, "is a Sum(int), and takes an integer, not float64"),
        ("add(out.best, n)", "", None, "add() is for a Sum, but out.best is a Max(int)"),
        ("emit(out, n, n)", "", None, "given 2 values, but the workload's record columns are: n"),
        ("emit(out, p.scale)", "", None, "column n is int32, but was given float64"),
        ("out.total += 1", "", None, "Write add(out.NAME, value)"),
        ("pow(2, n, 7)", "", None, "Use pow_mod"),
        ("p.data[0] = 1", "", None, "read-only"),
        ("local_array(n, np.int32)", "", None, "needs a shape that follows from the parameters"),
        ("mul_mod(n, 0.5, 7)", "", None, "takes integers, but was given float64"),
        ("helper(n)", "return random_stream(3, n)", "def helper(n):", "Make it in the caller"),
        (
            "helper(n)",
            "row = local_array(2, np.int8)\nfor _ in range(n):\n    last = row\n    row = local_array(2, np.int8)\n"
            "    row[0] = last[0] + 1\nreturn row[0]",
            "last = row",
            "made again in the same memory",
        ),
        ("helper(n)", "return n and helper(n - 1)", "def helper(n):", "calls itself"),
    ],
)
def test_a_compile_error_gives_the_users_line_and_the_cause(tmp_path, target, visit, helper, line, cause):
    file = tmp_path / "mine.py"
    file.write_text(TEMPLATE.format(visit=f"    {visit}", helper=textwrap.indent(helper or "pass", "    ")))
    bound = bind(load(Location.of(file)), {}, {"data": np.zeros(2)})
    with pytest.raises(WorkloadError) as raised:
        compile_for("cpu", bound) if target == "cpu" else for_gpu((9, 0), bound)
    _, place, shown, said = str(raised.value).splitlines()
    assert str(file) in place and shown.strip() == (line or visit)
    assert cause in said
