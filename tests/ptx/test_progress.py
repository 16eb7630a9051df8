"""The share done of a paused launch follows the work that its kernel has counted."""

import json
import math
from itertools import pairwise
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from pausing import STATE, VARIABLES
from slicewise.kernels.launching.pausable.driver import Driver
from slicewise.kernels.launching.pausable.loaded import Launch, LoadedKernel
from slicewise.kernels.launching.pausable.progress import MOST_VALUES
from slicewise.kernels.launching.pausable.saved import SavedThreads
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.progress import turns
from test_lowering import case_of

# Each thread counts its work in its own word of `out`.
SOURCE = """
typedef unsigned long long u64;
const u64 FAR = 7ull << 40;
__constant__ int factor = 3;
__device__ int stored = 2;
#define ROWS (n / 400 + 40)
#define WORK x = x * 3 + 1, ((volatile u64*)out)[me] = ++done;
extern "C" __global__ void mine(u64* out, int n) {
    u64 me = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x, x = me, done = 0;
    LOOPS
    out[1 << 18] = x;
}"""
COLLATZ = "for (u64 y = k % 5 + 1; y > 1; y = y % 2 ? 3 * y + 1 : y / 2) x += y;"
SEARCH = "for (u64 k = me; k < n * all; k += all)"
STEPS = "for (int j = 0; j < n; j++) { x += k; WORK }"
COUNTED = {
    "a grid-stride search": f"for (u64 k = FAR + me; k < FAR + n * all; k += all) {{ {COLLATZ} WORK }}",
    "a plain grid stride": "for (int k = me; k < n * (int)all; k += (int)all) { x ^= k; WORK }",
    "steps": "for (int k = 0; k < n; k++) WORK",
    "steps with barriers": "for (int k = 0; k <= n; k++) { WORK __syncthreads(); }",
    "steps downward": "for (int k = n; k > -n; k -= 3) { x ^= k; WORK }",
    "steps of time": "for (double t = 1; t < 2; t += 1. / n) WORK",
    "bounds in memory": "for (int k = 0, end = n * factor / stored; k < end; k++) WORK",
    "a start in memory": "volatile u64* v = out + 9999; for (u64 k = v[me]; k < n; k++) { v[me] = k; WORK }",
    "a search that skips": f"{SEARCH} {{ if (k % 3 == 1) continue; x ^= k; WORK }}",
    "a search with uneven turns": f"{SEARCH} {{ for (int j = 0; j < k * k % 7; j++) x ^= x >> 3; WORK }}",
    "a search that asserts": f'{SEARCH} {{ if (x == FAR) asm("trap;"); WORK }}',
    "a search and a reduction": f"{SEARCH} WORK for (int j = blockDim.x; j; j /= 2) x ^= x >> j;",
    "a search and a retry": f"{SEARCH} WORK for (u64 y = 0, z; (z = atomicCAS(out + 9999, y, y | x)) != y;) y = z;",
    "a guard that trims": "if (me >= all - 1) return; for (int k = 0; k < n; k++) WORK",
    "a guard that most leave by": "if (me > 0) return; for (int k = 0; k < 3 * n; k++) WORK",
    "a triangle": "for (int k = 0; k < ROWS; k++) for (int j = 0; j < k; j++) { x += k; WORK }",
    "a falling triangle": "for (int k = 0; k < ROWS; k++) for (int j = k + 1; j < ROWS; j++) { x += k; WORK }",
    "few outer turns": "for (u64 k = me; k < 2 * all; k += all) for (int j = 0; j < 2 * n; j++) { x += k; WORK }",
    "a counter that steps first": f"for (int k = 0; k++ < 3;) {{ x += k; {STEPS} }}",
    "two phases": "for (int k = 0; k < n / 2; k++) WORK x ^= x >> 9; for (int k = 0; k < n; k++) WORK",
    "after a loop with no count": f"int k = me; {COLLATZ} for (k = 0; k < n; k++) WORK",
}


def shares(case, budget, spacing=40):
    """After each short launch, with the share of the work that was then done.

    Where all blocks run side by side, the launch ends with its last threads, so only those still at work count.
    """
    threads, found = math.prod(case.grid + case.block), []
    with case.machine() as machine:
        kernel, driver = LoadedKernel(machine, pausable := case.rewritten(spacing)), Driver(machine)
        machine.map(VARIABLES, pausable.variables.size)
        for name, data in pausable.variables.initial.items():
            machine.write(VARIABLES + pausable.variables.places[name][0], data)
        launch, is_paused = Launch(kernel, case.grid, case.arguments), True
        while is_paused:
            list(driver.run(launch, budget, lambda seconds: True))
            work = machine.read(STATE, 8 * threads).view(np.uint64).copy()
            # A GPU takes thousands of launches, of which a few will do.
            is_wanted = case.gpu is None or not found or work.sum() > 1.3 * found[-1][1].sum()
            if (is_paused := driver.paused) and is_wanted:
                found.append((driver.save(launch), work))
        kernel.close()
    assert len(found) >= 4

    def share(done):
        counted = done < work if launch.blocks <= kernel.resident and (done < work).any() else slice(None)
        return done[counted].sum() / work[counted].sum()

    return [(saved, share(done)) for saved, done in found]


def run_of(loops, device, **changes):
    shape = {"n": 200, "grid": (2, 1, 1), "block": (2, 1, 1)} if device == "cpu" else {"n": 400_000}
    case = case_of("mine", device, SOURCE.replace("LOOPS", loops), **shape | changes)
    return shares(case, 15e-9 if device == "cpu" else 1e-4, 40 if device == "cpu" else 1024)


@pytest.mark.parametrize("loops", COUNTED.values(), ids=COUNTED)
def test_the_counters_of_loops_tell_it(device, loops):
    told, true = zip(*((saved.share, share) for saved, share in run_of(loops, device)), strict=True)
    assert told == pytest.approx(true, abs=0.1)


def test_finished_blocks_and_those_not_begun_count_too():
    run = run_of(COUNTED["steps"], "cpu", grid=(7, 1, 1), block=(1, 1, 1))
    assert [saved.share for saved, _ in run] == pytest.approx([share for _, share in run], abs=0.02)


@pytest.mark.parametrize("turns", ["me < 5 ? n : 0", "me > 34 ? n : 0", "me * n / 80"])
def test_a_block_weighs_what_its_loops_cost(turns):
    loops = f"for (int k = 0, end = {turns}; k < end; k++) WORK"
    run = run_of(loops, "cpu", grid=(40, 1, 1), block=(1, 1, 1))
    assert [saved.share for saved, _ in run] == pytest.approx([share for _, share in run], abs=0.1)


@pytest.mark.parametrize(
    "loops",
    [
        "for (u64 k = 1; k * k < n * n; k++) WORK",
        "for (double k = 1; k < n; k *= 1.02) WORK",
        "for (int k = 0; k < 1000000; k++) { WORK if (done >= n && x != 5) break; }",
        "for (int k = 0; k < 1000000 && done * done < n * n; k++) WORK",
        "for (int k = 0; k < n / 2; k++) WORK for (double y = 1; y < n; y *= 1.02) WORK",
        "for (double y = 1; y < n; y *= 1.02) WORK for (int k = 0; k < n / 2; k++) WORK",
        "while (atomicAdd(out + 99, 1) < 4 * n) WORK",
        "for (u64 k = me; k < all; k += all) for (double y = 1; y < n; y *= 1.02) WORK",
    ],
)
def test_no_figure_is_made_up(loops):
    run = run_of(loops, "cpu")
    assert {saved.share for saved, _ in run} == {None}


def share_at_first_pause(case):
    with case.machine() as machine:
        kernel, driver = LoadedKernel(machine, case.rewritten(40)), Driver(machine)
        launch = Launch(kernel, case.grid, case.arguments)
        list(driver.run(launch, 1e-6, lambda seconds: True))
        return driver.save(launch).share


def test_a_deep_nest_does_not_keep_the_device_waiting(monkeypatch):
    inner = "".join(f"for (u64 {j} = 0; {j} < {i} + 999; {j}++) " for i, j in pairwise("kabc"))
    case = case_of("mine", "cpu", SOURCE.replace("LOOPS", f"{SEARCH} {inner} WORK"), n=200, block=(64, 1, 1))
    monkeypatch.setattr(turns, "result", computing := Mock(wraps=turns.result))
    share_at_first_pause(case)
    assert 0 < computing.call_count <= MOST_VALUES


def test_costs_beyond_64_bits_are_weighed_too():
    loops = "for (u64 k = 1; k < n; k++) for (u64 j = 0; j < k << 54; j++) { x += k; WORK }"
    case = case_of("mine", "cpu", SOURCE.replace("LOOPS", loops), n=200, block=(1, 1, 1))
    assert share_at_first_pause(case) == pytest.approx(0, abs=1e-9)


def test_a_range_in_numba_tells_it():
    from numba import cuda, types
    from slicewise.kernels.python.compiler.cuda.numba_cuda_internals import assumed_device

    def search(out, n):
        for k in range(5 + cuda.grid(1), 4 * n, cuda.gridsize(1)):
            out[cuda.grid(1)] += 1
            out[100 + k % 7] = k

    with assumed_device((7, 5)):
        ptx, _ = cuda.compile_ptx(search, types.void(types.CPointer(types.int64), types.int32), cc=(7, 5))
    (name,) = (one.name for one in parse(ptx).functions.values() if one.is_kernel)
    case = case_of("mine", source="", n=200, grid=(2, 1, 1), block=(2, 1, 1))
    case.ptx, case.name = ptx, name
    run = shares(case, 15e-9)
    assert [saved.share for saved, _ in run] == pytest.approx([share for _, share in run], abs=0.05)


def test_a_checkpoint_keeps_it_and_what_it_is_computed_from():
    saved, _ = run_of(COUNTED["few outer turns"], "cpu")[2]
    about, arrays = saved.stored()
    again = SavedThreads.of(json.loads(json.dumps(about)), arrays)
    assert again.share == saved.share > 0 and again.pausable.counters == saved.pausable.counters
