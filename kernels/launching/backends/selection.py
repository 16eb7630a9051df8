"""Compiles a workload for a device, or finds it in the cache, and opens the back end that runs it."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from numpy.typing import NDArray

from ...cache import cached
from ...declaration.workload import Bound
from ...errors import DeviceError, Note, PortabilityWarning, WorkloadError
from ...python.compiler.cuda import libraries
from ...python.compiler.keys import Capability, key_of
from ...python.compiler.target import Target
from ...python.device import self_test
from ...python.device.spec import KernelSpec
from .base import CompiledWorkload
from .machine import Machine, place_arrays


def load_libraries(device: str) -> None:
    """Before the workload is imported, since PyTorch or CuPy would load their own."""
    if device.startswith("GPU-"):
        _backend(device).load_libraries(device)


ROUNDED_OTHERWISE = Note(
    "The Slicewise that began this campaign may have rounded some floats of its kernels otherwise than the native "
    "build does. They now round as in that build, so their last bits may have changed on the way."
)


def capability_of(device: str) -> Capability | None:
    return _backend(device).capability(device)


def compile_for(device: str, bound: Bound, is_pausing: bool = False) -> CompiledWorkload:
    """`device` is a GPU's UUID. Anything else is the CPU."""
    return compile_for_card(capability_of(device), bound, is_pausing)


def compile_for_card(card: Capability | None, bound: Bound, is_pausing: bool = False) -> CompiledWorkload:
    """With no card, for the CPU."""
    if card:
        libraries.prefer(card)
    kernels = bound.shape.compile_kernels(card, bound)
    key = key_of(card, bound.compiled_from(), is_pausing)
    return _completed(cached(key, lambda: compile_python(_target(card), bound, is_pausing)), kernels, bound)


def compile_python(target: Target, bound: Bound, is_pausing: bool = False) -> CompiledWorkload:
    """If it `is_pausing`, its launches can end within an item, an index or a step, or else a note says why not."""
    from ...python.compiler import intrinsics

    target.read_sources_as(bound.first_format)
    function, spec = bound.shape.build_kernel(target, bound)
    if not function:
        intrinsics.install(target)  # For the known-answer test.
        spec = KernelSpec(width=bound.length)
    launch = function and target.kernel(function, spec.register_limits)
    test = target.entry(self_test.kernel)
    uses_floats = bool(spec.floats) or target.calls_floats()
    launcher = bound.shape.launcher(bound)
    # The code that is generated around the user's decides which products and sums are fused.
    kind = f"{target.kind}, slicewise {version('slicewise')}" if function else target.kind
    compiled = CompiledWorkload(kind, spec, launch, test, launcher, {}, uses_floats, bound.addresses)
    if not is_pausing:
        return compiled
    try:
        return replace(compiled, pausable=target.pausable(launch, spec.block_size, bound.addresses))
    except WorkloadError as error:
        return compiled.without_pausing(error)


def _completed(compiled: CompiledWorkload, kernels: dict[int, Any], bound: Bound) -> CompiledWorkload:
    """With the user's own kernels. It gives the compiler's warnings, which may have come from the cache."""
    spec, is_of_format_2 = compiled.kernel, bound.first_format == 2
    for file, line, text, _ in spec.cautions:
        warnings.warn_explicit(text, PortabilityWarning, file, line)
    if is_of_format_2 and any(one.rounded_otherwise for one in kernels.values()):
        spec = replace(spec, notes=(*spec.notes, ROUNDED_OTHERWISE))
    compilers = sorted({one.compiler for one in kernels.values() if one.compiler})
    # Format 2 had NVRTC's version as that of CUDA. Its campaigns must not take the same device for a new kind.
    if is_of_format_2 and all(one.startswith("NVRTC") for one in compilers):
        compilers = []
    uses_floats = compiled.uses_floats or any(one.has_floats for one in kernels.values())
    kind = ", ".join([compiled.kind, *compilers])
    launcher = compiled.launcher if compiled.launch else partial(compiled.launcher, kernels=kernels)
    return replace(
        compiled, kind=kind, kernel=spec, kernels=kernels, uses_floats=uses_floats, launcher=launcher
    )


def _target(card: Capability | None) -> Target:
    """Importing either takes longer than finding the code in the cache."""
    if card:
        from ...python.compiler.cuda.target import CudaTarget

        return CudaTarget(card)
    from ...python.compiler.cpu_target import CpuTarget

    return CpuTarget()


def open_backend(
    device: str, compiled: CompiledWorkload, inputs: Mapping[str, NDArray[Any]], sms: int | None = None
) -> Any:
    """Load the code and the inputs, once the device has passed its known-answer test.

    That gives a `Backend`, or a bare `Machine` if the workload has no Python kernel. If only its pausable form cannot
    be opened, the back end's `compiled` is without that, and has a note.
    """
    if not compiled.launch:
        machine = open_machine(device, compiled)
        machine.confine(sms)
        place_arrays(machine, compiled.addresses.inputs, inputs)
        return machine
    arrays = {**inputs, **compiled.kernel.tables}
    try:
        return _backend(device)(device, compiled, arrays, sms)
    except (DeviceError, WorkloadError) as error:
        if compiled.kernels or not compiled.pausable:
            raise
        return _backend(device)(device, compiled.without_pausing(error), arrays, sms)


def open_machine(device: str, compiled: CompiledWorkload) -> Machine:
    from .cuda.machine import GpuMachine

    machine = GpuMachine(device, compiled.addresses)
    machine.pass_self_test(compiled.self_test)
    return machine


def _backend(device: str) -> Any:
    if device.startswith("GPU-"):
        from .cuda.backend import CudaBackend

        return CudaBackend
    from .cpu import CpuBackend

    return CpuBackend
