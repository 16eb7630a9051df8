"""A GPU's code for a simulation, in the PTX interpreter. On the CPU back end a block has only one thread."""

from dataclasses import replace

import launching
import numpy as np
import pytest
from launching import Stepping
from ptx_interpreter import Interpreter
from slicewise.kernels.errors import ItemError
from slicewise.kernels.launching.backends import cpu
from slicewise.kernels.launching.backends.selection import compile_python
from slicewise.kernels.python.compiler.cpu_target import CpuTarget
from slicewise.kernels.python.compiler.target import KERNEL_NAME
from slicewise.kernels.shapes.simulation.kernel import strips
from workloads import edges, stencil

pytestmark = pytest.mark.slow


class InterpretedGpu(cpu.CpuBackend):
    """Its clock ticks once for each read, so a budget is a number of reads."""

    def __init__(self, compiled, ptx, blocks, block_size):
        super().__init__("cpu", compiled, {}, None)
        self._machine, self._block_size = Interpreter(resident=blocks), block_size
        self._module, self._allowed, self.threads = self._machine.load(ptx), blocks, blocks * block_size

    def narrow(self, threads):
        self._blocks = self._allowed

    def _run(self, slot, args):
        results = np.zeros(self.compiled.kernel.layout.words(self._blocks), np.uint64)
        addresses = [self._machine.allocate(0) for _ in range(5)]
        arrays = results, self._rows[slot], self._control, self._inputs, self._state.bytes
        self._machine.regions |= {
            at: one.reshape(-1).view(np.uint8) for at, one in zip(addresses, arrays, strict=True)
        }
        arguments = [np.uint64(word).tobytes() for word in (*addresses, *args)]
        self._machine.launch(
            self._module, KERNEL_NAME, (self._blocks, 1, 1), (self._block_size, 1, 1), 0, arguments
        )
        return results


def interpreted(monkeypatch, workload=stencil.workload, **params):
    """A stencil in strips, on three blocks of two warps."""
    target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((9, 0))
    monkeypatch.setattr(strips, "FEWEST_CELLS", 1)
    monkeypatch.setattr(strips, "SHORTEST_AXIS", 8)

    def compile_for(device, bound):
        return replace(compile_python(target, bound), self_test=compile_python(CpuTarget(), bound).self_test)

    monkeypatch.setattr(launching, "compile_for", compile_for)
    monkeypatch.setattr(
        launching,
        "open_backend",
        lambda _, compiled, inputs: InterpretedGpu(compiled, target._kernel_ptx(), 3, 64),
    )
    return Stepping(workload, "cpu", **params)


@pytest.mark.parametrize("depth", [0, 9], ids=["own tiles", "shared tiles"])
def test_blocks_of_many_threads_give_the_models_grid_under_any_budget(monkeypatch, depth):
    grid = interpreted(monkeypatch, depth=depth, rows=13, columns=20)
    expected, sums = stencil.model(grid.bound.p)
    launches = []
    for budget in (1e-9, 2e-8, 0.1):
        found = grid.run(budget, cuts=[1])
        assert np.array_equal(found.state["u"], expected) and found.records["sum"].tolist() == sums
        launches.append(len(found.launches))
    assert launches[0] > launches[1] > launches[2]


def test_the_interior_and_the_edges_give_the_models_grid(monkeypatch):
    monkeypatch.setattr(strips, "LEAST_INTERIOR", 0.1)
    grid = interpreted(monkeypatch, edges.workload, rows=13, columns=69, steps=1)
    assert np.array_equal(grid.run(0.1).state["u"], edges.model(grid.bound.p))


def test_one_thread_that_raises_ends_the_launch_for_all_blocks(monkeypatch):
    with pytest.raises(ItemError) as raised:
        interpreted(monkeypatch, rows=13, columns=20, failing=2).run(0.1)
    assert raised.value.args == ItemError(2, "").args
