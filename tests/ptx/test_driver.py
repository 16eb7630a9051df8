"""The driver, on a bare machine, with launches that are known only as they come."""

import math
from contextlib import closing

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from pausing import STATE, VARIABLES, gpu_machine
from ptx_interpreter import Interpreter
from slicewise.kernels.launching.backends.cuda.driver import devices
from slicewise.kernels.launching.pausable.driver import Driver
from slicewise.kernels.launching.pausable.loaded import Launch, LoadedKernel
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.rewriter.rewrite import make_pausable
from slicewise.kernels.ptx.toolchain import compile_to_ptx

SOURCE = """extern "C" __global__ void mark(unsigned* cells, unsigned turns) {
    unsigned at = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z), x = cells[at];
    for (unsigned n = 0; n < TURNS; n++) x = 3 * x + blockIdx.y + 10 * blockIdx.z + 100 * gridDim.z;
    cells[at] = x;
}"""
LAUNCHES = [((2, 1, 1), 1), ((2, 1, 1), 2), ((1, 3, 2), 1), ((3, 2, 2), 90), ((5, 1, 1), 1), ((2, 2, 3), 3)]


def model(has_loop):
    cells = [0] * 12
    for grid, turns in LAUNCHES:
        for at, (z, y, _) in enumerate(np.ndindex(grid[::-1])):
            for _ in range(turns if has_loop else 1):
                cells[at] = (3 * cells[at] + y + 10 * z + 100 * grid[2]) % 2**32
    return cells


@pytest.mark.parametrize("has_loop", [True, False])
@pytest.mark.parametrize("budget", [0.0, 1e-7, 1.0])
def test_each_launch_has_its_own_grid_and_arguments(device, budget, has_loop):
    ptx = compile_to_ptx(SOURCE, "mark.cu", 75, [f"-DTURNS={'turns' if has_loop else 1}"])
    pausable = make_pausable(
        parse(ptx),
        "mark",
        architecture=75,
        grid=(0, 0, 0),
        block=(1, 1, 1),
        variables_at=VARIABLES,
        spacing=1,
    )
    with closing(Interpreter() if device == "cpu" else gpu_machine(devices()[device])) as machine:
        machine.map(STATE, 48)
        driver, kernel = Driver(machine), LoadedKernel(machine, pausable)

        def plan(number):
            if number == len(LAUNCHES):
                return None
            grid, turns = LAUNCHES[number]
            arguments = np.uint64(STATE).tobytes(), np.uint32(turns).tobytes()
            return Launch(kernel, grid, arguments, number, number + 1)

        while launch := plan(driver.due):
            list(driver.run(launch, budget, lambda turn: True, plan))
            if paused := driver.paused:
                threads = driver.save(paused)
                assert threads.place()["blocks"] == math.prod(paused.grid)
                kernel.restore(None)
                assert driver.restore(threads, kernel) is kernel
        assert machine.read(STATE, 48).view(np.uint32).tolist() == model(has_loop)


@pytest.mark.parametrize("period", [1, 3, 1000])
def test_rows_of_brief_launches_that_recur_each_get_their_own_arguments(device, period):
    """On a GPU they become graphs."""
    source = (
        'extern "C" __global__ void mix(unsigned* x, unsigned k) { x[blockIdx.x] = 3 * x[blockIdx.x] + k; }'
    )
    shape, count = {"grid": (0, 1, 1), "block": (1, 1, 1)}, 100 if device == "cpu" else 5000
    module = parse(compile_to_ptx(source, "mix.cu", 75))
    pausable = make_pausable(module, "mix", architecture=75, variables_at=VARIABLES, **shape)
    launches, cells = [(1 + n % 2, n % period) for n in range(count)], [0, 0]
    for blocks, k in launches:
        cells[:blocks] = [(3 * x + k) % 2**32 for x in cells[:blocks]]
    with closing(Interpreter() if device == "cpu" else gpu_machine(devices()[device])) as machine:
        machine.map(STATE, 8)
        driver, kernel = Driver(machine), LoadedKernel(machine, pausable)

        def plan(number):
            if number == count:
                return None
            blocks, k = launches[number]
            arguments = np.uint64(STATE).tobytes(), np.uint32(k).tobytes()
            return Launch(kernel, (blocks, 1, 1), arguments, number, number + 1)

        list(driver.run(plan(0), 1.0, plan=plan))
        assert machine.read(STATE, 8).view(np.uint32).tolist() == cells
        assert device == "cpu" or machine._graphs._graphs


def test_only_a_launch_that_is_measured_and_proved_to_fit_is_queued_whole():
    ptx = compile_to_ptx(SOURCE, "mark.cu", 75, ["-DTURNS=turns"])
    shape = {"grid": (0, 0, 0), "block": (1, 1, 1)}
    pausable = make_pausable(parse(ptx), "mark", architecture=75, variables_at=VARIABLES, **shape)
    (machine := Interpreter()).map(STATE, 48)
    driver, kernel = Driver(machine), LoadedKernel(machine, pausable)
    first, *others, endless = (
        Launch(kernel, grid, (np.uint64(STATE).tobytes(), np.uint32(turns).tobytes()))
        for grid, turns in [*LAUNCHES, ((1, 1, 1), 2**31)]
    )
    assert not driver.queue_whole(first, 1.0)
    list(driver.run(first, 1.0))
    assert all(driver.queue_whole(one, 1.0) for one in others)
    assert not driver.queue_whole(endless, 1.0) and not driver.queue_whole(first, 0)
    assert machine.read(STATE, 48).view(np.uint32).tolist() == model(has_loop=True)
