"""`slicewise check`, and the short form of it that a new campaign runs."""

import sys
import textwrap

import pytest
from campaigns import EXAMPLES, command
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.loading.finding import BUILT_IN, Location, load
from slicewise.kernels.python.interpreter.functions import with_compiled_widths
from slicewise.kernels.python.interpreter.streams import watching_streams

SIMULATION = """\
import numba, numpy as np
from numba import cuda
from slicewise.kernels import *
N = {size}
@numba.njit
def bump(array, k):
    array[k] += 1
def first(i, step, s, p, out):
    s.u[i], s.cell[i] = i, i // 2
def main(i, step, s, p, out):
{body}
state = {{"u": (float, N), "v": (float, N), "cell": (int, N), "rho": (int, 4), "grid": (float, (N // 10, 10))}}
workload = Simulation([Pass(main, over=N)], start=[Pass(first, over=N)], state=state, steps=10**6)
"""
SWEEP = """\
import numpy as np
from slicewise.kernels import *
TABLE = np.arange(10)
def visit(n, p, out):
    add(out.total, {})
workload = Sweep(visit, items=range(10**12), totals={{"total": Sum(int)}})
"""
DRAWING = """\
from slicewise.kernels import *
def shake(i, step, s, p, out):
    s.x[i] += normal(random_stream(1, {number}))
def walk(i, step, s, p, out):
    s.x += normal(random_stream(1, {number}))
def wander(i, p, out):
    x = 0.0
    for step in range(30):
        x += normal(random_stream(1, {number}))
        yield
def roam(i, p, out):
    x, stream = 0.0, random_stream(1, i)
    for step in range(30):
        x += normal(stream)
        yield
def begin(i, s, p, out):
    pass
def rest(i, step, s, p, out):
    pass
state = {{"x": (float, 100)}}
workload = {workload}
"""
STEPPED = [
    "Simulation([Pass(shake, over=100)], state=state, steps=30)",
    "Simulation([Pass(rest), Pass(shake, over=100, every=2)], state=state, steps=30)",
    "Simulation([Pass(rest), Pass(shake, over=100, every=10)], state=state, steps=30)",
    "Chains(begin, walk, lanes=100, state={'x': float}, steps=30)",
    "Chains(wander, lanes=100)",
]
SHIPPED = [
    *BUILT_IN,
    *(str(EXAMPLES / f"{name}.py") for name in ("dose", "heat", "queens", "n_body")),
]


def simulation(folder, body, size=1000):
    (file := folder / "mine.py").write_text(SIMULATION.format(size=size, body=textwrap.indent(body, "    ")))
    return file


def findings(file, **params):
    bound = bind(load(Location.of(file)), params, {})
    with with_compiled_widths():
        return [fault.message for fault in bound.shape.faults(bound, 64)]


@pytest.mark.parametrize("size", [20, 10**11])
@pytest.mark.parametrize(
    ("body", "array"),
    [
        ("s.rho[i % 4] += 1", "rho"),
        ("s.u[i] = s.u[(i + 1) % N]", "u"),
        ("s.u[i] = s.u[N - 1 - i]", "u"),
        ("s.v[s.cell[i]] += 1", "v"),
        ("s.rho[0] = i", "rho"),
        ("row = s.grid[i // 10]\nrow[:] = i", "grid"),
        ("bump(s.rho, 0)", "rho"),
        ("s.u.reshape(-1, 10)[i // 10, i % 10] = s.u[i - 1]", "u"),
        ("s.u[i] /= s.u.sum()", "u"),
        ("s.v[i] = np.sqrt(s.u[N // 3])\ns.rho[0] += 1", "rho"),
        ("if step == 1:\n    s.rho[0] += 1", "rho"),
        ("if step >= 5:\n    s.rho[0] += 1", "rho"),
        ("if step == 12_345:\n    s.rho[0] += 1", "rho"),
        ("if 1000 < step / 7 < 5000.0:\n    s.rho[0] += 1", "rho"),
        ("cuda.atomic.add(s.rho, 0, 1)\ns.v[i] = s.rho[0]", "rho"),
    ],
)
def test_a_race_is_found_at_any_size_with_its_array_indices_and_line(tmp_path, body, array, size):
    found = findings(simulation(tmp_path, body, size))[0]
    assert found.startswith(f"There is a race on s.{array}[") and found.count("  index ") == 2
    assert "mine.py, line" in found


@pytest.mark.parametrize("size", [20, 10**11])
@pytest.mark.parametrize(
    "body",
    [
        "s.v[i] = s.u[(i + 1) % N] + s.u[i]",
        "if (i + step) % 2:\n    s.u[i] = s.u[i - 1]",
        "if s.u[i] > 3:\n    s.rho[0] = 1",
        "cuda.atomic.add(s.rho, i % 4, 1)",
        "s.v[int(s.u[N - 1 - i])] = i",
        "s.grid[i // 10, i % 10] += 1",
        "s.grid.ravel()[i] = s.grid[i // 10, i % 10] + 1",
    ],
)
def test_what_gives_the_same_in_any_order_is_no_race(tmp_path, body, size):
    assert findings(simulation(tmp_path, body, size)) == []


def drawing(folder, workload, number):
    (file := folder / "mine.py").write_text(DRAWING.format(workload=workload, number=number))
    return file


def stream_warning(file):
    with watching_streams() as streams:
        assert findings(file) == []
    return streams.fault.message if streams.fault else ""


@pytest.mark.parametrize("workload", STEPPED)
@pytest.mark.parametrize("number", ["i", "0"])
def test_a_stream_that_each_step_begins_again_is_found_with_its_line(tmp_path, workload, number):
    warning = stream_warning(drawing(tmp_path, workload, number))
    assert "mine.py, line" in warning and f"+= normal(random_stream(1, {number}))" in warning


@pytest.mark.parametrize("workload", [*STEPPED, "Chains(roam, lanes=100)"])
@pytest.mark.parametrize("number", ["out", "100 * step + i", "step"])
def test_streams_that_go_on_or_differ_by_step_are_no_fault(tmp_path, workload, number):
    assert stream_warning(drawing(tmp_path, workload, number)) == ""


@pytest.mark.parametrize(("number", "is_found"), [("n", True), ("n * 9 + k", False), ("out", False)])
def test_a_stream_that_each_turn_of_a_loop_begins_again_is_found(tmp_path, number, is_found):
    (file := tmp_path / "mine.py").write_text(
        SWEEP.format(f"below(random_stream(1, {number}), 6)").replace(
            "    add(", "    for k in range(9): add("
        )
    )
    assert ("in each turn of a loop" in stream_warning(file)) == is_found


@pytest.mark.parametrize("name", [one for one in SHIPPED if "queens" not in one], ids=lambda name: name[-12:])
def test_the_short_check_finds_nothing_in_what_is_shipped(name):
    bound = bind(load(Location.of(name)), {"stop": 10**9} if name in ("collatz", "pseudoprimes") else {}, {})
    with watching_streams() as streams:
        assert not list(bound.shape.faults(bound, 2))
    assert not streams.fault


@pytest.mark.slow
@pytest.mark.parametrize("name", SHIPPED, ids=lambda name: name[-12:])
def test_the_command_finds_nothing_in_what_is_shipped(name):
    ended = command("check", name, *(["-p", "stop=1e9"] if name in ("collatz", "pseudoprimes") else []))
    assert (ended.returncode, "fault:" in ended.stdout) == (0, False), ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("value", "status", "said"),
    [
        pytest.param("n % 7", 0, "It agrees with plain Python on 48 items", marks=pytest.mark.slow),
        ("n * n * n % 7", 1, "overflows an integer"),
        pytest.param("np.uint8(200) + np.uint8(100)", 0, "It agrees", marks=pytest.mark.slow),
        pytest.param("TABLE[n % 11]", 1, "IndexError", marks=pytest.mark.slow),
        pytest.param("TABLE.copy()[n % 10]", 1, "fault: For a GPU", marks=pytest.mark.slow),
    ],
)
def test_the_command_says_what_it_found_and_writes_nothing(tmp_path, value, status, said):
    (tmp_path / "mine.py").write_text(SWEEP.format(value))
    ended = command("check", "mine.py", cwd=tmp_path)
    assert ended.returncode == status and said in ended.stdout, ended.stdout + ended.stderr
    assert "Checking mine" in ended.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["mine.py"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
def test_a_check_that_is_killed_blames_no_index(tmp_path):
    killing = "import os, sys\nif sys.argv[1].endswith('checker'):\n    os.kill(os.getpid(), 9)\n"
    (tmp_path / "w.py").write_text(killing + SWEEP.format("n"))
    ended = command("check", tmp_path / "w.py")
    assert ended.returncode == 1 and "was killed" in ended.stdout and "index" not in ended.stdout
