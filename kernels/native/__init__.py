"""Compiles a workload for a device, and runs it there in short launches.

There is one kernel, in `sweep_kernel.py`. It is written against `machine.py`, which a CPU and a GPU
each implement. Only workers import this package, since it brings in Numba.
"""

from ..sweep import BoundSweep
from .backend import Backend


def open_backend(device: str, bound: BoundSweep) -> Backend:
    """Compile for `device`, which is a GPU's UUID or else the CPU, and test that it computes correctly."""
    if device.startswith("GPU-"):
        from .cuda import CudaBackend

        return CudaBackend(bound, device)
    from .cpu import CpuBackend

    return CpuBackend(bound)
