"""From a whole program in CUDA C++ to the PTX of some of its kernels, with no nvcc or host compiler.

reference.py     how a workload names something in one
function.py      `CFunction`, which a Python kernel calls. `calls.py` has what that links with
program.py       its files and options, read once: what is compiled is what was fingerprinted
tokens.py        C++ as tokens and directives
declarations.py  those tokens as declarations, and what each declares
device_code.py   the files without their host code, and what stands in for the standard library
probe.py         questions to the compiler about types and names
compiling.py     NVRTC, or else nvcc
"""
