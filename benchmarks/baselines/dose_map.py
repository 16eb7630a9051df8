"""The dose map as a hand-written kernel: the example's own arithmetic, float atomics, and one launch."""

import time
from collections import namedtuple
from dataclasses import asdict

import numpy as np
from numba import cuda
from slicewise.kernels import add
from slicewise.kernels.loading.finding import Location, load

from baselines.cloning import cloned
from baselines.gpu import GRIDS, PROBE

Out = namedtuple("Out", "dose")


def dose_kernel(file, params, capability):
    workload = load(Location.of(file))
    values, visit = asdict(workload.params(**params)), workload.visit
    p = namedtuple("Optics", values)(**values)

    def deposit(dose, voxel, weight):
        cuda.atomic.add(dose, (np.uint32(voxel[0]), np.uint32(voxel[1]), np.uint32(voxel[2])), weight)

    def kernel(count, dose):
        for photon in range(cuda.grid(1), count, cuda.gridsize(1)):
            visit(photon, p, Out(dose))

    return cloned(kernel, capability, [(add, deposit)]), p


def with_float_atomics(file, params, dtype):
    device = cuda.get_current_device()
    kernel, p = dose_kernel(file, params, device.compute_capability)
    compiled = cuda.jit(kernel)

    def once(grid, count):
        dose = cuda.to_device(np.zeros((p.voxels,) * 3, dtype))
        cuda.synchronize()
        began = time.perf_counter()
        compiled[grid[0] * device.MULTIPROCESSOR_COUNT, grid[1]](count, dose)
        cuda.synchronize()
        return time.perf_counter() - began, dose

    def timed():
        seconds, dose = once(min(GRIDS, key=lambda grid: once(grid, p.photons // PROBE)[0]), p.photons)
        return seconds, dose.copy_to_host().sum(dtype=float)

    once(GRIDS[0], 1000)
    return timed
