"""Passes that launch a CUDA kernel of the user's, which is rewritten so that it can pause.

declaration.py    `KernelPass`, and the same with values for the parameters
values.py         what `args` gives: numbers, arrays and structs
packing.py        those as bytes, checked against the kernel's types
compiling.py      from each kind of source to a pausable kernel. `numba_kernels.py` has @cuda.jit
launcher.py       the launch loop, which sizes its launches by `pacing.py`
modules.py        the `__device__` and `__constant__` variables
snapshots.py      those, and a paused launch, as a checkpoint keeps them
"""
