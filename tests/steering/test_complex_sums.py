"""`Sum(complex)` is exact in each part, as a total and as a step total."""

import json
import math

import numpy as np
import pytest
import zarr
from campaigns import WORKLOADS, command, option, run
from launching import Compiled, Stepping
from slicewise.kernels import Sum, Sweep, WorkloadError, add
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.storage import export, read_results, read_table
from slicewise.tasks import verify
from workloads import phasors

PHASORS = str(WORKLOADS / "phasors.py")


def exact(values):
    return complex(math.fsum(np.real(values)), math.fsum(np.imag(values)))


@pytest.mark.slow
def test_totals_and_step_totals_are_exact_however_they_are_cut(device):
    stepping, z = Stepping(phasors.workload, device), phasors.Z
    for found in (stepping.run(), stepping.run(budget=1e-5, pause=True)):
        assert found.state["seen"].tolist() == [exact(z * 2**step) for step in range(3)]
        assert found.state["counted"].tolist() == [len(z) * (1.5 + 1j)] * 3
        assert found.totals == {"amplitude": exact(np.concatenate([z, 2 * z, 4 * z])), "calls": 3 * len(z)}


def test_plain_python_gives_the_same():
    bound = bind(phasors.workload, {}, {})
    state = {name: np.zeros((1, 3), complex) for name in bound.state}
    list(bound.shape.interpret(bound, range(1), range(1), state))
    assert (state["seen"][0, 0], state["counted"][0, 0]) == (exact(phasors.Z), len(phasors.Z) * (1.5 + 1j))


@pytest.mark.slow
def test_each_part_has_its_own_infinities(device):
    def visit(n, p, out):
        add(out.z, complex(math.inf if n == 3 else 1.0, n))
        add(out.w, complex(n, math.nan))

    totals = (
        Compiled(Sweep(visit, items=range(9), totals={"z": Sum(complex), "w": Sum(complex)}), device)
        .run()
        .totals
    )
    assert totals["z"] == complex(math.inf, 36) and totals["w"].real == 36 and math.isnan(totals["w"].imag)


@pytest.mark.slow
def test_it_compiles_for_a_gpu():
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((7, 5))
    assert compile_python(target, bind(phasors.workload, {}, {})).launch.startswith(b"\x7fELF")


@pytest.mark.slow
def test_a_store_and_all_that_reads_it_hold_the_value(store, tmp_path, device):
    run(PHASORS, store, device=option(device), audit="100%")
    value, results = exact(np.concatenate([phasors.Z * 2**step for step in range(3)])), read_results(store)
    parts = {"real": value.real, "imag": value.imag}
    assert results.totals["amplitude"] == zarr.open_group(store, mode="r")["totals/amplitude"][()] == value
    assert (
        results.to_xarray().amplitude == value and results.summary == {"again": parts} and verify(store) == []
    )
    assert json.loads(command("results", store, "--json").stdout)["totals"]["amplitude"] == parts
    assert str(value) in command("results", store).stdout
    assert read_table(store)["amplitude_imag"] == [value.imag]
    for name in ("a.npz", "a.h5", "a.nc") if device == "cpu" else ("a.npz",):
        export(store, tmp_path / name)
    assert np.load(tmp_path / "a.npz")["amplitude"] == value
    for arguments in (("debug", store), ("report", store, "-o", tmp_path / "r.html"), ("check", PHASORS)):
        assert (ended := command(*arguments)).returncode == 0, ended


def test_what_cannot_hold_a_complex_number_says_so():
    with pytest.raises(WorkloadError, match="last axis of 2"):
        Sum(complex, shape=3)

    def visit(n, p, out):
        add(out.x, 1j * n)

    with pytest.raises(WorkloadError, match="takes a real number, not complex128"):
        Compiled(Sweep(visit, items=range(3), totals={"x": Sum(float)}), "cpu")
