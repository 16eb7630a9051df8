"""CUDA kernels that the user already has: declaring them, compiling them, and giving them their arguments.

declaration.py  `Kernel`, `KernelPass` and `SpanKernel`. `bound.py` has one with values for the parameters
host_kernels.py finding each `Kernel` that a host step can launch
arrays.py       declaring the arrays that it works on
values.py       what `args` gives: numbers, arrays and structs
placeholders.py what it is given for the arrays of `s`
packing.py      values as bytes, checked against the kernel's types
compiling.py    from each kind of source to a pausable kernel. `numba_kernels.py` has @cuda.jit
counters.py     which atomics only take a row for a record
"""
