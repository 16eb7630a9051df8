"""Compiles a workload for a device, and runs it there in short launches.

Each shape has one kernel. It is written against `machine.py`, which a CPU and a GPU each implement.
It brings in Numba, so it is imported only to run a kernel or to find a generator's types.
"""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ..declaration.workload import Bound
from .base import Backend, Program


def compile_for(device: str, bound: Bound) -> Program:
    """`device` is a GPU's UUID. Anything else is the CPU."""
    return _backend(device).compile(device, bound)


def open_backend(
    device: str, program: Program, inputs: Mapping[str, NDArray[Any]], sms: int | None = None
) -> Backend:
    """Load the program and the inputs, once the device has passed its known-answer test."""
    return _backend(device)(device, program, {**inputs, **program.kernel.tables}, sms)


def _backend(device: str) -> Any:
    if device.startswith("GPU-"):
        from .cuda.backend import CudaBackend

        return CudaBackend
    from .cpu import CpuBackend

    return CpuBackend
