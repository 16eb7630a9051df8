"""Campaigns whose kernels have objects on the heap, which new workers take up in the midst of a launch."""

import functools
import shutil
import subprocess

import pytest

pytest.importorskip("cuda.core")

from campaigns import EXAMPLES, WORKLOADS, run
from slicewise.storage import read_results
from slicewise.tasks import CampaignFailed
from test_kernel_passes import BRIEF, stop_within_a_launch
from workloads.objects import leaf, tree

pytestmark = pytest.mark.slow
OBJECTS = WORKLOADS / "objects.py"
DEEP = '''
from slicewise.kernels import KernelPass, Simulation
SOURCE = """
__device__ int deep(int n) { return n ? deep(n - 1) % 7 + n : 0; }
__global__ void start(int* x, int n) { *x = deep(n); }"""
start = KernelPass("start", source=SOURCE, grid=1, block=1, args=lambda s, p: (s.x, 300), stack=STACK)
workload = Simulation([start], state={"x": ("int32", 1)}, steps=1)
'''


def turns_on(device):
    return 6000 if device == "cpu" else 30_000_000


def test_passes_find_the_objects_that_earlier_ones_made(kernel_device, store):
    turns, x = turns_on(kernel_device), [0, 1, 2]
    stop_within_a_launch(f"{OBJECTS}:workload", store, {"turns": turns}, kernel_device)
    status = run(f"{OBJECTS}:workload", store, device=kernel_device, **BRIEF)
    for depth in (1, 2):
        x = [tree(x[(me + 2) % 3], depth, turns) for me in range(3)]
    assert read_results(store).state["x"].tolist() == x and "not deterministic" not in status.history_counts


def test_a_span_keeps_its_heap_across_a_stop(kernel_device, store):
    turns = turns_on(kernel_device)
    stop_within_a_launch(f"{OBJECTS}:spans", store, {"turns": turns}, kernel_device)
    run(f"{OBJECTS}:spans", store, device=kernel_device, **BRIEF)
    assert read_results(store).totals["total"] == sum((leaf(x, 2 * turns) + x) % 2**32 for x in range(4))


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_ray_tracer_gives_the_native_picture(store, tmp_path):
    workload, program = str(EXAMPLES / "ray_tracer.py"), tmp_path / "native"
    # Few pixels, since a checkpoint holds 2 KiB of stack for each thread.
    stop_within_a_launch(workload, store, {"side": 64, "samples": 96}, "cuda:0")
    run(workload, store, device="cuda:0")
    subprocess.run(["nvcc", "-O2", "-arch=native", EXAMPLES / "ray_tracer.cu", "-o", program], check=True)
    subprocess.run([program, "64", "96"], cwd=tmp_path, check=True)
    native = (tmp_path / "picture.ppm").read_bytes().partition(b"\n")[2]
    assert len(set(native)) > 100 and read_results(store).state["picture"].tobytes() == native


def test_a_campaign_that_overflows_its_stack_goes_on_with_a_larger_one(kernel_device, store, tmp_path):
    (workload := tmp_path / "deep.py").write_text(DEEP.replace("STACK", "2048"))
    with pytest.raises(CampaignFailed, match=r"line 2, needs more than its stack of 2,048 bytes"):
        run(str(workload), store, device=kernel_device, **BRIEF)
    workload.write_text(DEEP.replace("STACK", "20_000"))
    run(str(workload), store, device=kernel_device, accept_code=True, **BRIEF)
    assert read_results(store).state["x"] == functools.reduce(lambda x, n: x % 7 + n, range(301))
