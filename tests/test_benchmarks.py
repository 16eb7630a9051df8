"""The benchmarks reach into the product, so a change can break them unseen. No figure is judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["photon-slab", "jump", "records", "long-pass", "large-state", "top"])
def test_a_measure_gives_figures_at_a_toy_size(name, tmp_path):
    figures = tmp_path / "figures.json"
    options = ["--device", "cpu", "--scale", "1e-4", "--folder", tmp_path, "--json", figures]
    subprocess.run([sys.executable, BENCHMARKS / "speed.py", name, *options], check=True)
    assert {figure["measure"] for figure in json.loads(figures.read_text())["figures"]} == {name}


def test_a_baseline_can_call_a_workloads_functions(monkeypatch):
    internals = pytest.importorskip("slicewise.kernels.python.compiler.cuda.numba_cuda_internals")
    monkeypatch.syspath_prepend(BENCHMARKS)
    from baselines.gpu import numba_kernel
    from numba import cuda

    kernel = numba_kernel("photon-slab", {"photons": 1}, (7, 5))
    with internals.assumed_device((7, 5)):
        ptx, _ = cuda.compile(kernel, "void(u8, u8, f8[::1], u8[::1])", device=False, abi="numba", cc=(7, 5))
    assert ".entry" in ptx
