"""No edit finds stale code in the cache, and code that has not been edited is not compiled again."""

import linecache
import os
import pickle
import re
import shutil
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
from holders import HOLDERS, IMPORTS
from slicewise.kernels import cache
from slicewise.kernels.cpp.nvcc import compile_with_nvcc
from slicewise.kernels.cpp.program import read_program
from slicewise.kernels.cuda_kernels.numba_kernels import compile_kernel
from slicewise.kernels.cuda_kernels.values import Array
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends import selection
from slicewise.kernels.loading.finding import Location, load
from slicewise.kernels.ptx.printer import to_text
from slicewise.kernels.ptx.toolchain import compile_to_ptx
from slicewise.kernels.python.compiler.keys import key_of

HEAD = IMPORTS + "import math, os, numba, tools\nfrom slicewise.kernels import *\n"
SWEEP = """
@dataclasses.dataclass
class Params:
    table: np.ndarray
    k: int = 1
def visit(n, p, out):
    add(out.total, {})
workload = Sweep(visit, params=Params, items=range(9), totals=dict(total=Sum(int)), version=1)
"""


@pytest.fixture
def key(tmp_path, monkeypatch):
    """Of the workload in a text, which is always in the same file. `tools` seems to be an installed package."""
    cache._software()  # Which would otherwise take it for an upgrade, for the rest of this process.
    (tmp_path / "site" / "tools-1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")

    def run(name, file, text):
        file.write_text(text)
        linecache.clearcache()
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        module.__file__ = str(file)
        exec(compile(text, str(file), "exec"), vars(module))
        return module

    def key(text, tools="", table=(1, 2), **params):
        run("tools", tmp_path / "site" / "tools.py", tools)
        workload = run("edited", tmp_path / "edited.py", HEAD + text).workload
        inputs = {"table": np.array(table)} if "Params" in text else {}
        return key_of(None, bind(workload, params, inputs).compiled_from())

    return key


@pytest.mark.parametrize("is_installed", [False, True])
@pytest.mark.parametrize("holder", HOLDERS, ids=lambda holder: holder[0][:40])
def test_a_change_to_each_kind_of_value_changes_the_key(key, holder, is_installed):
    def key_with(value):
        statement, expression = (one.format(name="held", value=value) for one in holder)
        if is_installed:
            return key(
                SWEEP.format("tools.get()"), f"{IMPORTS}{statement}\ndef get():\n    return {expression}"
            )
        return key(statement + SWEEP.format(expression))

    before, same, after = map(key_with, (2, 2, 3))
    is_opaque = re.search("vectorize|memoryview|globals|Path|@functools", "".join(holder))
    assert before == same and (before is after is None if is_opaque else before != after)


HELPER = (
    "@numba.njit('int8(int64)', locals=dict(y=numba.int16), nogil=False)\ndef f(x):\n    return x  # why\n"
)
SIMULATION = """
def on_host(step, s, p, stream):
    os.getenv("X")
def move(i, step, s, p, out):
    s.u[i] += 1
passes = [Pass(move, over=range(4), every=1), HostPass(on_host, every=2), Pass(move, over=range(8))]
workload = Simulation(passes, state=dict(u=(np.int32, 8)), steps=5)
"""
CHAINS = """
def walk(lane, p, out):
    x = 0
    for _ in range(5):
        x += 1
        yield
    add(out.total, x)
workload = Chains(walk, lanes=4, totals=dict(total=Sum(int)))
"""
C_FUNCTION = "f = CFunction('f', source='__device__ int f(int x) { return N * x; }', defines=dict(N=2))"


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (SWEEP.format("n + 1"), "n + 1", "n + 2"),
        (SWEEP.format("n"), "def visit", "\ndef visit"),
        (SWEEP.format("n"), "range(9)", "range(1, 9)"),
        (SWEEP.format("n"), "Sum(int)", "Sum(float)"),
        (SWEEP.format("p.k"), "k: int = 1", "k: int = 2"),
        (SWEEP.format("p.k"), "k: int", "k: np.int8"),
        ("K = math.nan" + SWEEP.format("math.copysign(1, K)"), "= math.nan", "= -math.nan"),
        ("K = np.ones((2, 2), order='C')" + SWEEP.format("K.strides[0]"), "'C'", "'F'"),
        ("from math import sqrt" + SWEEP.format("sqrt(n)"), "from math", "from cmath"),
        ("from numba import float32 as f" + SWEEP.format("f(n)"), "float32", "float64"),
        *(
            (HELPER + SWEEP.format("f(n)"), *edit)
            for edit in [("int8", "uint8"), ("int16", "int32"), ("False", "True"), ("why", "how")]
        ),
        (C_FUNCTION + SWEEP.format("f(n)"), "N * x", "N + x"),
        (C_FUNCTION + SWEEP.format("f(n)"), "N=2", "N=3"),
        *(
            (SIMULATION, *edit)
            for edit in [("+= 1", "+= 2"), ("range(4)", "range(5)"), ("every=2", "every=3"), ("32", "64")]
        ),
        *((CHAINS, *edit) for edit in [("+= 1", "+= 2"), ("x = 0", "x = 1"), ("lanes=4", "lanes=5")]),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_so_does_one_that_a_campaign_may_overlook(key, text, old, new):
    before, same, after = key(text), key(text), key(text.replace(old, new))
    assert before and after and before == same != after


def test_so_do_inputs_parameters_and_what_is_set_in_libraries(key, monkeypatch):
    text = SWEEP.format("local_array(p.table[0], int).size + math.pi")
    keys = [key(text), key(text, table=(2, 2)), key(text, table=(1.0, 2.0)), key(text, k=5)]
    for setting in ("math.pi", "numba.config.OPT"):
        monkeypatch.setattr(setting, 1)
        keys.append(key(text))
    assert all(keys) and len(set(map(repr, keys))) == len(keys)


def test_an_edit_to_code_for_the_host_does_not(key):
    assert key(SIMULATION) == key(SIMULATION.replace('"X"', '"Y"') + "print()")


@pytest.mark.parametrize(
    "size", ["os.getenv('N')", "os.environ['N']", "open('n').read()", "np.load('n')", "np.random.randint(9)"]
)
def test_what_reads_the_world_as_it_is_compiled_is_not_cached(key, size):
    assert key(SWEEP.format(f"local_array(int({size}), int).size")) is None


@pytest.mark.parametrize(
    "helper",
    [
        "def size():\n    import os\n    return os.environ['N']",
        "def size():\n    from os import getenv\n    return getenv('N')",
        "def size(get=os.getenv):\n    return get('N')",
        "def size(system=os):\n    return system.getenv('N')",
        "size = functools.partial(os.getenv, 'N')",
        "held = (os.getenv,)\ndef size():\n    return held[0]('N')",
        "import io\nfile = io.StringIO('4')\ndef size():\n    return file.read()",
        "def size():\n    return np.fromregex('n', '.*', int)[0]",
        "def size():\n    return numba.get_num_threads()",
    ],
)
def test_nor_is_what_reads_it_in_a_roundabout_way(key, helper):
    assert key(helper + SWEEP.format("local_array(int(size()), int).size")) is None


def test_a_module_counts_whatever_its_name(key, monkeypatch):
    monkeypatch.setitem(sys.modules, "slicewise_sizes", sizes := ModuleType("slicewise_sizes"))
    text, keys = "import slicewise_sizes\ndef f(m=slicewise_sizes):\n    return m.K" + SWEEP.format("f()"), []
    for sizes.K in (1, 2):
        keys.append(key(text))
    assert all(keys) and keys[0] != keys[1]


def in_a_new_process(folder, text):
    """The sweep's total, and whether it was compiled."""
    (folder / "sweep.py").write_text(text)
    program = """
from launching import compute
from slicewise.kernels.launching.backends import selection
plain, calls = selection.compile_python, []
selection.compile_python = lambda *given: calls.append(1) or plain(*given)
print(compute("sweep.py", "cpu").totals["total"], bool(calls))"""
    settings = {"PYTHONPATH": os.path.dirname(sys.modules["holders"].__file__)}  # noqa: PTH120
    ended = subprocess.run(
        [sys.executable, "-B", "-c", program],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert not ended.returncode, ended.stderr
    return ended.stdout.strip()


PLAIN = """
import math, numba.extending
from slicewise.kernels import Sum, Sweep, add
def visit(n, p, out):
    add(out.total, {})
workload = Sweep(visit, items=range(4), totals=dict(total=Sum(int)))
"""


@pytest.mark.slow
def test_another_process_finds_the_code_until_it_is_edited_or_numba_is_taught(tmp_path):
    texts = [PLAIN.format("2 * n"), PLAIN.format("2 * n"), PLAIN.format("3 * n")]
    taught = (
        PLAIN.format("math.factorial(n)") + "numba.extending.overload(math.factorial)(lambda n: lambda n: {})"
    )
    found = [in_a_new_process(tmp_path, text) for text in (*texts, taught.format(1), taught.format(2))]
    assert found == ["12 True", "12 False", "18 True", "4 True", "8 True"]


def test_a_gpus_code_is_kept_for_its_card_and_its_settings(monkeypatch):
    made = []
    monkeypatch.setattr(selection, "compile_python", lambda *given: made.append(1))
    monkeypatch.setattr(selection, "_completed", lambda *given: None)
    monkeypatch.setattr(selection, "_target", lambda card: None)
    bound = bind(load(Location.of("lorenz")), {}, {})

    def is_compiled(*how):
        made.clear()
        selection.compile_for_card(how[0], bound, *how[1:])
        return bool(made)

    ways = [[(7, 5)], [(8, 6)], [(7, 5), True], [None]]
    assert [is_compiled(*how) for how in ways * 2] == [True] * 4 + [False] * 4
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert not is_compiled((7, 5))
    monkeypatch.setenv("NUMBA_OPT", "1")
    assert is_compiled((7, 5))


KERNEL = "__global__ void k(int* out) { *out = VALUE; }\n"


@pytest.mark.parametrize("form", ["#include <{}>\n", '#define H "{}"\n#include H\n'])
def test_nvrtc_sees_an_edit_to_a_header_that_it_finds_by_itself(tmp_path, form):
    for value in ("1234", "5678"):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        assert value in compile_to_ptx(form.format((tmp_path / "value.h").as_posix()) + KERNEL, "k.cu", 75)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
def test_nvcc_sees_an_edit_to_a_header_of_the_system(tmp_path, monkeypatch):
    monkeypatch.setenv("INCLUDE" if sys.platform == "win32" else "CPATH", str(tmp_path), prepend=os.pathsep)
    program, found = read_program("#include <value.h>\n" + KERNEL, tmp_path, {}, [], []), []
    for value in ("1234", "5678", "1234"):
        (tmp_path / "value.h").write_text(f"#define VALUE {value}\n")
        found.append(compile_with_nvcc(program, "", 75))
        assert f", {value};" in found[-1]
    assert found[0] == found[2]  # With the name of the folder in which it was compiled.


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", [PLAIN.format("n").replace(", numba.extending", ""), CHAINS], ids=["sweep", "chains"]
)
def test_a_gpus_worker_that_finds_its_code_does_without_numba(tmp_path, text):
    (tmp_path / "work.py").write_text("from slicewise.kernels import *\n" + text)
    program = """
import sys, slicewise.tasks.workers.worker, slicewise.kernels.launching.backends.cuda.backend
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_for_card
from slicewise.kernels.loading.finding import Location, load
bound = bind(load(Location.of("work.py")), {}, {})
sys.argv[1:] or compile_for_card((7, 5), bound)
print("numba" in sys.modules)"""
    for arguments in (["only bind, as the parent does"], [], []):
        said = subprocess.check_output([sys.executable, "-c", program, *arguments], cwd=tmp_path, text=True)
    assert said.strip() == "False"


def test_a_numba_kernel_is_compiled_again_only_for_an_edit_or_other_arguments(key, monkeypatch):
    from numba import cuda

    plain, made = cuda.compile_ptx, []
    monkeypatch.setattr(cuda, "compile_ptx", lambda *given, **how: made.append(1) or plain(*given, **how))
    text = "from numba import cuda\nK = {}\n@cuda.jit\ndef k(a):\n    a[cuda.grid(1)] = K\n"
    for value, dtype in ((1234, "i8"), (1234, "i8"), (5678, "i8"), (5678, "i4")):
        key(text.format(value) + SWEEP.format("n"))
        module, _ = compile_kernel(sys.modules["edited"].k, [Array("s.a", np.dtype(dtype), (4,))], 75)
        assert str(value) in to_text(module)
    assert len(made) == 3


def test_the_cpus_code_from_the_cache_can_be_handed_on():
    bound = bind(load(Location.of("pseudoprimes")), {"stop": 1000}, {})
    _, found = (selection.compile_for("cpu", bound) for _ in range(2))
    assert selection.open_backend("cpu", pickle.loads(pickle.dumps(found)), {}).threads
