"""Compiles a workload for a device, and opens the back end that runs it. Importing this brings in Numba."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ..compiler.target import Target
from ..declaration.workload import Bound
from ..device import self_test
from .base import Backend, Program


def load_libraries(device: str) -> None:
    """Before the workload is imported, since PyTorch or CuPy would load their own."""
    if device.startswith("GPU-"):
        _backend(device).load_libraries(device)


def compile_for(device: str, bound: Bound) -> Program:
    """`device` is a GPU's UUID. Anything else is the CPU."""
    return compile_with(_backend(device).target(device), bound)


def compile_with(target: Target, bound: Bound) -> Program:
    kernels = bound.shape.compile_kernels(target, bound)
    function, spec = bound.shape.build_kernel(target, bound)
    machine_code = target.kernel(function), target.entry(self_test.kernel)
    return Program(target.kind, spec, *machine_code, bound.shape.launcher(bound), kernels)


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
