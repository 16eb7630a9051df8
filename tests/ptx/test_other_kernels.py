"""Kernels from Numba, from PTX and with cuRAND, and the example, as whole campaigns."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import EXAMPLES, WORKLOADS, checkpoints, run, wait_until, workers
from published import lander_and_parkin
from served import Served
from slicewise.kernels import KernelPass, Simulation
from slicewise.kernels.ptx.toolchain import compile_to_ptx
from slicewise.storage import read_results, read_status
from slicewise.tasks import CampaignFailed

BRIEF = {"slice": 0.05, "launch": 0.005}
OTHERS = WORKLOADS / "other_kernels.py"


@pytest.fixture
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served")) as running:
        yield running


def test_a_cuda_jit_kernel_keeps_what_it_prints(kernel_device, store):
    rounds = 3000 if kernel_device == "cpu" else 30_000_000
    status = run(f"{OTHERS}:jitted", store, {"rounds": rounds}, device=kernel_device, **BRIEF)
    expected = [
        [(n + 1) * pow(3, rounds, 2**31 - 1) % (2**31 - 1) for n in (row, row + 2)] for row in range(2)
    ]
    assert status.checkpoints > 1 and read_results(store).state["grid"].tolist() == expected
    assert list(read_results(store).text) == [
        f"cell {x} {y} has {expected[x][y]} 0.500000" for y, x in np.ndindex(2, 2)
    ]


@pytest.mark.slow
def test_a_kernel_in_a_ptx_file_runs(kernel_device, store, tmp_path):
    source = """__constant__ int base;
    __global__ void fill(int* out, float x) {
        extern __shared__ int cells[];
        cells[threadIdx.x] = base + (int)x + threadIdx.x;
        __syncthreads();
        out[2 * blockIdx.z + threadIdx.x] = cells[1 - threadIdx.x] + blockIdx.z;
    }"""
    (tmp_path / "fill.ptx").write_text(compile_to_ptx(source, "fill.cu", 75))
    shape = {"grid": (1, 1, 2), "block": 2, "shared": 60_000}
    fill = KernelPass(
        f"{tmp_path}/fill.ptx:fill",
        **shape,
        args=lambda s, p: (s.out, 10.0),
        to_symbols=lambda s, p: {"base": 100},
    )
    run(Simulation([fill], state={"out": (np.int32, 4)}, steps=1), store, device=kernel_device)
    assert read_results(store).state["out"].tolist() == [111, 110, 112, 111]


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"sms": 8}, {"sms": 1}, {"share": 0.5}], ids=str)
def test_curand_gives_what_it_gives_natively(store, options):
    from workloads.other_kernels import RANDOM

    cupy = pytest.importorskip("cupy")
    status = run(f"{OTHERS}:random", store, {"rounds": 2_000_000}, device="cuda:0", **BRIEF, **options)
    module, states, sums = cupy.RawModule(code=RANDOM), cupy.zeros(48 * 512, "u1"), cupy.zeros(512, "f4")
    module.get_function("seed")((4,), (128,), (states,))
    for _ in range(2):
        module.get_function("draw")((4,), (128,), (states, sums, np.int32(2_000_000)))
    assert status.checkpoints > 3 and read_results(store).state["sums"].tobytes() == sums.get().tobytes()


@pytest.mark.slow
def test_a_lost_state_is_not_computed_again_if_it_could_differ(kernel_device, store):
    status = run(f"{OTHERS}:racing", store, {"rounds": 1}, device=kernel_device)
    assert "not deterministic" in status.history_counts
    shutil.rmtree(store / "_slicewise/saves")
    with pytest.raises(CampaignFailed, match="is not deterministic"):
        run(f"{OTHERS}:racing", store, {"rounds": 2}, extend=True, device=kernel_device)


@pytest.mark.gpu
def test_the_example_is_killed_under_a_deployment_and_prints_the_native_lines(served, store, tmp_path):
    """FIFTH_POWERS_LIMIT=5600 runs it at its full size."""
    limit = int(os.environ.get("FIFTH_POWERS_LIMIT", "2600"))
    given = {"workload": str(EXAMPLES / "fifth_powers.py"), "store": str(store), "params": {"limit": limit}}
    given |= {"device": "cuda:0", "slice": "1s"}
    flags = [f"--param={name}={json.dumps(value)}" for name, value in given.items()]
    for _ in range(3):
        before = checkpoints(store)
        assert served.prefect("deployment", "run", "campaign/default", *flags).returncode == 0
        wait_until(lambda: checkpoints(store) > before)  # noqa: B023
        (worker,) = workers(served.process.pid)
        for process in (worker.parent(), worker):
            process.send_signal(signal.SIGKILL)
        wait_until(lambda: read_status(store).state == "interrupted")
        assert read_status(store).paused_launch
    assert served.prefect("deployment", "run", "campaign/default", *flags, "--watch").returncode == 0
    wait_until(lambda: read_status(store).state == "done")
    assert sorted(read_results(store).text) == lander_and_parkin(limit)
    if shutil.which("nvcc"):
        source = (EXAMPLES / "fifth_powers.cu").read_text().replace("LIMIT 5600", f"LIMIT {limit}")
        (tmp_path / "native.cu").write_text(source)
        subprocess.run(["nvcc", "-O3", "-arch=native", "native.cu", "-o", "native"], cwd=tmp_path, check=True)
        native = subprocess.run([tmp_path / "native"], capture_output=True, text=True, check=True)
        assert sorted(native.stdout.splitlines()) == sorted(read_results(store).text)
