"""Lets a hand-written kernel call a workload's own functions."""

from slicewise.kernels.python.compiler import intrinsics
from slicewise.kernels.python.compiler.cuda.target import CudaTarget
from slicewise.kernels.python.device import arithmetic, random_streams


def cloned(kernel, capability, replacements=()):
    """`kernel`, ready for `cuda.jit`. `replacements` has pairs of a function and what is called in its place."""
    target = CudaTarget(capability)
    for part in (intrinsics, arithmetic, random_streams):
        part.install(target)
    for plain, replacement in replacements:
        target.replace(plain, replacement)
    return target.clone(kernel)
