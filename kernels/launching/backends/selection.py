"""Compiles a workload for a device, and opens the back end that runs it. Importing this brings in Numba."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ...declaration.workload import Bound
from ...errors import DeviceError, Note, WorkloadError
from ...python.compiler.target import Target
from ...python.device import self_test
from .base import Backend, CompiledWorkload


def load_libraries(device: str) -> None:
    """Before the workload is imported, since PyTorch or CuPy would load their own."""
    if device.startswith("GPU-"):
        _backend(device).load_libraries(device)


ROUNDED_OTHERWISE = Note(
    "The Slicewise that began this campaign may have rounded some floats of its kernels otherwise than the native "
    "build does. They now round as in that build, so their last bits may have changed on the way."
)


def compile_for(device: str, bound: Bound, is_pausing: bool = False) -> CompiledWorkload:
    """`device` is a GPU's UUID. Anything else is the CPU."""
    return compile_with(_backend(device).target(device), bound, is_pausing)


def compile_with(target: Target, bound: Bound, is_pausing: bool = False) -> CompiledWorkload:
    """If it `is_pausing`, its launches can end within an item, an index or a step, or else a note says why not."""
    target.read_sources_as(bound.first_format)
    kernels = bound.shape.compile_kernels(target, bound)
    function, spec = bound.shape.build_kernel(target, bound)
    if bound.first_format == 2 and any(one.rounded_otherwise for one in kernels.values()):
        spec = replace(spec, notes=(*spec.notes, ROUNDED_OTHERWISE))
    machine_code = target.kernel(function), target.entry(self_test.kernel)
    uses_floats = (
        bool(spec.floats) or target.calls_floats() or any(one.has_floats for one in kernels.values())
    )
    kind = _kind(target, bound, {one.compiler for one in kernels.values() if one.compiler})
    compiled = CompiledWorkload(
        kind, spec, *machine_code, bound.shape.launcher(bound), kernels, uses_floats, bound.addresses
    )
    try:
        return (
            replace(compiled, pausable=target.pausable(compiled.launch, spec.block_size, bound.addresses))
            if is_pausing
            else compiled
        )
    except WorkloadError as error:
        return compiled.without_pausing(error)


def _kind(target: Target, bound: Bound, compilers: set[str]) -> str:
    """Format 2 had NVRTC's version as that of CUDA. Its campaigns must not take the same device for a new kind."""
    if bound.first_format == 2 and all(one.startswith("NVRTC") for one in compilers):
        return target.kind
    return ", ".join([target.kind, *sorted(compilers)])


def open_backend(
    device: str, compiled: CompiledWorkload, inputs: Mapping[str, NDArray[Any]], sms: int | None = None
) -> Backend:
    """Load the code and the inputs, once the device has passed its known-answer test.

    If only its pausable form cannot be opened, the back end's `compiled` is without that, and has a note.
    """
    arrays = {**inputs, **compiled.kernel.tables}
    try:
        return _backend(device)(device, compiled, arrays, sms)
    except (DeviceError, WorkloadError) as error:
        if compiled.kernels or not compiled.pausable:
            raise
        return _backend(device)(device, compiled.without_pausing(error), arrays, sms)


def _backend(device: str) -> Any:
    if device.startswith("GPU-"):
        from .cuda.backend import CudaBackend

        return CudaBackend
    from .cpu import CpuBackend

    return CpuBackend
